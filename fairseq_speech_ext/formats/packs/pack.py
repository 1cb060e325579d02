"""One split of a pack: `pack.json`, index columns, and shards of records."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...problems import DataError, PathLike
from ..arrays.fields import Field
from ..digests import array_digest
from ..store import StoreError
from .header import HEADER_NAME, PACK_AGAIN, Header, write_header
from .old_shard import OldShard, UnreadableItem
from .shard import ENTRY, Shard

ROWS = "rows"
"""int64 [records], rising: the row of the split that each record holds."""
ENTRIES = "pack_entries"
"""uint8 [records, bytes]: the entries of all shards."""
SOURCES = "pack_sources"
"""int64 [files, 4], by row: the row, the CRC-32 of the file's role, its digest and its stamp."""
SOURCE_PATHS = "pack_source_paths"
"""bytes [files]: the paths, from the data folder, of those files that the dataset does not name."""


def write_index(folder: Path, header: Header, columns: Mapping[str, np.ndarray]) -> None:
    """Write the columns, and the header with their digests."""
    for name, column in columns.items():
        np.save(folder / f"index-{name}.npy", column, allow_pickle=False)
    digests = {name: array_digest(column) for name, column in columns.items()}
    write_header(folder, header._replace(columns=digests))


class Pack:
    """A finished split. Opening it reads the header and the columns, and lists no folder."""

    def __init__(self, folder: PathLike, header: Header) -> None:
        self.folder, self.header = os.fspath(folder), header
        self._firsts = np.cumsum([0, *header.shard_items]).tolist()
        paths = [os.path.join(folder, f"index-{name}.npy") for name in header.columns]
        self.index = dict(zip(header.columns, self._load_columns(paths)))
        for path, (name, column) in zip(paths, self.index.items()):
            if array_digest(column) != header.columns[name]:
                raise DataError(f"does not belong to {HEADER_NAME}", path=path, fix=PACK_AGAIN)
        self.rows = self.index.pop(ROWS, np.zeros(0))
        self.sources = self.index.pop(SOURCES, np.zeros((0, 4), np.int64))
        self.source_paths = self.index.pop(SOURCE_PATHS, None)
        if self.rows.dtype != np.int64 or self.rows.shape != (self._firsts[-1],):
            raise DataError("its shards do not fit its index", path=folder, fix=PACK_AGAIN)
        try:
            self.shards = self._open_shards()
        except StoreError:
            raise
        except OSError as error:
            problem = f"the pack is unfinished: this shard cannot be read ({error.strerror})"
            raise DataError(problem, path=error.filename, fix=PACK_AGAIN) from error

    def __getitem__(self, row: int) -> dict[str, Field]:
        """Return the fields of a row of the split. Each is read when it is used."""
        shard, position = self.find(row)
        if self.header.unreadable and str(row) in self.header.unreadable:
            raise UnreadableItem(self.header.unreadable[str(row)])
        return shard.record(position)

    def expect(self, rows: np.ndarray) -> None:
        """Be told the rows of a batch before any is opened."""

    def find(self, row: int) -> tuple[Shard | OldShard, int]:
        """Return the shard of a row, and the position of its record there."""
        position = row = int(row)
        if not (0 <= row < len(self.rows) and self.rows.item(row) == row):  # some were left out
            position = int(self.rows.searchsorted(row))
            if position == len(self.rows) or self.rows[position] != row:
                raise DataError("was left out of the pack", path=self.folder, fix=PACK_AGAIN)
        shard = bisect_right(self._firsts, position) - 1
        return self.shards[shard], position - self._firsts[shard]

    def rows_of(self, shard: int) -> np.ndarray:
        return self.rows[self._firsts[shard] : self._firsts[shard + 1]]

    def _open_shards(self) -> list[Shard | OldShard]:
        header, fields = self.header, self.header.fields
        paths = [os.path.join(self.folder, name) for name in header.shard_names()]
        if header.format_version < 4:
            return [OldShard(path, fields, count) for path, count in zip(paths, header.shard_items)]
        entries = self.index.pop(ENTRIES, np.zeros(0))
        if entries.dtype != np.uint8 or entries.shape != (len(self.rows), ENTRY.size * len(fields)):
            raise DataError("its entries do not fit its index", path=self.folder, fix=PACK_AGAIN)
        parts = np.split(entries, self._firsts[1:-1])
        shards = zip(paths, parts, header.shard_keys, header.shard_pages)
        return self._open_new_shards([(path, fields, *more) for path, *more in shards])

    def _open_new_shards(self, shards: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [Shard(*arguments) for arguments in shards]

    def _load_columns(self, paths: Sequence[str]) -> list[np.ndarray]:
        return list(map(_load_column, paths))


def _load_column(path: str) -> np.ndarray:
    try:
        # Through a map, so that a header which claims gigabytes allocates nothing.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy's parser lets those of `tokenize` and `ast` through
        raise DataError(f"cannot be read ({error})", path=path, fix=PACK_AGAIN) from error
