"""Telling files apart by their content."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..problems import DataError, PathLike
from .binary import reading
from .folders import find_files
from .limits import MAX_LINE_BYTES
from .members import is_stored, stored_file, stored_size

TICK_SECONDS = 0.02
"""Two writes to a file that lie closer together than this may leave the same change time."""
_COARSE_TICK_SECONDS = 2  # where a file system keeps whole seconds
_BATCH = 256


def file_digest(path: PathLike, *, skipped_lines: int = 0) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    digest = hashlib.sha256()
    with reading(path) as stream:
        for _ in range(skipped_lines):
            stream.readline(MAX_LINE_BYTES)
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def value_digest(value: Any) -> str:
    """Return the SHA-256 of a value that JSON can hold. Paths count as their text."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=os.fspath).encode()).hexdigest()


def array_digest(array: np.ndarray) -> str:
    """Return the SHA-256 of an array's type, shape and values."""
    return hashlib.sha256(f"{array.dtype.str}{array.shape}".encode() + array.tobytes()).hexdigest()


def find_copies(files: Iterable[Path], among: Iterable[Path]) -> list[tuple[Path, Path]]:
    """Pair each file that has a byte-identical copy among the others with that copy."""

    def start(path: Path) -> bytes:
        with reading(path) as stream:
            return hashlib.sha256(stream.read(4096)).digest()

    others, pairs = list(filter(is_stored, among)), []
    for key in (stored_size, start, file_digest):  # each leaves fewer files for the next
        by_key: dict[Any, list[Path]] = {}
        for other in others:
            by_key.setdefault(key(other), []).append(other)
        matches = (
            {path: found for path in files if (found := key(path)) in by_key} if others else {}
        )
        pairs = [(path, by_key[found][0]) for path, found in matches.items()]
        files, others = matches, [each for found in set(matches.values()) for each in by_key[found]]
    return pairs


def stamp_of(status: os.stat_result) -> str:
    """Return a text that changes with the file, even if a tool restores its modification time."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def is_settled(status: os.stat_result) -> bool:
    """Return whether the file's last change is so old that the next will give it another stamp."""
    tick = TICK_SECONDS if status.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    return time.time() - status.st_ctime > tick


class Digests:
    """Digests of files and folders. A file is read again only when its stamp has changed.

    An archive's member has the digest of its own bytes, and the stamp of the archive.
    """

    def __init__(self) -> None:
        self.known: dict[str, list[str]] = {}
        """The stamp and the digest for each absolute path. A later run may be given them."""
        self._recent: dict[str, list[str]] = {}  # too new for a stamp to show a further change

    def of(self, path: PathLike) -> str | None:
        """Return the digest of a file, or of all files in a folder; None if it cannot be read."""
        path = os.path.abspath(path)
        try:
            status = os.stat(stored_file(path))
            if os.path.isdir(path):
                return value_digest({n: self.of(Path(path, n)) for n in find_files(path, ("",))})
            stamp = stamp_of(status)
            for seen in (self.known.get(path), self._recent.get(path)):
                if seen and seen[0] == stamp:
                    return seen[1]
            store = self.known if is_settled(status) else self._recent
            store[path] = [stamp, file_digest(path)]
            return store[path][1]
        except (OSError, ValueError) as error:
            if isinstance(error, DataError) and os.path.isdir(path):
                raise
            return None

    def read_ahead(self, paths: Iterable[PathLike]) -> None:
        """Read many files side by side, so that `of` finds their digests at once."""
        new = [
            path for path in dict.fromkeys(map(os.path.abspath, paths)) if path not in self.known
        ]
        size = min(_BATCH, len(new) // 64 + 1)
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        bar = tqdm(desc="reading", total=len(new), unit="file", delay=2, leave=False, disable=None)
        pool = ThreadPoolExecutor()
        try:
            for digests in pool.map(lambda batch: list(map(self.of, batch)), batches):
                bar.update(len(digests))
        finally:
            pool.shutdown(cancel_futures=True)
            bar.close()
