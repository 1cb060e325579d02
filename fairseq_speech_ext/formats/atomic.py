"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ConfigError, PathLike

_PREFIX = ".partial-"
_KEPT_CHARACTERS = 50  # of the name's end, so that any name that fits has a partial one that does


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which becomes `path` if the block succeeds."""
    with _partial(Path(path).absolute()) as partial:
        yield partial


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a hidden folder, which becomes `path` if the block succeeds. Nothing is overwritten."""
    final = Path(path).resolve()
    if final.exists() and (not final.is_dir() or any(final.iterdir())):
        raise ConfigError("already exists", path=path, fix="Name a new or empty folder.")
    with _partial(final) as partial:
        partial.mkdir()
        yield partial


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    with atomic_file(path) as partial, open(partial, "w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(content)


@contextmanager
def _partial(final: Path) -> Iterator[Path]:
    final.parent.mkdir(parents=True, exist_ok=True)
    # Random, because processes on different machines or in containers share their ids.
    partial = final.with_name(f"{_PREFIX}{secrets.token_hex(8)}-{final.name[-_KEPT_CHARACTERS:]}")
    try:
        yield partial
        if _PREFIX not in str(final.parent):  # else the enclosing folder does it, at less cost
            _flush(partial)
        os.replace(partial, final)
    except OSError as error:
        if error.errno and os.fsdecode(error.filename or partial).startswith(str(partial)):
            # A failed write names no file, and the hidden name is about to go.
            raise OSError(error.errno, error.strerror, str(final)) from error
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()


def _flush(path: Path) -> None:
    """Otherwise a power cut, or a full disk that NFS reports late, leaves a short file in place."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and not file.is_symlink():
            with open(file, "rb", buffering=0) as stream:
                try:
                    os.fsync(stream.fileno())
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # it cannot be asked
                        raise
