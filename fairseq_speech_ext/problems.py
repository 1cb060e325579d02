"""The errors that we raise on purpose, and where they go."""

from __future__ import annotations

import difflib
import importlib
import json
import logging
import math
import os
import re
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, Union

import torch.distributed
from torch.utils.data import get_worker_info

logger = logging.getLogger(__package__)

PathLike = Union[str, "os.PathLike[str]"]
Value = TypeVar("Value")

RETRY_SECONDS = 0.2  # network file systems fail in passing


class DataError(ValueError):
    """Bad input. The message reads `path:line: item 'id': cause. Fix.`

    All five parts are attributes. `cause` says what was found and what was expected, and `fix`
    what to change. The others are None where they are not known.
    """

    def __init__(
        self,
        problem: str,
        *,
        path: PathLike | None = None,
        line: int | None = None,
        item: str | None = None,
        fix: str | None = None,
    ) -> None:
        if sent := _sent_by_a_worker(problem):
            problem, path, line, item, fix = sent
        self.path = None if path is None else os.fspath(path)
        self.line = None if line is None else int(line)
        self.cause, self.item, self.fix = problem, item, fix
        message = self._located_cause()
        super().__init__(message if fix is None else f"{message.rstrip('.')}. {fix}")

    def at(
        self, path: PathLike | None = None, line: int | None = None, item: str | None = None
    ) -> DataError:
        """Return a copy of this error with the place where it was met.

        If it names another file already, that moves into the cause.
        """
        if path is None or self.path in (None, os.fspath(path)):
            cause, path = self.cause, self.path or path
            line, item = self.line or line, self.item or item
        else:
            cause = self._located_cause()
        return type(self)(cause, path=path, line=line, item=item, fix=self.fix)

    def _located_cause(self) -> str:
        text = self.cause if self.item is None else f"item {self.item!r}: {self.cause}"
        if self.path is None:
            return text
        return f"{self.path}{'' if self.line is None else f':{self.line}'}: {text}"


class ConfigError(DataError):
    """A setting that is unknown, out of range, or at odds with another one. It is never skipped."""


class ChangedFileError(DataError):
    """A file that changed while it was in use. Its items are not bad, so they are never skipped."""


@contextmanager
def citing(
    path: PathLike | None = None, line: int | None = None, item: str | None = None
) -> Iterator[None]:
    """Bad data in the block was met at this place."""
    try:
        yield
    except ConfigError:
        raise
    except DataError as error:
        raise error.at(path, line, item) from error


class _Fields(Exception):
    """Puts an error's fields into the traceback that leaves a worker."""


@contextmanager
def leaving_a_worker() -> Iterator[None]:
    """A `DataError` of the block keeps its fields on the way from a `DataLoader`'s worker."""
    try:
        yield
    except DataError as error:
        if get_worker_info() is None:
            raise
        fields = [error.cause, error.path, error.line, error.item, error.fix]
        raise error from _Fields(json.dumps(fields))


def _sent_by_a_worker(text: str) -> list[Any] | None:
    """torch sends a worker's exception as its traceback's text, and calls the class with it."""
    if not text.startswith("Caught "):
        return None
    if fields := re.findall(rf"{__name__}\._Fields: (.*)", text):
        return json.loads(fields[-1])
    _, found, message = text.rpartition(f"\n{__name__}.")  # raised outside our datasets
    return [message.partition(": ")[2].rstrip(), None, None, None, None] if found else None


class Finding(NamedTuple):
    kind: str
    """`item` from `report`, `list` from `reject`, or `warning`."""
    error: DataError


