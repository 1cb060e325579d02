"""Outputs that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import ConfigError, PathLike


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which becomes `path` if the block succeeds."""
    partial = _partial_path(path)
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yield a hidden folder, which becomes `path` if the block succeeds. Nothing is overwritten."""
    final = Path(path).resolve()
    if final.exists() and (not final.is_dir() or any(final.iterdir())):
        raise ConfigError("already exists", path=path, fix="Name a new or empty folder.")
    partial = _partial_path(final)
    partial.mkdir()
    try:
        yield partial
        os.replace(partial, final)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    with atomic_file(path) as partial, open(partial, "w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def _partial_path(path: PathLike) -> Path:
    final = Path(path).absolute()
    final.parent.mkdir(parents=True, exist_ok=True)
    return final.with_name(f".partial-{os.getpid()}-{final.name}")
