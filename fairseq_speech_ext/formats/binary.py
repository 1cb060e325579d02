"""Opening a binary file so that whatever goes wrong with it becomes a `DataError`."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ..problems import ConfigError, DataError, PathLike
from . import limits
from .members import MemberFile, member_at

REPLACE = "Replace the file or leave it out."
OUT_OF_MEMORY = "needs more memory than is free"


@contextmanager
def reading(path: PathLike, kind: str | None = None, buffering: int = -1) -> Iterator[BinaryIO]:
    """Open a file, and name it in the block's failures. `kind` is the word for a missing one."""
    try:
        with open_regular(path, buffering) as stream:
            yield stream
    except DataError as error:
        if error.path is not None or isinstance(error, ConfigError):
            raise
        raise error.at(path) from error
    except MemoryError as error:
        raise DataError(OUT_OF_MEMORY, path=path, fix=REPLACE) from error
    except OSError as error:
        if kind and isinstance(error, FileNotFoundError):
            raise DataError(f"no such {kind} file", path=path, fix="Correct the path.") from error
        raise DataError(f"cannot be read ({error.strerror or error})", path=path) from error


def open_regular(path: PathLike, buffering: int = -1) -> Any:
    """Open a file or an archive's member. A FIFO or a device is an `OSError`, and not a wait."""
    member = member_at(path)
    try:
        status = os.stat(member.archive if member else path)
    except ValueError as error:  # a NUL in the path
        raise OSError(errno.EINVAL, str(error)) from error
    if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):  # `open` names a folder
        raise OSError(errno.EINVAL, "a pipe or a device, not a file")
    if member is None:
        return open(path, "rb", buffering)
    require_size(status.st_size, member.offset + member.size)
    return MemberFile(open(member.archive, "rb", 0), member)


def peek(stream: BinaryIO, count: int) -> bytes:
    head = stream.read(count)
    stream.seek(-len(head), os.SEEK_CUR)
    return head


def require_readable(size: int) -> None:
    """Check the bytes that a read would need, before anything is allocated for it."""
    if size > limits.MAX_READ_BYTES:
        raise DataError(
            f"needs {size} bytes in one read, and the limit is {limits.MAX_READ_BYTES >> 20} MiB",
            fix="Cut it into shorter pieces, or leave it out.",
        )


def require_plausible(unpacked: int, stored: int) -> None:
    if unpacked > max(limits.FREE_BYTES, limits.MAX_EXPANSION * stored):
        raise DataError(
            f"would unpack from {stored} to {unpacked} bytes, and the limit is "
            f"{limits.MAX_EXPANSION} times its size",
            fix="Save it dense and uncompressed, or leave it out.",
        )


def require_sample_rate(rate: int) -> None:
    if not limits.MIN_SAMPLE_RATE <= rate <= limits.MAX_SAMPLE_RATE:
        expected = f"{limits.MIN_SAMPLE_RATE} to {limits.MAX_SAMPLE_RATE}"
        raise DataError(f"has a sample rate of {rate} Hz, expected {expected}", fix=REPLACE)


def require_plausible_sound(samples: int, stored: int) -> None:
    """Refuse days of silence in a few bytes. `samples` counts those of all channels."""
    if samples > max(limits.FREE_SAMPLES, limits.MAX_SAMPLES_PER_BYTE * stored):
        raise DataError(
            f"has {samples} samples in {stored} bytes, and the limit is "
            f"{limits.MAX_SAMPLES_PER_BYTE} for each byte",
            fix="Cut its silence out, or leave it out.",
        )


def require_size(found: int, expected: int) -> None:
    if found < expected:
        raise DataError(
            f"is cut short: found {found} bytes, expected at least {expected}", fix=REPLACE
        )
