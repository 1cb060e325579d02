"""Kaldi's text tables: each line is a key, white space, and a value that is the rest of it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..errors import DataError, PathLike
from .atomic import write_lines
from .text import TextFile


class KaldiTable:
    """The rows of a table by position, in file order. Keys are unique.

    It holds a few arrays and no open file, so workers share it and it pickles cheaply.
    """

    def __init__(self, path: PathLike) -> None:
        self._text = TextFile(path, in_memory=True)
        self.path = self._text.path
        keys, lines = [], []
        for number, line in self._text.numbered():
            key, *value = line.split(None, 1)
            if not value:
                raise DataError(
                    f"found only {key[:80]!r}, expected a key and a value",
                    path=self.path,
                    line=number,
                    fix="Separate the two with a space.",
                )
            keys.append(key.encode())
            lines.append(number)
        if not keys:
            raise DataError("is empty", path=self.path, fix="List at least one utterance.")
        self.keys = np.array(keys, bytes)
        self._lines = np.array(lines, np.int64)
        self._order = np.argsort(self.keys, kind="stable")
        self._refuse_repeats()

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, position: int) -> str:
        return self.keys[position].decode()

    def value(self, position: int) -> str:
        return self._text[self._lines[position] - 1].split(None, 1)[1].strip()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each of another table's `keys`, or -1."""
        slots = np.searchsorted(self.keys[self._order], keys)
        positions = self._order[np.minimum(slots, len(self) - 1)]
        return np.where(self.keys[positions] == keys, positions, -1)

    def require(self, keys: np.ndarray, source: PathLike) -> np.ndarray:
        """`find`, for keys from the file `source` that must all be here."""
        positions = self.find(keys)
        missing = np.unique(keys[positions < 0])
        if len(missing):
            raise DataError(
                f"lacks {len(missing)} of the keys in {source}: "
                f"{', '.join(repr(key.decode()) for key in missing[:5])}"
                f"{', ...' if len(missing) > 5 else ''}",
                path=self.path,
                fix="Add them here, or remove them there.",
            )
        return positions

    def error(self, position: int, problem: str, fix: str | None = None) -> DataError:
        """An error that cites this row."""
        line = int(self._lines[position])
        return DataError(problem, path=self.path, line=line, item=self.key(position), fix=fix)

    def _refuse_repeats(self) -> None:
        ordered = self.keys[self._order]
        repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
        if len(repeats):
            first, second = self._order[repeats[0] : repeats[0] + 2]
            raise self.error(
                second, f"repeats the key of line {self._lines[first]}", "Keep one of the lines."
            )


def read_counts(table: KaldiTable) -> np.ndarray:
    """The values of a table such as `utt2num_frames`."""
    counts = np.empty(len(table), np.int64)
    for position in range(len(table)):
        value = table.value(position)
        if not (value.isdecimal() and len(value) < 16):
            raise table.error(
                position, f"found {value[:80]!r}, expected a whole number", "Correct the line."
            )
        counts[position] = int(value)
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
        if key in values:
            raise DataError(
                f"is the key of both {values[key]!r} and {text!r}", item=key, fix="Rename one."
            )
        values[key] = text
    write_lines(path, (f"{key} {values[key]}" for key in sorted(values, key=str.encode)))
