"""What media headers said at an earlier start, kept outside the corpus."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ..formats.cache import Columns, load_columns, store_columns
from ..problems import DataError, Problems

UNKNOWN = 0
"""The stamp of something whose changes cannot be noticed. It is read at every start."""

_BLOCK = 1 << 14  # files whose rows are Python objects at one time


def file_stamp(path: str, *, strict: bool = True) -> int:
    """Return a number that changes with the file.

    A strict one does so even if a tool restores the old mtime, but also on `chmod` or a new link.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return UNKNOWN
    changed = status.st_ctime_ns if strict else 0
    return text_stamp(f"{path}\0{status.st_size} {status.st_mtime_ns} {changed}")


def text_stamp(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest(), "little")


def scan_headers(
    name: str,
    stamps: Iterable[int],
    read: Callable[[int], Iterable[Sequence[Any]]],
    problems: Problems,
) -> tuple[np.ndarray, Columns]:
    """Collect the rows that `read(position)` yields. Return each row's file, and the columns.

    `name` stands for the corpus and for `read`. Stamps are distinct, and only new ones are read.
    A bad file is reported and not remembered; the rows that it gave before failing are kept.
    """
    current = np.fromiter(stamps, np.uint64)
    parts = _still_valid(name, current)
    wanted = np.setdiff1d(np.arange(len(current)), parts[0][0] if parts else [])
    remembered = current.copy()
    with tqdm(total=len(wanted), desc="reading headers", unit="file", delay=2, leave=False) as bar:
        for first in range(0, len(wanted), _BLOCK):
            rows, errors = _read_block(wanted[first : first + _BLOCK], read, problems, bar)
            for error in errors.values():
                problems.report(error)
            remembered[list(errors)] = UNKNOWN
            parts += [[np.array(column) for column in zip(*rows)]] if rows else []
    if not parts:
        return np.zeros(0, np.int64), []
    joined = [np.concatenate(column) for column in zip(*parts)]
    order = np.argsort(joined[0], kind="stable")
    owners, *columns = (column[order] for column in joined)
    if (remembered[wanted] != UNKNOWN).any():
        store_columns(name, [remembered[owners], *columns])
    return owners, columns


def _read_block(
    positions: np.ndarray,
    read: Callable[[int], Iterable[Sequence[Any]]],
    problems: Problems,
    bar: tqdm,
) -> tuple[list[tuple[Any, ...]], dict[int, DataError]]:
    found: dict[int, list[tuple[Any, ...]]] = {}

    def collect(position: int) -> None:
        bar.update(position not in found)
        found[position] = rows = []
        for row in read(position):
            rows.append((position, *row))

    _, errors = problems.attempt(collect, positions.tolist())
    return [row for rows in found.values() for row in rows], errors


def _still_valid(name: str, current: np.ndarray) -> list[Columns]:
    """Return the stored rows whose stamps still exist, behind their files' new positions."""
    if not len(current) or (stored := load_columns(name)) is None:
        return []
    stamps, *columns = stored
    order = np.argsort(current)
    owners = order[np.minimum(np.searchsorted(current[order], stamps), len(order) - 1)]
    valid = (current[owners] == stamps) & (stamps != UNKNOWN)
    return [[column[valid] for column in (owners, *columns)]]
