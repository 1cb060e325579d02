"""Text files as people save them. This is the one place where their bytes become text."""

from __future__ import annotations

import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np
import webencodings

from ..problems import STRICT, DataError, PathLike, Problems
from .binary import reading
from .cache import Columns, checksum, load_columns, store_columns
from .limits import MAX_LINE_BYTES

_BLOCK_BYTES = 1 << 18
_LEAST_CACHED_BYTES = 1 << 20
_BARE_CR = re.compile(r"\r(?!\r?\n)")  # csv.writer on Windows ends its lines with CR CR LF
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that could not be decoded
_BOM = "\ufeff"  # joining files with `cat` leaves one at the start of a line
_SAVE_AS_UTF8 = "Save the file as UTF-8."


class TextFile:
    """The lines of a UTF-8 or UTF-16 file, without their line ends.

    A pass over the file notes where the lines start, and they can then be read by position (from
    0). No handle stays open, so workers share an instance. `in_memory` keeps the bytes as well.
    """

    def __init__(self, path: PathLike, *, in_memory: bool = False) -> None:
        self.path, self._in_memory = os.path.abspath(path), in_memory
        self._content: bytes | None = None
        self._stamp: tuple[int, int] | None = None
        self._checksum: bytes | None = None

    def __getitem__(self, position: int) -> str:
        start, end = self._offsets[position : position + 2].tolist()
        if self._content is not None:
            line = self._content[start:end]
        else:
            with reading(self.path, buffering=0) as stream:
                self._require_unchanged(stream.fileno())
                line = os.pread(stream.fileno(), end - start, start)
        return line.decode(self._encoding).rstrip("\r\n").lstrip(_BOM)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(split_lines, self.blocks()))

    def numbered(self) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, each with its line number (from 1)."""
        return ((number, line) for number, line in enumerate(self, 1) if line.strip())

    def blocks(self) -> Iterator[str]:
        """Yield the whole text, many lines at a time. All but the last line end with LF."""
        with self._open() as stream:
            pieces = iter(partial(stream.read, _BLOCK_BYTES), b"")
            starts, size, number = [], 0, 1
            try:
                text, encoding = webencodings.iter_decode(pieces, "utf-8", "surrogateescape")
                for block in _whole_lines(text):
                    _require_text(block, number)
                    raw = block.encode(encoding.name)
                    starts.append(size + line_starts(raw, encoding.name))
                    size, number = size + len(raw), number + len(starts[-1])
                    yield block
            except UnicodeError as error:
                raise DataError(f"is damaged UTF-16 ({error})", fix=_SAVE_AS_UTF8) from error
            self._offsets = np.concatenate([*starts, [size]])
            self._offsets += stream.tell() - size  # the byte-order mark
            self._encoding = encoding.name

    def cached(
        self, purpose: str, scan: Callable[[], Columns], problems: Problems = STRICT
    ) -> Columns:
        """Return what `scan` makes of this file, from an earlier start if the bytes are the same.

        `purpose` stands for `scan` and its settings. It must `reject` what is bad: that raises,
        so nothing is kept, or else problems are being collected, and the cache is not used.
        """
        with self._open() as stream:
            size = stream.seek(0, os.SEEK_END)
        if size < _LEAST_CACHED_BYTES or problems.policy == "collect":
            return scan()
        name = f"{purpose} {self.path}"
        self._checksum = self._checksum or self._read_checksum()
        if not self._checksum:  # a line is too long, and `scan` says which
            return scan()
        if (columns := load_columns(name, self._checksum)) is None:
            columns = scan()
            if self._read_checksum() == self._checksum:  # or it was edited during the scan
                store_columns(name, columns, self._checksum)
        return columns

    def indexed(
        self, purpose: str, scan: Callable[[], Columns], problems: Problems = STRICT
    ) -> Columns:
        """Do as `cached` for a `scan` that passes over the file. Lines can then be read."""
        *columns, self._offsets, encoding = self.cached(
            purpose, lambda: [*scan(), self._offsets, np.array(self._encoding)], problems
        )
        self._encoding = encoding.item()
        return columns

    def _read_checksum(self) -> bytes:
        with self._open() as stream:
            return checksum(stream, longest_line=2 * MAX_LINE_BYTES)  # UTF-16 has two for one

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with reading(self.path) as stream:
            self._require_unchanged(stream.fileno())
            if self._in_memory and self._content is None:
                self._content = stream.read()
            yield stream if self._content is None else io.BytesIO(self._content)

    def _require_unchanged(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        stamp = status.st_size, status.st_mtime_ns
        if self._stamp not in (None, stamp):
            fix = "Restart the run, and leave the file alone while it lasts."
            raise DataError("has changed since it was indexed", fix=fix)
        self._stamp = stamp


def composed(text: str) -> str:
    """Return text in the form NFC, for comparing: macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def split_lines(block: str) -> list[str]:
    lines = block.removesuffix("\n").split("\n")
    if "\r" in block or _BOM in block:
        return [line.rstrip("\r").lstrip(_BOM) for line in lines]
    return lines


def line_starts(block: bytes, encoding: str = "utf-8") -> np.ndarray:
    """Return the byte offset of each line in an encoded block."""
    newline = "\n".encode(encoding)
    unit = f"u{len(newline)}"
    ends = np.flatnonzero(np.frombuffer(block, unit)[:-1] == np.frombuffer(newline, unit)[0])
    return np.append(0, (ends + 1) * len(newline))


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Yield the text again, cut behind line ends. A line past the limit is cut anywhere."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        end = text.rfind("\n") + 1
        end = text.rfind("\r", end, -2) + 1 or end  # a later CR may belong to the next LF
        if not end and len(text) > MAX_LINE_BYTES:
            end = len(text)
        block, rest = text[:end], text[end:]
        if block:
            yield _BARE_CR.sub("\n", block) if "\r" in block else block
    if rest:
        yield _BARE_CR.sub("\n", rest)


def _require_text(block: str, number: int) -> None:
    if ("\0" in block or not block.isascii()) and (bad := _NOT_TEXT.search(block)):
        problem = f"found byte 0x{ord(bad[0]) & 0xFF:02x}, which is not UTF-8 text"
        raise DataError(problem, line=number + block.count("\n", 0, bad.start()), fix=_SAVE_AS_UTF8)
    if len(block) > MAX_LINE_BYTES and block.find("\n", 0, MAX_LINE_BYTES) < 0:
        problem = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        fix = "Check that this is the right file, and that it has line breaks."
        raise DataError(problem, line=number, fix=fix)
