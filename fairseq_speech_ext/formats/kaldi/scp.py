"""scp files: tables whose values say where an object lies."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, NoReturn, Optional

from ...problems import STRICT, ConfigError, DataError, PathLike, Problems
from .. import limits
from ..binary import OUT_OF_MEMORY, REPLACE, open_regular
from ..folders import as_stored
from ..members import member_at
from .command_output import command_output
from .table import KaldiTable

Span = Optional[tuple[int, int]]
"""Start and stop (excluded), or None for everything."""

READ_FAILURES = (DataError, OSError, MemoryError)

_RANGE = re.compile(r"(.+)\[([\d, ]*:[\d:, ]*)\]")
_SPAN = re.compile(r"(\d{1,18}):(\d{1,18})")
_HDF5_SUFFIXES = (".h5", ".hdf5")
_SHOWN = 1000  # characters of an entry in a message
_SPARE_ROWS = 3  # as in Kaldi, whose ranges often come from rounded times


class Location(NamedTuple):
    """Where an object lies: `path[:offset | :dataset,...][rows,columns]`, or a command."""

    path: str
    offset: int = 0
    datasets: tuple[str, ...] = ()
    rows: Span = None
    columns: Span = None
    is_command: bool = False

    def row_span(self, count: int) -> tuple[int, int]:
        return _fit(self.rows, count, _SPARE_ROWS, "rows")

    def column_span(self, count: int) -> tuple[int, int]:
        return _fit(self.columns, count, 0, "columns")


class Scp(KaldiTable):
    """An scp file. Relative paths and commands start at `base`, or else the working directory."""

    _marks = b"-|"

    def __init__(
        self,
        path: PathLike,
        *,
        allow_pipes: bool = False,
        base: PathLike | None = None,
        problems: Problems = STRICT,
    ) -> None:
        self.base, self._allow_pipes = os.path.abspath(base or os.getcwd()), allow_pipes
        self._rules = f"scp {allow_pipes=}"
        super().__init__(path, problems)

    @contextmanager
    def open(self, position: int) -> Iterator[tuple[BinaryIO, Location]]:
        """Open a stream at the object's first byte. Failures in the block cite the row."""
        with self.citing(position):
            location = parse_location(self.value(position), self.base)
            is_file = not location.is_command
            with _seek(location) if is_file else command_output(location.path, self.base) as data:
                yield data, location

    @contextmanager
    def citing(self, position: int) -> Iterator[None]:
        """Cite this row's entry in the block's failures that name no file."""
        try:
            yield
        except READ_FAILURES as error:
            self.raise_cited(position, error)

    def raise_cited(self, position: int, error: Exception) -> NoReturn:
        """Raise one of `READ_FAILURES` as a `DataError` that cites this row's entry."""
        value = self.value(position)
        if isinstance(error, DataError):
            if error.path is not None or isinstance(error, ConfigError):
                raise error
            problem, fix = error.cause, error.fix
        elif isinstance(error, OSError):
            problem, fix = f"cannot be read ({error.strerror or error})", "Correct the entry."
            if isinstance(error, FileNotFoundError) and not os.path.isabs(value):
                fix = f"Relative paths start at the working directory, {self.base}."
        else:
            problem, fix = OUT_OF_MEMORY, REPLACE
        raise self.error(position, f"{value[:_SHOWN]!r} {problem}", fix) from error

    def _check(self, key: str, value: str) -> None:
        super()._check(key, value)
        if value == "-" or value[0] == "|":
            problem = "is standard input or an output pipe"
            fix = "Name a file, or a command that ends with '|'."
        elif value[-1] == "|" and not self._allow_pipes:
            problem = "is a shell command"
            fix = "If you trust this file, set allow_pipes (--allow-pipes)."
        else:
            return
        raise DataError(f"{value[:_SHOWN]!r} {problem}", item=key, fix=fix)


def parse_location(value: str, base: str) -> Location:
    """Parse an entry from the right, so that a path may hold spaces and colons."""
    if value.endswith("|"):
        return Location(value[:-1].strip(), is_command=True)
    if len(value) > limits.MAX_ENTRY_CHARACTERS:
        problem = f"is longer than the limit of {limits.MAX_ENTRY_CHARACTERS} characters"
        raise DataError(problem, fix="Correct the entry.")
    rows = columns = None
    if value.endswith("]") and (ranged := _RANGE.fullmatch(value)):
        value, (rows, columns) = ranged[1], _parse_range(ranged[2])
    whole = value if value.startswith("/") else os.path.join(base, value)
    path, colon, tail = whole.rpartition(":")
    if not colon or _is_file(as_stored(whole)) or (member_at(whole) and not _is_file(path)):
        return Location(whole, rows=rows, columns=columns)
    if tail.isdecimal() and len(tail) < 19 and not path.lower().endswith(_HDF5_SUFFIXES):
        return Location(path, int(tail), rows=rows, columns=columns)
    return Location(path, 0, tuple(name.strip() for name in tail.split(",")), rows, columns)


def require_bytes(stream: BinaryIO, count: int) -> int:
    """Check a size from a header before anything is allocated, and return the file's size."""
    here = stream.tell()
    left = stream.seek(0, os.SEEK_END) - here
    stream.seek(here)
    if not 0 <= count <= left:
        raise cut_short(count, left)
    return here + left


def read_exactly(stream: BinaryIO, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise cut_short(count, len(data))
    return data


def enter_payload(stream: BinaryIO, tag: bytes) -> int:
    """Step over a tag and the length that follows it, and return that length."""
    stream.seek(len(tag), os.SEEK_CUR)
    size = int.from_bytes(read_exactly(stream, read_exactly(stream, 1)[0]), "little")
    require_bytes(stream, size)
    return size


def cut_short(expected: int, found: int) -> DataError:
    return DataError(
        f"is cut short or damaged: expected {expected} more bytes, found {found}",
        fix="Write the archive and its scp file again.",
    )


def _is_file(path: str) -> bool:
    return os.access(path, os.F_OK) and os.path.isfile(path)  # the first is faster at saying no


def _parse_range(text: str) -> tuple[Span, Span]:
    spans: list[Span] = []
    parts = text.replace(" ", "").split(",")
    for part in parts:
        ends = _SPAN.fullmatch(part)
        if len(parts) > 2 or not (part == ":" or (ends and int(ends[1]) <= int(ends[2]))):
            raise DataError(
                f"has the bad range [{text}]",
                fix="Write [first:last] or [first:last,first:last]; both ends count.",
            )
        spans.append((int(ends[1]), int(ends[2]) + 1) if ends else None)
    return spans[0], spans[1] if len(spans) > 1 else None


def _fit(span: Span, count: int, spare: int, unit: str) -> tuple[int, int]:
    if span is None:
        return 0, count
    start, stop = span
    if start >= count or stop > count + spare:
        raise DataError(
            f"asks for {unit} {start} to {stop - 1} of only {count}",
            fix="Correct the range: it counts from 0, and both ends count.",
        )
    return start, min(stop, count)


def _seek(location: Location) -> BinaryIO:
    # Each access opens the file anew, so forked workers never share a file position.
    stream = open_regular(as_stored(location.path))
    stream.seek(location.offset)
    return stream
