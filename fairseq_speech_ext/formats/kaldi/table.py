"""Kaldi's text tables: each line is a key, white space, and a value that is the rest of it."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable

import numpy as np

from ...problems import STRICT, DataError, PathLike, Problems
from ..atomic import write_lines
from ..limits import MAX_KEY_BYTES
from ..table import whole_number
from ..text import TextFile, composed

_KEYS_AT_ONCE = 10_000  # as Python objects, on their way into the column


class KaldiTable:
    """The rows of a table by position, in file order. Keys are unique.

    It holds a few arrays and no open file, so workers share it and it pickles cheaply.
    """

    def __init__(self, path: PathLike, problems: Problems = STRICT) -> None:
        self.path, self.problems = os.path.abspath(path), problems
        self._values = bytearray()  # each ends with LF
        columns, keys, lines, starts = [], [], array("I"), array("q")
        for number, line in enumerate(TextFile(path), 1):
            if not (fields := line.split(None, 1)):
                continue
            try:
                key, value = self._parse(fields)
            except DataError as error:
                problems.reject(error.at(self.path, number))
                continue
            keys.append(key)
            lines.append(number)
            starts.append(len(self._values))
            self._values += f"{value}\n".encode()
            if len(keys) == _KEYS_AT_ONCE:
                columns.append(np.array(keys))
                keys.clear()
        if not lines:
            problem = "is empty or has no usable line"
            raise DataError(problem, path=self.path, fix="List at least one utterance.")
        self.keys = np.concatenate([*columns, np.array(keys, "S")])
        self.lines, self._starts = np.asarray(lines), np.asarray(starts)
        self._refuse_repeats()

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, position: int) -> str:
        return self.keys[position].decode()

    def value(self, position: int) -> str:
        start = self._starts[position]
        return self._values[start : self._values.index(b"\n", start)].decode()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each of another table's `keys`, or -1."""
        if np.array_equal(keys, self.keys):
            return np.arange(len(self))
        positions = _positions(keys, self.keys)
        others = [n for n in np.flatnonzero(positions < 0) if not keys[n].isascii()]
        if others:  # they may be here in another Unicode form
            positions[others] = _positions(_composed(keys[others]), _composed(self.keys))
        return positions

    def require(self, keys: np.ndarray, source: PathLike) -> np.ndarray:
        """`find`, for keys from the file `source` that must all be here."""
        positions = self.find(keys)
        missing = np.unique(keys[positions < 0])
        if len(missing):
            error = DataError(
                f"lacks {len(missing)} of the keys in {source}: "
                f"{', '.join(repr(key.decode()) for key in missing[:5])}"
                f"{', ...' if len(missing) > 5 else ''}",
                path=self.path,
                fix="Add them here, or remove them there.",
            )
            self.problems.reject(error)
        return positions

    def error(self, position: int, problem: str, fix: str | None = None) -> DataError:
        """An error that cites this row."""
        line = int(self.lines[position])
        return DataError(problem, path=self.path, line=line, item=self.key(position), fix=fix)

    def keep(self, good: np.ndarray) -> None:
        """Leave out the other rows, once they have been reported."""
        if not good.any():
            raise DataError("has no usable line", path=self.path)
        if not good.all():
            self.keys, self.lines = self.keys[good], self.lines[good]
            self._starts = self._starts[good]

    def _parse(self, fields: list[str]) -> tuple[bytes, str]:
        if len(fields) < 2:
            problem, fix = f"found only {fields[0][:80]!r}", "Separate the two with a space."
        elif len(key := fields[0].encode()) > MAX_KEY_BYTES:
            problem, fix = f"found a key of more than {MAX_KEY_BYTES} bytes", "Shorten the key."
        else:
            return key, fields[1].rstrip()
        raise DataError(f"{problem}, expected a key and a value", fix=fix)

    def _refuse_repeats(self) -> None:
        order = np.argsort(self.keys, kind="stable")
        ordered, good = self.keys[order], np.ones(len(self), bool)
        for slot in np.flatnonzero(ordered[1:] == ordered[:-1]).tolist():
            first, second = order[slot : slot + 2]
            problem = f"repeats the key of line {self.lines[first]}"
            self.problems.reject(self.error(second, problem, "Keep one of the lines."))
            good[second] = False
        self.keep(good)


def _positions(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among, kind="stable")
    positions = order.take(np.searchsorted(among, keys, sorter=order), mode="clip")
    return np.where(among[positions] == keys, positions, -1)


def _composed(keys: np.ndarray) -> np.ndarray:
    return np.array([composed(key.decode()).encode() for key in keys])


def read_counts(table: KaldiTable) -> np.ndarray:
    """The values of a table such as `utt2num_frames`; -1 for one that was reported."""
    counts = np.full(len(table), -1)
    for position in range(len(table)):
        value = table.value(position)
        if (count := whole_number(value)) is not None and count >= 0:
            counts[position] = count
        else:
            problem = f"found {value[:80]!r}, expected a whole number"
            table.problems.reject(table.error(position, problem, "Correct the line."))
    return counts


def as_key(name: str) -> str:
    """A name with `_` for each run of white space, which a key cannot hold."""
    return "_".join(name.split())


def write_table(path: PathLike, rows: Iterable[tuple[str, object]]) -> None:
    """Write (key, value) rows in Kaldi's order, which is by the keys' bytes."""
    values: dict[str, str] = {}
    for key, value in rows:
        text = str(value)
        if key.split() != [key] or text.splitlines() != [text.strip()]:
            raise DataError(
                f"cannot be written with the value {text!r}: a key holds no white space, and a "
                "value no line break and no space at its ends",
                item=key,
                fix="Rename the file.",
            )
        if len(key.encode()) > MAX_KEY_BYTES:
            problem = f"is longer than the {MAX_KEY_BYTES} bytes that a key may have"
            raise DataError(problem, item=key, fix="Rename the file.")
        if key in values:
            raise DataError(
                f"is the key of both {values[key]!r} and {text!r}", item=key, fix="Rename one."
            )
        values[key] = text
    write_lines(path, (f"{key} {values[key]}" for key in sorted(values, key=str.encode)))
