"""A pack at a URL. All records that a batch has opened are fetched when the first is read."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from io import BytesIO
from typing import Any
from weakref import WeakValueDictionary

import google_crc32c
import numpy as np

from ..formats import store
from ..formats.arrays.fields import Field, MemoryField
from ..formats.arrays.stored import StoredArray
from ..formats.cache import cache_folder
from ..formats.packs.guard import ShardFile
from ..formats.packs.header import HEADER_NAME, PACK_AGAIN, PACK_FORMAT, Header
from ..formats.packs.layout import PAGE, Layout, parse_layout
from ..formats.packs.pack import Pack
from ..formats.packs.shard import ENTRY, FAILS, CheckedPages, Shard, shard_bytes
from ..problems import ConfigError, DataError, import_extra

CACHE_SIZE_VARIABLE = "FAIRSEQ_SPEECH_EXT_PACK_CACHE_GB"
WHOLE_RECORD_BYTES = 32 << 20
"""Of a larger record, only the windows that are read are fetched."""
_TRIES_OF_A_CHECKSUM = 3  # bytes may also be damaged on their way


class RemotePack(Pack):
    """A pack at a URL, which fetches only the given `fields` of each record."""

    def __init__(self, url: str, header: Header, fields: Sequence[str]) -> None:
        if header.format_version < 4:  # they do not tell where a record's arrays lie
            raise DataError(
                f"has format {header.format_version}, and a URL needs format {PACK_FORMAT}",
                path=url,
                fix="Download it and name its folder, or run `fairseq-speech pack` again.",
            )
        self._batch = _Batch(fields)
        super().__init__(url, header)

    def expect(self, rows: np.ndarray) -> None:
        self._batch.expected = []  # so that none of the last batch's is held meanwhile
        for row in rows.tolist():
            with suppress(DataError):  # opening it reports that
                self._batch.expected.append(self[row])

    def _load_columns(self, paths: Sequence[str]) -> list[np.ndarray]:
        def load(url: str) -> np.ndarray:
            try:
                return np.load(BytesIO(store.read_file(url)), allow_pickle=False)
            except (store.StoreError, ConfigError):
                raise
            except Exception as error:
                raise DataError(f"cannot be read ({error})", path=url, fix=PACK_AGAIN) from error

        return store.side_by_side(load, paths)

    def _open_new_shards(self, shards: Sequence[tuple[Any, ...]]) -> list[Any]:
        store.read(f"{self.folder}/{HEADER_NAME}", 0, 1)  # refuses a server that knows no ranges
        return store.side_by_side(lambda each: _RemoteShard(self._batch, *each), shards)


class _Batch:
    """The records that are open. A record and its bytes go with the last field that holds it."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self.expected: list[dict[str, Field]] = []
        self.records: WeakValueDictionary[tuple[str, int], _Record] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Batch, (self.fields,)

    def fetch(self) -> None:
        held = (reference() for reference in self.records.valuerefs())
        waiting = [record for record in held if record is not None and not record.arrays]
        if (kept := _record_cache(os.environ.get(CACHE_SIZE_VARIABLE), os.getpid())) is not None:
            waiting = [each for each in waiting if not each.accept(kept.get(each.cache_key))]
        for record, content in zip(waiting, store.side_by_side(_Record.fetch, waiting)):
            if kept is not None:
                with suppress(OSError, sqlite3.Error):  # a full disk costs speed alone
                    kept.set(record.cache_key, content)


@cache
def _record_cache(gigabytes: str | None, process: int) -> Any:
    """Return the cache that all processes share, or None if the user has not given it a size."""
    try:
        limit = int(float(gigabytes or 0) * 1e9)
    except (ValueError, OverflowError):
        raise ConfigError(f"{CACHE_SIZE_VARIABLE} is {gigabytes!r}, expected a number") from None
    if limit <= 0:
        return None
    return import_extra("diskcache", "remote").Cache(cache_folder() / "records", size_limit=limit)


