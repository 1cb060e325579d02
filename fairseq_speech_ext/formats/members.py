"""Members of uncompressed archives, named as fairseq names them: `archive:offset:length`.

Such a name can stand wherever the path of an audio or video file does.
"""

from __future__ import annotations

import io
import os
import re
from typing import Any, BinaryIO, NamedTuple

from ..problems import PathLike

_NAME = re.compile(r"([^\0]+):([1-9][0-9]{0,17}):([0-9]{1,18})")


class Member(NamedTuple):
    archive: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.archive}:{self.offset}:{self.size}"


class MemberFile(io.RawIOBase):
    """A member's bytes as a file of their own. Closing it closes the archive."""

    def __init__(self, archive: BinaryIO, member: Member) -> None:
        self.archive, self.offset, self._size = archive, member.offset, member.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        data = os.pread(self.archive.fileno(), count, self.offset + self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self.archive.close()
        super().close()


def member_at(path: PathLike) -> Member | None:
    """Return the member that a path names, unless there is a file of that very name."""
    text = os.fspath(path)
    found = text[-1:].isdecimal() and _NAME.fullmatch(text)
    if found and not os.access(text, os.F_OK):
        return Member(found[1], int(found[2]), int(found[3]))
    return None


def stored_file(path: PathLike) -> str:
    """Return the file that holds a path's bytes: a member's archive, or else the path itself."""
    return member.archive if (member := member_at(path)) else os.fspath(path)


def is_stored(path: PathLike) -> bool:
    """Return whether the path names a file, or a member of an archive that exists."""
    return os.path.isfile(stored_file(path))


def stored_size(path: PathLike) -> int:
    return member.size if (member := member_at(path)) else os.path.getsize(path)
