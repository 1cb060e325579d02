"""Opening a binary file so that whatever goes wrong with it becomes a `DataError`."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ..errors import DataError, PathLike
from .kaldi_scp import EntryError

REPLACE = "Replace the file or leave it out."


@contextmanager
def reading(path: PathLike, kind: str | None = None, buffering: int = -1) -> Iterator[BinaryIO]:
    """Failures in the block name the file as well. `kind` is the word for a missing one."""
    try:
        with open_regular(path, buffering) as stream:
            yield stream
    except EntryError as error:
        raise DataError(error.args[0], path=path, fix=error.args[1]) from error
    except OSError as error:
        if kind and isinstance(error, FileNotFoundError):
            raise DataError(f"no such {kind} file", path=path, fix="Correct the path.") from error
        raise DataError(f"cannot be read ({error.strerror or error})", path=path) from error


def open_regular(path: PathLike, buffering: int = -1) -> Any:
    """As `open(path, "rb")`, but a FIFO or a device is an `OSError` and not an endless wait."""
    try:
        return open(path, "rb", buffering, opener=_open_descriptor)
    except ValueError as error:  # a NUL in the path
        raise OSError(errno.EINVAL, str(error)) from error


@contextmanager
def allocating(size: int, limit: int) -> Iterator[None]:
    """Guard a block that needs as many bytes as a file says."""
    require_within(size, limit)
    try:
        yield
    except MemoryError as error:
        raise EntryError(f"needs {size} bytes of memory, which are not free", REPLACE) from error


def require_within(size: int, limit: int) -> None:
    if size > limit:
        raise EntryError(
            f"needs {size} bytes in one read, and the limit is {limit >> 20} MiB",
            "Cut it into shorter pieces, or leave it out.",
        )


def require_size(found: int, expected: int) -> None:
    if found < expected:
        raise EntryError(
            f"is cut short: found {found} bytes, expected at least {expected}", REPLACE
        )


def _open_descriptor(path: Any, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    try:
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # `open` itself names a folder
            raise OSError(errno.EINVAL, "a pipe or a device, not a file")
        os.set_blocking(descriptor, True)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
