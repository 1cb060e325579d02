"""The errors that we raise on purpose."""

from __future__ import annotations

import difflib
import importlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Union

PathLike = Union[str, "os.PathLike[str]"]

_WORKER_WRAPPER = re.compile(r"Caught (\w+) in .*\nfairseq_speech_ext\.errors\.\1: ", re.DOTALL)


class DataError(ValueError):
    """Bad input. The message reads `path:line: item 'id': problem. Fix.`

    `problem` says what was found and what was expected, and `fix` what to change.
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
        # torch rebuilds a worker's exception from its traceback text; keep only our message.
        wrapper = _WORKER_WRAPPER.match(problem)
        message = problem[wrapper.end() :].rstrip() if wrapper else problem
        if item is not None:
            message = f"item {item!r}: {message}"
        if path is not None:
            message = f"{os.fspath(path)}{'' if line is None else f':{line}'}: {message}"
        if fix is not None:
            message = f"{message.rstrip('.')}. {fix}"
        super().__init__(message)


class ConfigError(DataError):
    """A setting that is unknown, out of range, or at odds with another one."""


_collector: ContextVar[Callable[[DataError], object] | None] = ContextVar("collector", default=None)


def report(error: DataError) -> None:
    """Raise an error about one row. Within `collect_errors` it returns, and the parser goes on."""
    collect = _collector.get()
    if collect is None:
        raise error from None
    collect(error)


@contextmanager
def reporting() -> Iterator[None]:
    """`report` an error that the block raises."""
    try:
        yield
    except DataError as error:
        report(error)


@contextmanager
def collect_errors(collect: Callable[[DataError], object]) -> Iterator[None]:
    """Hand every bad row to `collect`, so that one pass finds them all. Bad rows are left out."""
    token = _collector.set(collect)
    try:
        yield
    finally:
        _collector.reset(token)


def raise_together(errors: Sequence[DataError]) -> None:
    """So that one run names every bad file."""
    if len(errors) > 1:
        raise DataError("\n".join([f"{len(errors)} files are bad:", *map(str, errors)]))
    for error in errors:
        raise error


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
