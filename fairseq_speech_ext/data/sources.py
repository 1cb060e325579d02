"""Where records come from: the user's files, or a pack. A dataset never asks which.

A record is what one row of a split holds before any random choice: arrays by name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, Union

import numpy as np

from ..formats.arrays.pack import Pack
from ..formats.arrays.pack_shard import Record
from ..problems import DataError
from .packs import PACK_AGAIN

Value = TypeVar("Value")
OpenRecord = AbstractContextManager[Mapping[str, Any]]
"""Its fields are arrays, or `LazyArray`s that can be read while it is open."""
ReadRecord = Callable[[int], Union[Mapping[str, Any], OpenRecord]]

_SPOT_TOLERANCE = 0.01  # another machine's decoder or FFT may round differently


class Source:
    index: dict[str, np.ndarray]
    """What the media's headers say, by row."""

    def open(self, row: int) -> OpenRecord:
        raise NotImplementedError

    def read(self, row: int) -> Record:
        """The whole record. Do not write to its arrays."""
        with self.open(row) as record:
            return {field: np.asarray(values) for field, values in record.items()}

    def verify(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        """Raise unless it can give these rows. `utt_id` takes a position among them."""


class FileSource(Source):
    def __init__(self, read: ReadRecord, index: Mapping[str, np.ndarray] | None = None) -> None:
        self._read, self.index = read, dict(index or {})

    def open(self, row: int) -> OpenRecord:
        record = self._read(row)
        return nullcontext(record) if isinstance(record, Mapping) else record


class PackSource(Source):
    def __init__(self, pack: Pack, files: FileSource) -> None:
        self.pack, self.index, self._files = pack, pack.index, files

    def open(self, row: int) -> OpenRecord:
        return nullcontext(self.pack[row])

    def verify(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        """The pack has every row, and a few of them still equal what their files give."""
        absent = np.flatnonzero(~np.isin(rows, self.pack.rows))
        if len(absent):
            raise DataError(
                f"the pack lacks {len(absent)} items, such as {utt_id(int(absent[0]))!r}: "
                "it was made with tighter limits",
                path=self.pack.folder,
                fix="Pack again into a new folder, with training's length limits as key=value.",
            )
        for index in spot_checks(range(len(rows))):
            row = int(rows[index])
            require_unchanged(self.read, self._files, row, utt_id(index), self.pack.folder)


def spot_checks(candidates: Sequence[Value]) -> list[Value]:
    """The first, the middle and the last."""
    return [candidates[n] for n in sorted({0, len(candidates) // 2, len(candidates) - 1})]


def require_unchanged(
    read_packed: Callable[[int], Record], files: Source, row: int, name: str, folder: Any
) -> None:
    try:
        packed, fresh = read_packed(row), files.read(row)
    except DataError:  # the media need not be here, and a bad record shows when it is read
        return
    for field, values in fresh.items():
        if field not in packed or not _is_close(packed[field], values):
            problem = f"the pack is stale: the {field} of {name!r} changed after it was packed"
            raise DataError(problem, path=folder, fix=PACK_AGAIN)


def _is_close(packed: np.ndarray, fresh: np.ndarray) -> bool:
    if packed.shape != fresh.shape:
        return False
    expected = fresh.astype(np.float32)
    return bool(np.abs(packed - expected).sum() <= _SPOT_TOLERANCE * np.abs(expected).sum())
