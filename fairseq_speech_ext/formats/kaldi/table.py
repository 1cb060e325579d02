"""Kaldi's text tables: each line is a key, white space, and a value that is the rest of it."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from ...problems import STRICT, DataError, PathLike, Problems
from ..atomic import write_lines
from ..limits import MAX_KEY_BYTES
from ..lines import Lines, whole_numbers
from ..table import whole_number
from ..text import TextFile


class KaldiTable:
    """The rows of a table by position, in file order. Keys are unique.

    It holds a few arrays and no open file, so workers share it and it pickles cheaply.
    """

    def __init__(self, path: PathLike, problems: Problems = STRICT) -> None:
        self.path, self.problems = os.path.abspath(path), problems
        blocks: list[tuple[np.ndarray, ...]] = []
        self._text = TextFile(
            path, in_memory=True, scan=lambda lines: blocks.append(self._scan(lines))
        )
        if not any(len(block[0]) for block in blocks):
            raise DataError("is empty", path=self.path, fix="List at least one utterance.")
        self.keys, self.lines, self._starts, self._ends = map(np.concatenate, zip(*blocks))
        self._order = np.argsort(self.keys, kind="stable")
        self._refuse_repeats()

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, position: int) -> str:
        return self.keys[position].decode()

    def value(self, position: int) -> str:
        return self._text.read(self._starts[position], self._ends[position]).decode()

    def value_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last byte of each value."""
        content = np.frombuffer(self._text.content or b"", np.uint8)
        return content[self._starts], content[self._ends - 1]

    def columns(self, count: int) -> list[np.ndarray]:
        """The values' first words, their second words and so on, in arrays like `keys`.

        A word that is missing is empty, and one that is too long for a key is `?`.
        """
        blocks = []
        for lines in self._text.blocks():
            first, end = np.searchsorted(self.lines, [lines.number(0), lines.number(len(lines))])
            rows, words = self.lines[first:end] - lines.number(0), lines.words()
            block = []
            for starts, ends in map(words.span, range(1, count + 1)):
                block.append(lines.column(starts[rows], ends[rows], MAX_KEY_BYTES))
                block[-1][(ends - starts)[rows] > MAX_KEY_BYTES] = b"?"
            blocks.append(block)
        return list(map(np.concatenate, zip(*blocks)))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each of another table's `keys`, or -1."""
        if np.array_equal(keys, self.keys):
            return np.arange(len(self))
        slots = np.searchsorted(self.keys[self._order], keys)
        positions = self._order[np.minimum(slots, len(self) - 1)]
        return np.where(self.keys[positions] == keys, positions, -1)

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
            columns = (self.keys, self.lines, self._starts, self._ends)
            self.keys, self.lines, self._starts, self._ends = (column[good] for column in columns)
            self._order = np.argsort(self.keys, kind="stable")

    def _scan(self, lines: Lines) -> tuple[np.ndarray, ...]:
        """Keys, line numbers, and the offsets at which values start and end."""
        words = lines.words()
        keys = lines.column(*words.span(0), MAX_KEY_BYTES)
        good = (words.counts > 1) & (keys != b"")
        for line in np.flatnonzero(~good & (words.counts > 0)).tolist():
            problem, fix = (
                f"found only {lines[line].strip()[:80]!r}",
                "Separate the two with a space.",
            )
            if words.counts[line] > 1:
                problem, fix = f"found a key of more than {MAX_KEY_BYTES} bytes", "Shorten the key."
            problem += ", expected a key and a value"
            self.problems.reject(
                DataError(problem, path=self.path, line=lines.number(line), fix=fix)
            )
        starts, ends = lines.offset + words.span(1)[0], lines.offset + words.span(-1)[1]
        rows = np.flatnonzero(good)
        return keys[rows], lines.number(0) + rows, starts[rows], ends[rows]

    def _refuse_repeats(self) -> None:
        ordered = self.keys[self._order]
        good = np.ones(len(self), bool)
        for slot in np.flatnonzero(ordered[1:] == ordered[:-1]).tolist():
            first, second = self._order[slot : slot + 2]
            problem = f"repeats the key of line {self.lines[first]}"
            self.problems.reject(self.error(second, problem, "Keep one of the lines."))
            good[second] = False
        self.keep(good)


def read_counts(table: KaldiTable) -> np.ndarray:
    """The values of a table such as `utt2num_frames`; -1 for one that was reported."""
    words, surplus = table.columns(2)
    counts = np.where(surplus == b"", whole_numbers(words), -1)
    for position in np.flatnonzero(counts < 0).tolist():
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
