"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..problems import ConfigError, DataError, PathLike

_PREFIX = ".partial-"
_KEPT_CHARACTERS = 50  # of the name's end, so that any name that fits has a partial one that does


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which becomes `path` if the block succeeds."""
    final = Path(path).absolute()
    with _partial(final, final.parent) as partial:
        yield partial
        _flush(partial)
        os.replace(partial, final)


@contextmanager
def atomic_folder(path: PathLike, *, merge: bool = False) -> Iterator[Path]:
    """Yield a hidden folder, which becomes `path` if the block succeeds.

    Nothing is overwritten, unless `merge` lets the new files join those that are there.
    """
    final = Path(os.path.realpath(path))
    if final.exists() and not (final.is_dir() and (merge or _is_empty(final))):
        raise ConfigError("already exists", path=path, fix="Name a new or empty folder.")
    in_place = final.exists() and not _can_replace(final)
    with _partial(final, final if in_place else final.parent) as partial:
        partial.mkdir()
        yield partial
        _flush(partial)
        # Another process may have made the folder meanwhile.
        if in_place or (merge and final.exists()):
            _move_into(partial, final)
        else:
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
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()


def _is_empty(folder: Path) -> bool:
    return all(entry.name.startswith(_PREFIX) for entry in folder.iterdir())


def _can_replace(folder: Path) -> bool:
    in_use = os.path.ismount(folder) or folder.samefile(os.curdir) or any(folder.iterdir())
    return not in_use and os.access(folder.parent, os.W_OK)


def _move_into(source: Path, target: Path) -> None:
    for entry in sorted(source.iterdir()):
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_into(entry, target / entry.name)
        else:
            os.replace(entry, target / entry.name)


def _flush(path: Path) -> None:
    if _PREFIX not in str(path.parent):  # or else the enclosing folder will, at less cost
        for file in path.rglob("*") if path.is_dir() else [path]:
            flush(file)


def flush(file: Path) -> None:
    """Write a file to the disk. Otherwise a power cut, or a full disk on NFS, cuts it short."""
    if file.is_file() and not file.is_symlink():
        with open(file, "rb", buffering=0) as stream:
            try:
                os.fsync(stream.fileno())
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # it cannot be asked
                    raise
