"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..problems import DataError, PathLike

_PREFIX = ".partial-"
_KEPT_CHARACTERS = 50  # of the name's end, so that any name that fits has a partial one that does


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which becomes `path` if the block succeeds."""
    final = Path(path).absolute()
    with _partial(final, final.parent) as partial:
        yield partial
        if _PREFIX not in str(final.parent):  # or else a job flushes its whole folder
            flush(partial)
        os.replace(partial, final)


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    with atomic_file(path) as partial, open(partial, "wb") as stream:
        stream.writelines(as_utf8(f"{line}\n") for line in lines)


def as_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        problem = f"{text.strip()[:200]!r} holds a name that is not UTF-8"
        raise DataError(problem, fix="Rename the file or folder.") from error


def write_bytes(path: PathLike, content: bytes | memoryview) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(content)


def stays_inside(name: str) -> bool:
    """Whether `folder / name` lies below `folder`, and no other name leads to the same place."""
    parts = name.replace("\\", "/").split("/")
    return "\0" not in name and not {"", ".", ".."} & set(parts)


@contextmanager
def _partial(final: Path, folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    # Random, because processes on different machines or in containers share their ids.
    partial = folder / f"{_PREFIX}{secrets.token_hex(8)}-{final.name[-_KEPT_CHARACTERS:]}"
    try:
        yield partial
    except OSError as error:
        if error.errno and str(error.filename or partial).startswith(str(partial)):
            # A failed write names no file, and the hidden name is about to go.
            raise OSError(error.errno, error.strerror, str(final)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def flush(file: Path) -> None:
    """Write a file to the disk. Otherwise a power cut, or a full disk on NFS, cuts it short."""
    if file.is_file() and not file.is_symlink():
        with open(file, "rb", buffering=0) as stream:
            try:
                os.fsync(stream.fileno())
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # it cannot be asked
                    raise