class _RemoteFile(ShardFile):
    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteFile, (self.path, self.size, 0)

    def read(self, start: int, stop: int) -> bytes:
        try:
            return store.read(self.path, start, stop)
        except FileNotFoundError as error:
            raise self._failure(error) from error

    def read_into(self, out: np.ndarray, offset: int) -> None:
        content = self.read(offset, offset + out.nbytes)
        out.reshape(-1).view(np.uint8)[:] = np.frombuffer(content, np.uint8)

    def read_pages(self, out: np.ndarray, numbers: np.ndarray) -> None:
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) > 1)  # of runs of pages
        runs = zip(np.split(out, starts[1:]), (PAGE * numbers[starts]).tolist())
        store.side_by_side(lambda run: self.read_into(*run), runs)


class _RemoteShard(Shard):
    file: _RemoteFile

    def __init__(
        self,
        batch: _Batch,
        url: str,
        fields: Sequence[str],
        entries: np.ndarray,
        key: int,
        pages: int,
    ) -> None:
        self.file = _RemoteFile(url, shard_bytes(pages, entries), 0)
        self._batch, self._fields, self._entries = batch, fields, entries
        self._pages = CheckedPages(self.file, key, pages)
        if (found := store.describe(url)) is None:
            problem = "the pack is unfinished: this shard is missing"
            raise DataError(problem, path=url, fix=PACK_AGAIN)
        self._require_size(found.size)

    def record(self, position: int) -> dict[str, Field]:
        entries = zip(self._fields, ENTRY.iter_unpack(self._entries[position].data))
        places = {
            field: (layout, start, checksum)
            for field, (described, start, checksum) in entries
            if field in self._batch.fields and (layout := parse_layout(described))
        }
        record = _Record(self.file, places)
        if record.stop - record.start > WHOLE_RECORD_BYTES:
            stored = {n: StoredArray(self._pages, at, *of[:3]) for n, (of, at, _) in places.items()}
            return {
                name: _RemoteField(places[name][0], name, stored.__getitem__) for name in places
            }
        record = self._batch.records.setdefault((self.file.path, position), record)

        def fetched(field: str) -> Field:
            if not record.arrays:
                self._batch.fetch()
            return record.arrays[field]

        return {name: _RemoteField(places[name][0], name, fetched) for name in places}


class _Record:
    """A record of a remote pack. `places` has each array's layout, position and checksum."""

    def __init__(self, file: _RemoteFile, places: dict[str, tuple[Layout, int, int]]) -> None:
        self._file, self._places = file, places
        self.start = min((start for _, start, _ in places.values()), default=0)
        self.stop = max((start + layout.size for layout, start, _ in places.values()), default=0)
        self.cache_key = f"{file.path} {self.start} {self.stop}"
        self.arrays: dict[str, Field] = {}

    def fetch(self) -> bytes:
        for _ in range(_TRIES_OF_A_CHECKSUM):
            if self.accept(content := self._file.read(self.start, self.stop)):
                return content
        raise self._file.damaged(FAILS.format("record", self.start))

    def accept(self, content: bytes | None) -> bool:
        """Take the arrays from these bytes if all pass their checksums, and say if they did."""
        if content is None or len(content) != self.stop - self.start:
            return False
        arrays: dict[str, Field] = {}
        for field, (layout, start, checksum) in self._places.items():
            own = np.frombuffer(content, np.uint8, layout.size, start - self.start)
            if google_crc32c.value(own) != checksum:
                return False
            order: Any = "F" if layout.by_column else "C"
            arrays[field] = MemoryField(own.view(layout.dtype).reshape(layout.shape, order=order))
        self.arrays = arrays
        return True


class _RemoteField(Field):
    """An array whose shape is known at once. `find(name)` gives its values when they are read."""

    def __init__(self, layout: Layout, name: str, find: Callable[[str], Field]) -> None:
        self.shape, self.dtype, self._name, self._find = layout.shape, layout.dtype, name, find

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._find(self._name), dtype).copy("K")

    def read(self, window: range, axis: int = 0) -> np.ndarray:
        return self._find(self._name).read(window, axis)

    def gather(self, out: np.ndarray, rows: np.ndarray, divisor: float) -> None:
        self._find(self._name).gather(out, rows, divisor)
