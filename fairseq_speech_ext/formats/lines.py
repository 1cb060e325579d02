"""Many lines of text at once, as NumPy sees them: for parsers that make no object per line."""

from __future__ import annotations

import re
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAX_DIGITS = 15

# The spaces that `str.split` knows beyond ASCII, and a byte-order mark that starts a line.
_WIDE_SPACE = re.compile(
    rb"\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe2\x81\x9f|\xe3\x80\x80"
    rb"|\xef\xbb\xbf(?<![^\n]\xef\xbb\xbf)"
)


class Lines:
    """A block of UTF-8 lines, of which all but the last end with LF.

    `first` is the position of its first line in the file, and `offset` that of its first byte.
    All other positions count from the start of the block. `ends` lie behind the line ends.
    """

    def __init__(self, raw: bytes, first: int = 0, offset: int = 0) -> None:
        self.raw, self.first, self.offset = raw, first, offset
        self.data = np.frombuffer(raw, np.uint8)
        self.is_ascii = raw.isascii()
        self.ends = np.flatnonzero(self.data[:-1] == ord("\n")) + 1
        self.starts = np.concatenate([[0], self.ends])
        self.ends = np.concatenate([self.ends, [len(raw)]])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, line: int) -> str:
        return decode_line(self.raw[self.starts[line] : self.ends[line]])

    def number(self, line: int) -> int:
        """As an editor counts the lines of the file."""
        return self.first + int(line) + 1

    @cached_property
    def ink(self) -> np.ndarray:
        """True for each byte that is no white space, and False once more behind the last."""
        data = self.data
        if not self.is_ascii:
            data = np.frombuffer(_WIDE_SPACE.sub(lambda m: b" " * len(m[0]), self.raw), np.uint8)
        ink = np.empty(len(data) + 1, bool)
        np.greater(data, ord(" "), out=ink[:-1])
        ink[-1] = False
        return ink

    def count_words(self) -> np.ndarray:
        closes_word = self.ink[:-1] > self.ink[1:]
        # Adding 16 bits is twice as fast, and cannot overflow while lines are short.
        kind = np.uint16 if (self.ends - self.starts).max() < 1 << 16 else np.int32
        return np.add.reduceat(closes_word.view(np.uint8), self.starts, dtype=kind).astype(np.int32)

    def words(self) -> Marks:
        """Runs of ink."""
        edges = np.flatnonzero(np.diff(self.ink, prepend=False))
        return Marks(self, edges[::2], edges[1::2])

    def separators(self, character: str) -> Marks:
        found = np.flatnonzero(self.data == ord(character))
        return Marks(self, found, found + 1)

    def column(self, starts: np.ndarray, ends: np.ndarray, limit: int) -> np.ndarray:
        """The bytes of each span in a fixed-width array; none for a span longer than `limit`."""
        lengths = np.where(ends - starts > limit, 0, ends - starts)
        width = int(lengths.max(initial=1))
        padded = np.frombuffer(self.raw + bytes(width + 1), np.uint8)
        cells = sliding_window_view(padded, width)[starts]
        cells *= np.arange(width) < lengths[:, None]
        return cells.view(f"S{width}")[:, 0]

    def numbers(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return whole_numbers(self.column(starts, ends, MAX_DIGITS))


class Marks:
    """Spans of a block, such as its words or its tabs. `counts` says how many each line has."""

    def __init__(self, lines: Lines, starts: np.ndarray, ends: np.ndarray) -> None:
        self._firsts = np.searchsorted(starts, lines.starts)
        self.counts = np.diff(self._firsts, append=len(starts))
        self._starts, self._ends = np.append(starts, 0), np.append(ends, 0)

    def span(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Each line's mark at this place (-1 is its last), or (0, 0) where it has none."""
        places = self.counts + place if place < 0 else np.full_like(self.counts, place)
        marks = np.where((places >= 0) & (places < self.counts), self._firsts + places, -1)
        return self._starts[marks], self._ends[marks]


def whole_numbers(column: np.ndarray) -> np.ndarray:
    """The value of each cell of a fixed-width array that is plain digits, and -1 for the others."""
    cells = np.ascontiguousarray(column).view(np.uint8).reshape(len(column), column.itemsize)
    values = np.zeros(len(column), np.int64)
    plain = (cells[:, 0] > 0) & ~cells[:, MAX_DIGITS:].any(1)
    for place in cells.T[:MAX_DIGITS]:
        digits = place - np.uint8(ord("0"))
        plain &= (digits < 10) | (place == 0)
        values = np.where(place > 0, 10 * values + digits, values)
    return np.where(plain, values, -1)


def decode_line(line: bytes | bytearray) -> str:
    # Joining files with `cat` leaves a byte-order mark at the start of a line.
    return line.decode("utf-8").rstrip("\r\n").lstrip("\ufeff")
