"""Finding every problem of a data folder in one pass."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...data.index_cache import text_stamp
from ...data.mixing import require_mixable, require_weights_fit
from ...formats.atomic import atomic_folder
from ...problems import ConfigError, DataError, PathLike, Problems
from ...training.config import absolute_path
from ...training.registry import task_class
from ...training.splits import is_for_training, locate_split, split_names
from ...training.task import SpeechTask
from ..parallel import map_unordered
from .inspector import Inspector, Traits
from .packs import compare_pack
from .report import Problem, Report, SplitSummary, counted

_FORCED = {"on_error": "skip", "max_skipped": 2**53, "pack_dir": None}
_FORCED |= {"mix_weights": None, "mix_alpha": None}
_FACTS = np.dtype([("seconds", "f8"), ("id", "u8"), ("source", "u8"), ("failed", "?")])
_CHUNK_ITEMS = 64


def check_data(
    task: str,
    config: Mapping[str, Any],
    splits: Sequence[str] = (),
    *,
    deep: bool = False,
    clean: PathLike | None = None,
    workers: int = 1,
) -> Report:
    """Check these splits of `config["data"]`, or all that it holds. Bad data raises nothing.

    `deep` decodes every item. `clean` is a new folder for a copy without the bad rows. With
    `pack_dir`, the pack is compared with the files.
    """
    cls = task_class(task)
    inspector = cls.inspector or Inspector
    sink = Problems("collect")

    def set_up(**assumed: Any) -> SpeechTask:
        made = cls(cls.config_class.for_reading({**config, **assumed, **_FORCED}))
        made.problems = sink
        return made

    as_given = set_up()
    pack_dir = absolute_path(config.get("pack_dir"))
    result = Report(task, as_given.cfg.data, deep)
    if clean is not None and Path(clean).resolve().is_relative_to(Path(result.data).resolve()):
        raise ConfigError("lies inside the corpus", path=clean, fix="Name a folder outside it.")
    names = list(dict.fromkeys(splits or as_given.find_splits()))
    if not names:
        found = "holds no split of this task" if Path(result.data).is_dir() else "no such folder"
        fix = f"Name a data folder, as `fairseq-speech prepare {task}` writes."
        result.problems.append(Problem("error", "train", "list", f"{result.data}: {found}. {fix}"))
        return result
    names = sorted(split_names(",".join(names)), key=lambda name: not is_for_training(name))
    places = {name: locate_split(result.data, name) for name in names}
    if clean is not None and any(place.pack_folder for place in places.values()):
        raise ConfigError("--clean copies one data folder", fix="Clean each folder on its own.")
    if splits:
        asked = cls.config_class.resolve(cls.config_class.for_reading(config))
        require_weights_fit(
            asked.mix_weights, asked.mix_alpha, list(filter(is_for_training, names))
        )
    findings = _Findings(names[0], sink)
    with findings.collecting("list"):
        if not splits and (absent := [name for name in ("train", "valid") if name not in names]):
            sink.warn(f"{result.data}: has no split {' or '.join(map(repr, absent))}")
        first, own = as_given.for_split(names[0])
        result.assumed = inspector.assume(first, frozenset(config), own)
    # Its errors are found again below, with the right settings.
    result.problems = [problem for problem in findings.problems if problem.severity == "warning"]
    assuming = set_up(**result.assumed)
    # The folder comes first, so that a bad name for it does not cost the whole check.
    with suppress(_NoCopy), nullcontext() if clean is None else atomic_folder(clean) as out:
        checked: dict[str, _Split] = {}
        by_split = {name: _Findings(name, sink) for name in names}
        for name, findings in by_split.items():
            with findings.collecting("list"):
                checked[name] = _Split(inspector(*assuming.for_split(name)), findings)
            if name in checked:
                checked[name].check(deep, workers)
                if pack_dir is not None:
                    with findings.collecting("pack"):
                        packs = os.path.join(pack_dir, places[name].pack_folder)
                        compare_pack(checked[name].dataset, packs, deep=deep, workers=workers)
        if mixed := {name: each.dataset for name, each in checked.items() if each.dataset.training}:
            with by_split[names[0]].collecting("list"):
                require_mixable(list(mixed.values()), list(mixed))
        for name, split in checked.items():
            for other in checked.values():
                if split.dataset.training and not other.dataset.training:
                    split.find_shared(other)
            result.splits[name] = split.summary()
        distinct: dict[str, Problem] = {}  # splits share files, such as dictionaries
        for findings in by_split.values():
            for problem in findings.problems:
                distinct.setdefault(problem.message, problem)
        result.problems += distinct.values()
        if out is not None:
            _write_clean(result, names, checked, out)
            result.cleaned = str(clean)
    return result


class _NoCopy(Exception):
    """Discards the unfinished folder."""


def _write_clean(result: Report, names: list[str], checked: dict[str, _Split], out: Path) -> None:
    for name in names:
        try:
            if name not in checked or not result.splits[name].items:
                raise DataError("it has no usable item")
            checked[name].inspector.write_clean(out)
        except DataError as error:
            message = f"no cleaned copy was written, because of {name!r}: {error}"
            result.problems.append(Problem("error", name, "clean", message))
            raise _NoCopy from error


class _Findings:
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


class _Split:
    def __init__(self, inspector: Inspector, findings: _Findings) -> None:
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

    def find_shared(self, other: _Split) -> None:
        """The held-out split keeps such an item, so that its scores stay comparable."""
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
            items, example = (
                counted(int(marked.sum()), "item"),
                self.dataset.utt_id(marked.argmax()),
            )
            message = f"{self.dataset.split}: {items} with {what}, such as {example!r}"
            self.inspector.problems.warn(message)


def _examine(
    inspector: Inspector, deep: bool, indices: range
) -> tuple[np.ndarray, Traits, list[Problem]]:
    facts = np.zeros(len(indices), _FACTS)
    traits: Traits = defaultdict(Counter)
    findings = _Findings(inspector.dataset.split, inspector.problems)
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
    """Each stamp's first position among the others, or -1. A stamp of 0 matches nothing."""
    distinct, firsts = np.unique(others, return_index=True)
    slots = np.minimum(np.searchsorted(distinct, stamps), len(distinct) - 1)
    return np.where((distinct[slots] == stamps) & (stamps != 0), firsts[slots], -1)


def _repeats(stamps: np.ndarray) -> np.ndarray:
    firsts = _matches(stamps, stamps)
    return (firsts >= 0) & (firsts < np.arange(len(stamps)))