class Problems:
    """The receiver of all bad data that code meets. The `policy` says what happens then:

                    `report`: a bad item            `reject`: a bad list    `warn`
        raise       raises                          raises                  logs
        skip        logs once; raises past `limit`  raises                  logs
        collect     keeps it                        keeps it                keeps it

    When a call returns, the caller leaves the row out and goes on.
    """

    def __init__(self, policy: str = "raise", limit: float = math.inf) -> None:
        self.policy, self.limit = policy, limit
        self.skipped: dict[str, str] = {}
        """The error's text for each distinct item that was left out."""
        self.findings: list[Finding] = []
        self._is_counting = True

    def __repr__(self) -> str:
        return f"Problems({self.policy!r})"

    @property
    def skips(self) -> bool:
        """Whether work goes on after a bad item."""
        return self.policy != "raise"

    def report(self, error: DataError) -> None:
        if not self.skips:
            raise error
        self.findings.append(Finding("item", error))
        self.count({str(error): str(error)})

    def reject(self, error: DataError) -> None:
        """Take an error that training cannot skip, such as a line that cannot be parsed."""
        if self.policy != "collect":
            raise error
        self.findings.append(Finding("list", error))

    def warn(self, message: str) -> None:
        if self.policy == "collect":
            self.findings.append(Finding("warning", DataError(message)))
        else:
            logger.warning("%s", message)

    def note(self, message: str, level: int = logging.WARNING) -> None:
        """Log a message, except when collecting: `check` reports the same in more detail."""
        if self.policy != "collect":
            logger.log(level, "%s", message)

    @contextmanager
    def rejecting(self) -> Iterator[None]:
        """Pass a `DataError` that ends the block to `reject`. A `ConfigError` is raised."""
        try:
            yield
        except ConfigError:
            raise
        except DataError as error:
            self.reject(error)

    def take(self) -> list[Finding]:
        """Return the findings that were collected since the last call."""
        findings, self.findings = self.findings, []
        return findings

    def raise_findings(self) -> None:
        """Raise the collected errors as one, which names every bad file, and log warnings."""
        errors = []
        for kind, error in self.take():
            if kind == "warning":
                logger.warning("%s", error)
            else:
                errors.append(error)
        if len(errors) > 1:
            raise DataError("\n".join([f"{len(errors)} files are bad:", *map(str, errors)]))
        for error in errors:
            raise error

    def count(self, skipped: Mapping[str, str]) -> None:
        """Take in the texts of skipped items, by key. They may come from workers or ranks."""
        for key, text in skipped.items():
            if key in self.skipped:
                continue
            self.skipped[key] = text
            if self._is_counting:
                if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
                    self.note(f"skipping {text}")
                if len(self.skipped) > self.limit:
                    raise self.too_many(text)

    def uncounted(self) -> Problems:
        """Return a copy for a reader whose skipped items are counted elsewhere."""
        other = Problems(self.policy, self.limit)
        other.skipped, other._is_counting = dict(self.skipped), False
        return other

    def too_many(self, last: object) -> DataError:
        return DataError(
            f"more than max_skipped={self.limit} items are bad. The last: {last}",
            fix="List them all with `fairseq-speech check --deep`, or raise max_skipped.",
        )

    def attempt(
        self, read: Callable[[int], Value], keys: Iterable[int], known_bad: Container[int] = ()
    ) -> tuple[dict[int, Value], dict[int, DataError]]:
        """Return what `read` gives for each key, and the errors of keys that keep failing.

        The only place that retries: once at once, and but for the `known_bad` once more after a
        pause that all share. Under the policy `raise`, the first error that stays is raised.
        """
        values: dict[int, Value] = {}
        errors: dict[int, DataError] = {}

        def try_each(keys: Iterable[int]) -> None:
            for key in keys:
                try:
                    values[key] = read(key)
                    errors.pop(key, None)
                except ConfigError:
                    raise
                except DataError as error:
                    errors[key] = error

        try_each(keys)
        try_each(list(errors))
        if unexpected := [key for key in errors if key not in known_bad]:
            time.sleep(RETRY_SECONDS)
            try_each(unexpected)
        for remaining in errors.values():
            if not self.skips or isinstance(remaining, ChangedFileError):
                raise remaining
        return values, errors

    def replaceable(self, read: Callable[[], Value]) -> Value | DataError:
        """Call `read`, and return its error in place of a result if bad items are skipped.

        Use it for a part of an item that can be drawn again, such as a noise file.
        """
        if not self.skips:
            return read()  # the whole item is tried again
        values, errors = self.attempt(lambda _: read(), [0], known_bad=[0])
        return errors[0] if errors else values[0]


STRICT = Problems()
"""Raises. It keeps nothing, so everyone can share it."""


def nearest_hint(name: str, known: Iterable[str]) -> str:
    """A `fix` sentence for a name that is not among the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"this step needs the package {module.partition('.')[0]} ({error})",
            fix=f"Install the {extra!r} extra; in a checkout: pip install '.[{extra}]'",
        ) from error
