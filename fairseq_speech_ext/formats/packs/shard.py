"""A shard of format 4: one `.npy` file of bytes.

    header and arrays, in pages of 4096 bytes | uint32 [pages]: checksums | entries

Each record has an entry for each field: the array's layout, its int64 position in the file, and its
uint32 CRC-32C. The pack's index repeats the entries, so a reader needs none of those in the shard.
The shard's key is the CRC-32C of its entries. A page's checksum is a CRC-32C that goes on from the
key plus the page's number, so a page passes only at its own place in its own shard.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Container, Iterable, Mapping, Sequence

import google_crc32c
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...problems import PathLike
from ..arrays.fields import Field, widen_into
from ..arrays.stored import StoredArray, StoredFile
from ..digests import is_settled
from .guard import GuardedArray, ShardFile, stamp_number
from .layout import NPY_HEADER_BYTES, PAGE, describe, npy_header, parse_layout

ENTRY = struct.Struct("<16sqI")
_CHUNK_BYTES = 1 << 20
# An array is tested whole if it is in memory or the window is nearly all of it, and otherwise once
# its windows have added up to twice its size.
_NEARLY_WHOLE, _OFTEN_READ, _THOUSANDTHS = 0.75, 2, 1000
FAILS = "is damaged, or is another shard: the {} at byte {} fails its checksum"


def write_shard(
    path: PathLike,
    fields: Sequence[str],
    records: Iterable[Mapping[str, np.ndarray]],
    *,
    by_column: Container[str] = (),
) -> tuple[int, int]:
    """Write the records, and return the shard's key and its number of pages."""
    entries = bytearray()
    with open(path, "w+b") as stream:
        stream.seek(NPY_HEADER_BYTES)
        for field, array in ((name, record.get(name)) for record in records for name in fields):
            if array is None:
                entries += bytes(ENTRY.size)
                continue
            layout, alignment = describe(array, by_column=field in by_column)
            content = array.tobytes("F" if field in by_column else "C")
            stream.write(bytes(-stream.tell() % alignment))
            entries += ENTRY.pack(layout, stream.tell(), google_crc32c.value(content))
            stream.write(content)
        stream.write(bytes(-stream.tell() % PAGE))
        key, pages = google_crc32c.value(bytes(entries)), stream.tell() // PAGE
        stream.seek(0)
        stream.write(npy_header((PAGE + 4) * pages + len(entries)))
        stream.seek(0)
        checksums = [_page_checksum(key, number, stream.read(PAGE)) for number in range(pages)]
        stream.write(np.array(checksums, "<u4").tobytes() + entries)
    return key, pages


def read_entries(path: PathLike, pages: int) -> np.ndarray:
    return np.fromfile(path, np.uint8, offset=(PAGE + 4) * pages)


def shard_bytes(pages: int, entries: np.ndarray) -> int:
    return (PAGE + 4) * pages + entries.size


