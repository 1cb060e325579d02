"""Line-based text files as people save them: any line end, with or without a byte-order mark."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from ..problems import DataError, PathLike
from .binary import open_regular
from .limits import MAX_LINE_BYTES
from .lines import Lines, decode_line

_BLOCK_BYTES = 1 << 19
_BARE_CR = re.compile(rb"\r(?!\r?\n)")  # csv.writer on Windows ends its lines with CR CR LF
_SAVE_AS_UTF8 = "Save the file as UTF-8."


class TextFile:
    """The lines of a UTF-8 or UTF-16 file, by position (from 0) and without their line ends.

    Only byte offsets are kept, and no open handle, so workers share an instance and it pickles
    cheaply. With `in_memory` the bytes are kept as well and the file is not read again.
    `scan` is called with each block of lines during the one pass that finds those offsets.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        in_memory: bool = False,
        scan: Callable[[Lines], object] | None = None,
    ) -> None:
        self.path = os.path.abspath(path)
        self.content = bytearray() if in_memory else None
        offsets = [np.zeros(1, np.int64)]
        try:
            with open_regular(self.path) as stream:
                self._stamp = _stamp(stream.fileno())
                pieces: Iterable[bytes] = iter(partial(stream.read, _BLOCK_BYTES), b"")
                if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    pieces = map(str.encode, codecs.iterdecode(pieces, "utf-16"))
                    self.content = bytearray()
                for lines in self._split(pieces):
                    offsets.append(lines.offset + lines.ends)
                    if self.content is not None:
                        self.content += lines.raw
                    if scan is not None:
                        scan(lines)
        except OSError as error:
            raise self._unreadable(error) from error
        except UnicodeError as error:
            problem = f"is damaged UTF-16 ({error})"
            raise DataError(problem, path=self.path, fix=_SAVE_AS_UTF8) from error
        self._offsets = np.concatenate(offsets)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> str:
        return decode_line(self.read(self._offsets[position], self._offsets[position + 1]))

    def __iter__(self) -> Iterator[str]:
        for lines in self.blocks():
            yield from map(decode_line, lines.raw.split(b"\n")[: len(lines)])

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, each with its line number (from 1)."""
        return ((number, line) for number, line in enumerate(self, 1) if line.strip())

    def blocks(self) -> Iterator[Lines]:
        """Another pass over the file."""
        size = int(self._offsets[-1])
        starts = range(0, size, _BLOCK_BYTES)
        return self._split(self.read(start, min(start + _BLOCK_BYTES, size)) for start in starts)

    def read(self, start: int, end: int) -> bytes:
        """Bytes by their offsets, as `Lines` gives them."""
        if self.content is not None:
            return bytes(self.content[start:end])
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                if _stamp(descriptor) == self._stamp:
                    return os.pread(descriptor, end - start, start)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._unreadable(error) from error
        raise DataError(
            "has changed since it was indexed",
            path=self.path,
            fix="Restart the run, and leave the file alone while it lasts.",
        )

    def _split(self, pieces: Iterable[bytes]) -> Iterator[Lines]:
        first = offset = 0
        for block in _whole_lines(pieces):
            if offset == 0 and block == codecs.BOM_UTF8:
                return
            lines = Lines(_BARE_CR.sub(b"\n", block) if b"\r" in block else block, first, offset)
            self._check(lines)
            yield lines
            first, offset = first + len(lines), offset + len(block)

    def _check(self, lines: Lines) -> None:
        bad = lines.raw.find(b"\0")
        if bad < 0 and lines.ends[0] > MAX_LINE_BYTES:  # the others lie within one piece
            raise DataError(
                f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB",
                path=self.path,
                line=lines.number(0),
                fix="Check that this is the right file, and that it has line breaks.",
            )
        if bad < 0 and not lines.is_ascii:
            try:
                lines.raw.decode("utf-8")
            except UnicodeDecodeError as error:
                bad = error.start
        if bad >= 0:
            raise DataError(
                f"found byte 0x{lines.raw[bad]:02x}, which is not UTF-8 text",
                path=self.path,
                line=lines.number(lines.raw.count(b"\n", 0, bad)),
                fix=_SAVE_AS_UTF8,
            )

    def _unreadable(self, error: OSError) -> DataError:
        return DataError(f"cannot be read ({error.strerror})", path=self.path)


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut behind line ends. A line that is far too long is cut anywhere."""
    rest = b""
    for piece in pieces:
        block = rest + piece
        end = block.rfind(b"\n") + 1
        end = block.rfind(b"\r", end, -2) + 1 or end  # a later CR may belong to the next LF
        if not end and len(block) > MAX_LINE_BYTES:
            end = len(block)
        if end:
            yield block[:end]
        rest = block[end:]
    if rest:
        yield rest


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
