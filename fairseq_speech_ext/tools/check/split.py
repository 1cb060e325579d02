"""Checking the items of one split, and comparing them with those of another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from tqdm import tqdm

from ...data.index_cache import text_stamp
from ...problems import Problems
from ..parallel import map_unordered
from .inspector import Inspector, Traits
from .report import Problem, SplitSummary, counted

_FACTS = np.dtype([("seconds", "f8"), ("id", "u8"), ("source", "u8"), ("failed", "?")])
_CHUNK_ITEMS = 64


class Findings:
    """The problems of one split."""

    def __init__(self, split: str, sink: Problems) -> None:
        self.split, self._sink = split, sink
        self.problems: list[Problem] = []

    @contextmanager
    def collecting(self, kind: str) -> Iterator[None]:
        """Take in what the block hands to the sink, or raises about the data."""
        with self._sink.rejecting():
            yield
        for channel, error in self._sink.take():
            severity = "warning" if channel == "warning" else "error"
            own_kind = "media" if channel == "item" else kind
            self.problems.append(Problem(severity, self.split, own_kind, str(error)))


class CheckedSplit:
    def __init__(self, inspector: Inspector, findings: Findings) -> None:
        self.inspector, self.dataset, self.findings = inspector, inspector.dataset, findings
        self.facts = np.zeros(len(self.dataset), _FACTS)
        self.traits: Traits = defaultdict(Counter)

    def check(self, deep: bool, workers: int) -> None:
        with self.findings.collecting("list"):
            self.inspector.check_lists()
        self._examine_items(deep, workers)
        self.inspector.bad_rows.update(self.dataset.rows[self.facts["failed"]].tolist())
        with self.findings.collecting("list"):
            self.inspector.conclude(self.traits)
        self._find_repeats()

    def find_shared(self, other: CheckedSplit) -> None:
        """Refuse the items that a held-out split has too. It keeps them, for its scores' sake."""
        name, own, theirs = other.findings.split, self.facts, other.facts
        same_id = _matches(own["id"], theirs["id"])
        same_length = (same_id >= 0) & (own["seconds"] == theirs["seconds"][same_id])
        duplicates = np.where(same_length, same_id, _matches(own["source"], theirs["source"]))
        with self.findings.collecting("shared"):
            for index in np.flatnonzero(duplicates >= 0).tolist():
                problem = f"is in {name!r} too, as {other.dataset.utt_id(duplicates[index])!r}"
                self._refuse(index, problem, "Keep it out of training.")
            self._warn((same_id >= 0) & (duplicates < 0), f"an id that {name!r} has too")

    def summary(self) -> SplitSummary:
        seconds = self.facts["seconds"][self._usable()]
        hours, spread = None, {}
        if len(seconds) and np.isfinite(seconds).all():
            hours = float(seconds.sum()) / 3600
            spread = dict(zip(("min", "median", "max"), np.quantile(seconds, [0, 0.5, 1]).tolist()))
        traits = {
            name: dict(counts.most_common()) for name, counts in self.traits.items() if counts
        }
        return SplitSummary(len(seconds), hours, spread, dict(self.dataset.dropped), traits)

    def _examine_items(self, deep: bool, workers: int) -> None:
        count = len(self.facts)
        chunks = [range(count)[n : n + _CHUNK_ITEMS] for n in range(0, count, _CHUNK_ITEMS)]
        examine, results = partial(_examine, self.inspector, deep), {}
        with tqdm(total=count, desc=self.dataset.split, unit="item", delay=2, leave=False) as bar:
            for chunk, result in map_unordered(examine, chunks, min(workers, len(chunks))):
                results[chunk] = result
                bar.update(len(chunk))
        for chunk in chunks:  # in this order, so that the report does not depend on timing
            self.facts[chunk], traits, problems = results.pop(chunk)
            for name, counts in traits.items():
                self.traits[name].update(counts)
            self.findings.problems += problems

    def _find_repeats(self) -> None:
        usable = self._usable()
        same_id, same_source = (_repeats(self.facts[key] * usable) for key in ("id", "source"))
        with self.findings.collecting("repeat"):
            for index in np.flatnonzero(same_id).tolist():
                self._refuse(index, "repeats an earlier item's id", "Keep one, or rename one.")
            self._warn(same_source & ~same_id, "the same media as an earlier item")

    def _usable(self) -> np.ndarray:
        return ~np.isin(self.dataset.rows, list(self.inspector.bad_rows))

    def _refuse(self, index: int, problem: str, fix: str) -> None:
        self.inspector.bad_rows.add(int(self.dataset.rows[index]))
        self.inspector.problems.reject(self.inspector.error(index, problem, fix))

    def _warn(self, marked: np.ndarray, what: str) -> None:
        if marked.any():
            items = counted(int(marked.sum()), "item")
            example = self.dataset.utt_id(marked.argmax())
            message = f"{self.dataset.split}: {items} with {what}, such as {example!r}"
            self.inspector.problems.warn(message)


def _examine(
    inspector: Inspector, deep: bool, indices: range
) -> tuple[np.ndarray, Traits, list[Problem]]:
    facts = np.zeros(len(indices), _FACTS)
    traits: Traits = defaultdict(Counter)
    findings = Findings(inspector.dataset.split, inspector.problems)
    for index, fact in zip(indices, facts):
        earlier = len(findings.problems)
        with findings.collecting("media"):
            fact["id"] = text_stamp(inspector.dataset.utt_id(index))
            fact["seconds"], source = inspector.probe(index, traits)
            fact["source"] = text_stamp(source) if source else 0
            if deep and all(kind == "warning" for kind, _ in inspector.problems.findings):
                _, errors = inspector.problems.attempt(inspector.decode, [index], known_bad=[index])
                if errors:
                    raise errors[index]
        fact["failed"] = any(each.severity == "error" for each in findings.problems[earlier:])
    return facts, traits, findings.problems


def _matches(stamps: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return each stamp's first position among the others, or -1. A stamp of 0 matches nothing."""
    distinct, firsts = np.unique(others, return_index=True)
    slots = np.minimum(np.searchsorted(distinct, stamps), len(distinct) - 1)
    return np.where((distinct[slots] == stamps) & (stamps != 0), firsts[slots], -1)


def _repeats(stamps: np.ndarray) -> np.ndarray:
    firsts = _matches(stamps, stamps)
    return (firsts >= 0) & (firsts < np.arange(len(stamps)))