class Shard:
    """One file of a pack's records. `entries` is uint8, with a row for each record."""

    def __init__(
        self, path: PathLike, fields: Sequence[str], entries: np.ndarray, key: int, pages: int
    ) -> None:
        self.file = ShardFile(path, shard_bytes(pages, entries), len(entries) * len(fields))
        self._fields, self._entries = fields, entries
        self._pages = CheckedPages(self.file, key, pages)
        self._require_size(os.stat(path).st_size)

    def _require_size(self, size: int | None) -> None:
        if size != self.file.size:
            raise self.file.damaged(f"is cut short or damaged: {size} bytes, not {self.file.size}")

    def record(self, position: int) -> dict[str, Field]:
        """Return the record's arrays, without reading any."""
        record: dict[str, Field] = {}
        entries = zip(self._fields, ENTRY.iter_unpack(self._entries[position].data))
        for slot, (field, (described, start, _)) in enumerate(
            entries, position * len(self._fields)
        ):
            if layout := parse_layout(described):
                record[field] = GuardedArray(StoredArray(self.file, start, *layout[:3]), self, slot)
        return record

    def verify(self, array: StoredArray, slot: int, share: float) -> int:
        file, size = self.file, math.prod(array.shape) * array.dtype.itemsize
        is_worth_it = share >= _NEARLY_WHOLE or file.marks[slot] <= -_OFTEN_READ * _THOUSANDTHS
        if not (is_worth_it or file.mapped(array.offset, size)):
            # Until an array is marked, its mark counts down by what is read of it.
            file.marks[slot] = min(file.marks[slot], 0) - math.ceil(share * _THOUSANDTHS)
            return 0
        if not is_settled(status := file.status()):
            return 0
        checksum, buffer = 0, np.empty(min(size, _CHUNK_BYTES), np.uint8)
        for done in range(0, size, _CHUNK_BYTES):
            file.read_into(chunk := buffer[: size - done], array.offset + done)
            checksum = google_crc32c.extend(checksum, chunk)
        if checksum != ENTRY.unpack_from(self._entries.data, slot * ENTRY.size)[2]:
            raise file.damaged(FAILS.format("array", array.offset))
        file.marks[slot] = mark = stamp_number(status)
        return mark

    def checked(self, array: StoredArray, slot: int) -> StoredArray:
        return StoredArray(self._pages, array.offset, array.shape, array.dtype, array.by_column)

    def verify_pages(self) -> None:
        """Test all pages, of which a run may need any."""
        for start in range(0, end := self._pages.size, _CHUNK_BYTES):
            self._pages.read_into(np.empty(min(_CHUNK_BYTES, end - start), np.uint8), start)


class CheckedPages(StoredFile):
    """The pages of a shard, as a file in which every read tests the pages that it touches."""

    def __init__(self, file: ShardFile, key: int, pages: int) -> None:
        super().__init__(file.path, PAGE * pages)
        self._file, self._key = file, key

    def __reduce__(self) -> tuple[type, tuple[ShardFile, int, int]]:
        return CheckedPages, (self._file, self._key, self.size // PAGE)

    def mapped(self, offset: int, size: int) -> None:
        return None

    def read_into(self, out: np.ndarray, offset: int) -> None:
        if out.size:
            numbers = np.arange(offset // PAGE, (offset + out.nbytes - 1) // PAGE + 1)
            pages = np.empty((len(numbers), PAGE), np.uint8)
            self._file.read_into(pages, offset - offset % PAGE)
            content = self._tested(pages, numbers)[offset % PAGE :]
            out.reshape(-1).view(np.uint8)[:] = content[: out.nbytes]

    def read_rows(
        self, out: np.ndarray, offset: int, dtype: np.dtype, rows: np.ndarray, divisor: float
    ) -> bool:
        size = out.shape[1] * dtype.itemsize
        firsts, skipped = np.divmod(offset + size * rows, PAGE)
        lasts = firsts + (skipped + size - 1) // PAGE
        numbers = np.unique(np.minimum(firsts + np.arange(size // PAGE + 2)[:, None], lasts))
        pages = np.empty((len(numbers), PAGE), np.uint8)
        self._file.read_pages(pages, numbers)
        starts = PAGE * numbers.searchsorted(firsts) + skipped
        widen_into(out, sliding_window_view(self._tested(pages, numbers), size)[starts].view(dtype))
        out /= np.float32(divisor)
        return bool(np.isfinite(out).all())

    def _tested(self, pages: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return the bytes of these pages, whose numbers rise, if all pass their checksums."""
        checksums = np.empty(numbers[-1] + 1 - numbers[0], "<u4")
        self._file.read_into(checksums, self.size + 4 * numbers[0])
        expected = checksums[numbers - numbers[0]].tolist()
        for number, page, checksum in zip(numbers.tolist(), pages, expected):
            if _page_checksum(self._key, number, page) != checksum:
                raise self._file.damaged(FAILS.format("page", PAGE * number))
        return pages.reshape(-1)


def _page_checksum(key: int, number: int, page: bytes | np.ndarray) -> int:
    return google_crc32c.extend((key + number) % 2**32, page)
