"""What `on_error` and `max_skipped` do."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TypeVar

import torch.distributed

from ..problems import ConfigError, DataError

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

_RETRY_SECONDS = 0.2  # network file systems fail in passing


class BadItems:
    """The distinct items that a run has left out. `problems` maps a key to its error's text."""

    def __init__(self, on_error: str = "raise", limit: int = 0) -> None:
        self.skips, self.limit = on_error == "skip", limit
        self.problems: dict[str, str] = {}

    def attempt(
        self, read: Callable[[int], Value], positions: Iterable[int], hurried: Container[int] = ()
    ) -> tuple[dict[int, Value], dict[int, str]]:
        """What `read` gives for each position, and the errors of those that keep failing.

        Under `on_error=raise` the first error is raised. Otherwise a failure is tried again at
        once, and unless it is `hurried` once more after a pause that all failures share.
        """
        if not self.skips:
            return {position: read(position) for position in positions}, {}
        values: dict[int, Value] = {}
        errors: dict[int, str] = {}

        def try_each(positions: Iterable[int]) -> None:
            for position in positions:
                try:
                    values[position] = read(position)
                    errors.pop(position, None)
                except ConfigError:
                    raise
                except DataError as error:
                    errors[position] = str(error)

        try_each(positions)
        try_each(list(errors))
        if patient := [position for position in errors if position not in hurried]:
            time.sleep(_RETRY_SECONDS)
            try_each(patient)
        return values, errors

    def report(self, problem: DataError | str) -> None:
        """For an item that is found bad while a split is indexed."""
        if not self.skips:
            raise DataError(problem) if isinstance(problem, str) else problem
        self.add({str(problem): str(problem)})

    def add(self, problems: Mapping[str, str]) -> None:
        """Log each new item once, and stop past the limit."""
        for key, problem in problems.items():
            if key in self.problems:
                continue
            self.problems[key] = problem
            if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
                logger.warning("skipping %s", problem)
            if len(self.problems) > self.limit:
                raise self.too_many(problem)

    def too_many(self, last: str) -> DataError:
        return DataError(
            f"more than max_skipped={self.limit} items are bad. The last: {last}",
            fix="List them all with `fairseq-speech check --deep`, or raise max_skipped.",
        )
