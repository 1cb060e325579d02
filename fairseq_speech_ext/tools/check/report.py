"""What `check` found, as plain data and as text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_SHOWN_OF_A_KIND = 20
_SHOWN_TRAITS = 8


@dataclass(frozen=True)
class Problem:
    severity: str
    """`error` or `warning`."""
    split: str
    kind: str
    message: str


@dataclass
class SplitSummary:
    items: int
    """How many items pass the filters and have no error. Hours and seconds count only these."""
    hours: float | None
    seconds: dict[str, float]
    """`min`, `median` and `max`; empty where the task gives no durations."""
    dropped: dict[str, int]
    """How many rows each filter drops."""
    traits: dict[str, dict[str, int]]
    """Counts, such as of each audio format or speaker."""


@dataclass
class Report:
    task: str
    data: str
    deep: bool
    assumed: dict[str, Any] = field(default_factory=dict)
    """Config keys that were not given, and were taken from the folder."""
    splits: dict[str, SplitSummary] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    cleaned: str | None = None
    """The folder of the cleaned copy, if one was written."""

    def count(self, severity: str) -> int:
        return sum(problem.severity == severity for problem in self.problems)

    def lines(self) -> Iterator[str]:
        """Yield the report as text. Problems come first, so that the summary stays in view."""

        def group(problem: Problem) -> tuple[bool, str, str]:
            return problem.severity == "error", problem.split, problem.kind

        for _, members in itertools.groupby(sorted(self.problems, key=group), group):
            same_kind = list(members)
            yield from (f"{p.severity}: {p.message}" for p in same_kind[:_SHOWN_OF_A_KIND])
            if len(same_kind) > _SHOWN_OF_A_KIND:
                yield f"... and {len(same_kind) - _SHOWN_OF_A_KIND} more; --json lists them all"
        if self.problems:
            yield ""
        if self.assumed:
            yield f"assumed: {' '.join(f'{k}={_as_typed(v)}' for k, v in self.assumed.items())}"
        for name, summary in self.splits.items():
            yield from _summary_lines(name, summary)
        if self.cleaned:
            yield f"cleaned copy: {self.cleaned}"
        counts = ", ".join(counted(self.count(name), name) for name in ("error", "warning"))
        yield f"{counts} ({'all decoded' if self.deep else 'headers only; --deep decodes all'})"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _as_typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _summary_lines(name: str, summary: SplitSummary) -> Iterator[str]:
    head = f"{name}: {counted(summary.items, 'usable item')}"
    if summary.hours is not None:
        lengths = "{min:.2f} to {max:.2f} s, median {median:.2f} s".format(**summary.seconds)
        head += f", {summary.hours:.{2 if summary.hours >= 1 else 4}f} hours, {lengths}"
    yield head
    for trait, counts in summary.traits.items():
        shown = [f"{value} ({count})" for value, count in list(counts.items())[:_SHOWN_TRAITS]]
        more = f" and {len(counts) - len(shown)} more" if len(counts) > len(shown) else ""
        yield f"  {trait}: {', '.join(shown)}{more}"
    for reason, count in summary.dropped.items():
        yield f"  dropped: {count} {reason}"
