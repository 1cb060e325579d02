"""Line-based text files as people save them: any line end, with or without a byte-order mark."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ..errors import DataError, PathLike

_BLOCK_BYTES = 1 << 20
_LF, _SPACE = ord("\n"), ord(" ")


class TextFile:
    """The lines of a UTF-8 or UTF-16 file, by position (from 0) and without their line ends.

    Only byte offsets are kept, and no open handle, so workers share an instance and it pickles
    cheaply. With `in_memory` the bytes are kept as well and the file is not read again.
    """

    def __init__(self, path: PathLike, *, in_memory: bool = False) -> None:
        self.path = os.path.abspath(path)
        self._content: bytes | None = None
        try:
            with open(self.path, "rb") as stream:
                self._stamp = _stamp(stream)
                head = stream.read(_BLOCK_BYTES)
                if in_memory or _is_utf16(head) or _has_bare_cr(head):
                    self._content = self._as_utf8_with_lf(head + stream.read())
        except OSError as error:
            raise DataError(f"cannot be read ({error.strerror})", path=self.path) from error
        self._offsets = self._scan(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, position: int) -> str:
        start, end = int(self._offsets[position]), int(self._offsets[position + 1])
        with self._open(start, buffering=0) as stream:
            return _decode(stream.read(end - start))

    def __iter__(self) -> Iterator[str]:
        with self._open(int(self._offsets[0])) as stream:
            yield from map(_decode, stream)

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, each with its line number (from 1)."""
        return ((number, line) for number, line in enumerate(self, 1) if line.strip())

    def count_tokens(self) -> np.ndarray:
        """How many tokens each line holds, split at ASCII white space."""
        counts = [np.zeros(0, np.int32)]
        for block in self._blocks(int(self._offsets[0])):
            data = np.frombuffer(block, np.uint8)
            opens_token = data > _SPACE
            opens_token[1:] &= data[:-1] <= _SPACE
            starts = np.r_[0, _line_ends(data)[:-1]]
            counts.append(np.add.reduceat(opens_token, starts, dtype=np.int32))
        return np.concatenate(counts)

    def _open(self, offset: int, buffering: int = -1) -> BinaryIO:
        stream: BinaryIO
        if self._content is not None:
            stream = io.BytesIO(self._content)
        else:
            try:
                stream = open(self.path, "rb", buffering=buffering)  # noqa: SIM115
            except OSError as error:
                raise DataError(f"cannot be read ({error.strerror})", path=self.path) from error
            if _stamp(stream) != self._stamp:
                stream.close()
                raise DataError(
                    "has changed since it was indexed",
                    path=self.path,
                    fix="Restart the run, and leave the file alone while it lasts.",
                )
        stream.seek(offset)
        return stream

    def _blocks(self, offset: int) -> Iterator[bytes]:
        """The content in pieces that end with a line."""
        with self._open(offset) as stream:
            while block := stream.read(_BLOCK_BYTES) + stream.readline():
                yield block

    def _scan(self, offset: int) -> np.ndarray:
        offsets = [np.array([offset], np.int64)]
        lines_before = 0
        for block in self._blocks(offset):
            self._check_encoding(block, lines_before)
            ends = _line_ends(np.frombuffer(block, np.uint8))
            offsets.append(offset + ends)
            offset += len(block)
            lines_before += len(ends)
        return np.concatenate(offsets)

    def _check_encoding(self, block: bytes, lines_before: int) -> None:
        bad = block.find(b"\0")
        if bad < 0 and not block.isascii():
            try:
                block.decode("utf-8")
            except UnicodeDecodeError as error:
                bad = error.start
        if bad >= 0:
            raise DataError(
                f"found byte 0x{block[bad]:02x}, which is not UTF-8 text",
                path=self.path,
                line=lines_before + block.count(b"\n", 0, bad) + 1,
                fix="Save the file as UTF-8.",
            )

    def _as_utf8_with_lf(self, content: bytes) -> bytes:
        if _is_utf16(content):
            try:
                content = content.decode("utf-16").encode("utf-8")
            except UnicodeError as error:
                raise DataError(
                    f"is damaged UTF-16 ({error})", path=self.path, fix="Save the file as UTF-8."
                ) from error
        return content.replace(b"\r", b"\n") if _has_bare_cr(content) else content


def _stamp(stream: BinaryIO) -> tuple[int, int]:
    status = os.fstat(stream.fileno())
    return status.st_size, status.st_mtime_ns


def _is_utf16(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _has_bare_cr(head: bytes) -> bool:
    return b"\r" in head and b"\n" not in head


def _line_ends(data: np.ndarray) -> np.ndarray:
    ends = np.flatnonzero(data == _LF) + 1
    return ends if data[-1] == _LF else np.append(ends, len(data))


def _decode(line: bytes) -> str:
    # Joining files with `cat` leaves a byte-order mark at the start of a line.
    return line.decode("utf-8").rstrip("\r\n").lstrip("\ufeff")
