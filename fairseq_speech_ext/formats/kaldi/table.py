"""Kaldi's text tables: each line is a key, white space, and a value that is the rest of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import compress

import numpy as np

from ...problems import STRICT, DataError, PathLike, Problems
from ..atomic import write_lines
from ..cache import Columns
from ..column import TextColumn, fixed_width, join_blocks, text_block
from ..limits import MAX_KEY_BYTES
from ..table import whole_number
from ..text import TextFile, composed, split_lines

_SPACE, _LF = b" \n"


class KaldiTable:
    """The rows of a table by position, in file order. Keys are unique.

    It holds a few arrays and no open file, so workers share it and it pickles cheaply.
    """

    _marks = b""
    """`_check` also sees each row whose value starts or ends with one of these."""
    _rules = "table"
    """Names what `_check` accepts, so that a laxer reader's index never serves a stricter one."""

    def __init__(self, path: PathLike, problems: Problems = STRICT) -> None:
        self.path, self.problems = os.path.abspath(path), problems
        self._text = TextFile(path)
        self.keys, self.lines, *values = self.cached("rows", self._scan)
        self._values = TextColumn(*values)  # one for each line, even a blank or a bad one

    def cached(self, purpose: str, scan: Callable[[], Columns]) -> Columns:
        """Return what `scan` makes of this table alone, as `TextFile.cached` does."""
        return self._text.cached(f"{self._rules} {purpose}", scan, self.problems)

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, position: int) -> str:
        return self.keys[position].decode()

    def value(self, position: int) -> str:
        return self._values[self.lines.item(position) - 1]

    def values(self) -> Iterator[str]:
        """Yield the values of all rows, much faster than `value` would."""
        is_row = np.zeros(len(self._values), bool)
        is_row[self.lines - 1] = True
        return compress(self._values, is_row.tobytes())

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the position of each of another table's `keys`, or -1."""
        if np.array_equal(keys, self.keys):
            self.keys = keys  # tables of the same utterances need only one copy
            return np.arange(len(self))
        positions = _positions(keys, self.keys)
        others = [n for n in np.flatnonzero(positions < 0) if not keys[n].isascii()]
        if others:  # they may be here in another Unicode form
            positions[others] = _positions(_composed(keys[others]), _composed(self.keys))
        return positions

    def require(self, keys: np.ndarray, source: PathLike) -> np.ndarray:
        """Return the positions of keys from the file `source`, and reject any that are missing."""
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
        """Return an error that cites this row."""
        line = int(self.lines[position])
        return DataError(problem, path=self.path, line=line, item=self.key(position), fix=fix)

    def keep(self, good: np.ndarray) -> None:
        """Keep only the rows where `good` is true. The others must have been reported."""
        if not good.any():
            raise DataError("has no usable line", path=self.path)
        if not good.all():
            self.keys, self.lines = self.keys[good], self.lines[good]

    def _scan(self) -> Columns:
        rows, values, first = [], [], 0
        for raw, starts, gaps, ends in map(_split, self._text.blocks()):
            rows.append(self._good_rows(first, raw, starts, gaps, ends))
            values.append(text_block(raw, np.minimum(gaps + 1, ends), ends))
            first += len(starts)
        if not any(len(keys) for keys, _ in rows):
            problem = "is empty or has no usable line"
            raise DataError(problem, path=self.path, fix="List at least one utterance.")
        self.keys, self.lines = map(np.concatenate, zip(*rows))
        rows.clear()  # before the values need their memory twice
        self._refuse_repeats()
        return [self.keys, self.lines, *join_blocks(values)]

    def _good_rows(
        self, first: int, raw: np.ndarray, starts: np.ndarray, gaps: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and line numbers of a block's good lines. `first` lines came before."""
        value_starts = np.minimum(gaps + 1, ends)
        good, suspect = starts < ends, (gaps == ends) | (gaps - starts > MAX_KEY_BYTES)
        for mark in self._marks:
            suspect |= (raw[value_starts] == mark) | (raw[ends - 1] == mark)
        for row in np.flatnonzero(good & suspect).tolist():
            try:
                key = raw[starts[row] : gaps[row]].tobytes().decode()
                self._check(key, raw[value_starts[row] : ends[row]].tobytes().decode())
            except DataError as error:
                self.problems.reject(error.at(self.path, first + row + 1))
                good[row] = False
        lines = (np.flatnonzero(good) + first + 1).astype(np.uint32)
        return fixed_width(raw, starts[good], gaps[good]), lines

    def _check(self, key: str, value: str) -> None:
        if not value:
            problem, fix = f"found only {key[:80]!r}", "Separate the two with a space."
        elif len(key.encode()) > MAX_KEY_BYTES:
            problem, fix = f"found a key of more than {MAX_KEY_BYTES} bytes", "Shorten the key."
        else:
            return
        raise DataError(f"{problem}, expected a key and a value", fix=fix)

    def _refuse_repeats(self) -> None:
        if (self.keys[1:] > self.keys[:-1]).all():  # Kaldi's own order
            return
        order = np.argsort(self.keys, kind="stable")
        ordered, good = self.keys[order], np.ones(len(self), bool)
        for slot in np.flatnonzero(ordered[1:] == ordered[:-1]).tolist():
            first, second = order[slot : slot + 2]
            problem = f"repeats the key of line {self.lines[first]}"
            self.problems.reject(self.error(second, problem, "Keep one of the lines."))
            good[second] = False
        self.keep(good)


def _split(block: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the block's bytes, and where each line starts, its key ends, and the line ends.

    Lines are first tidied if they need it, so that only one space stands between key and value.
    """
    raw, blanks = _blanks(block.removesuffix("\n"))
    kinds = raw[blanks]
    is_single = np.diff(blanks, prepend=-1) > 1
    if not (block.isascii() and (is_single & ((kinds == _SPACE) | (kinds == _LF))).all()):
        lines = (" ".join(line.strip().split(None, 1)) for line in split_lines(block))
        raw, blanks = _blanks("\n".join(lines))
        blanks = blanks[np.isin(raw[blanks], (_SPACE, _LF))]
    last = np.flatnonzero(raw[blanks] == _LF)  # of each line's blanks
    ends = blanks[last]
    return raw, np.append(0, ends[:-1] + 1), blanks[np.append(0, last[:-1] + 1)], ends


def _blanks(lines: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes with a final LF, and where the spaces and control characters are."""
    raw = np.frombuffer(f"{lines}\n".encode(), np.uint8)
    return raw, np.flatnonzero(raw <= _SPACE)


def _positions(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = np.argsort(among, kind="stable")
    positions = order.take(np.searchsorted(among, keys, sorter=order), mode="clip")
    return np.where(among[positions] == keys, positions, -1)


def _composed(keys: np.ndarray) -> np.ndarray:
    return np.array([composed(key.decode()).encode() for key in keys])


def read_counts(table: KaldiTable) -> np.ndarray:
    """Return the numbers of a table such as `utt2num_frames`, with -1 for a rejected one."""
    return table.cached("counts", lambda: [_parse_counts(table)])[0]


def _parse_counts(table: KaldiTable) -> np.ndarray:
    numbers = map(whole_number, table.values())
    counts = np.fromiter((-1 if n is None or n < 0 else n for n in numbers), np.int64, len(table))
    for position in np.flatnonzero(counts < 0).tolist():
        problem = f"found {table.value(position)[:80]!r}, expected a whole number"
        table.problems.reject(table.error(position, problem, "Correct the line."))
    return counts


def as_key(name: str) -> str:
    """Replace each run of white space, which a key cannot hold, by `_`."""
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
