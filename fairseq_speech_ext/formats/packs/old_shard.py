"""Reading a shard of the formats 1 to 3: one `.npy` file of bytes.

    record 0 | record 1 | ... | int64 [records + 1]: where each starts, and where the last ends

A record opens with the layout of each field, and the arrays follow in that order. From format 2 on,
it has one checksum, and a fingerprint of each source file. Nothing ties it to its place.
"""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...problems import DataError, PathLike
from ..arrays.fields import Field
from ..arrays.stored import StoredArray
from ..binary import reading
from .guard import GuardedArray, ShardFile, stamp_number
from .layout import ALIGNMENT, LAYOUT, NPY_HEADER_BYTES, npy_header, parse_layout

_PROBLEM, _SOURCES, _CHECKSUM = "problem", "source files", "checksum"
_BLOCKS, _BLOCK_BYTES = 16, 1 << 16
FINGERPRINT_BYTES = _BLOCKS * _BLOCK_BYTES
"""The fingerprint of a larger file covers only a part of it."""


class UnreadableItem(DataError):
    """What a pack holds in place of the record of an item that could not be read."""


class OldShard:
    def __init__(self, path: PathLike, fields: Sequence[str], records: int) -> None:
        status = os.stat(path)
        self.file, self._fields = ShardFile(path, status.st_size, records), fields
        self.written_ns = status.st_mtime_ns
        end = status.st_size - 8 * (records + 1)
        header = self.file.read_head(0, NPY_HEADER_BYTES) if end >= NPY_HEADER_BYTES else None
        if header != npy_header(status.st_size):
            raise self.file.damaged("is cut short or damaged: its header does not fit its size")
        self._offsets = offsets = np.empty(records + 1, "<i8")
        self.file.read_into(offsets, end)
        rising = (offsets[1:] > offsets[:-1]).all()
        if not (rising and offsets[0] == NPY_HEADER_BYTES and offsets[-1] == end):
            raise self.file.damaged(f"is damaged: it does not list {records} records")

    def record(self, position: int) -> dict[str, Field]:
        """Return the record's arrays. The first call reads them all, to test the checksum."""
        arrays = self._arrays(position)
        if self.file.marks[position] != stamp_number(self.file.status()):
            arrays = self._verified(position)
        if _PROBLEM in arrays:
            raise UnreadableItem(np.asarray(arrays[_PROBLEM]).tobytes().decode(errors="replace"))
        own = (field for field in arrays if field not in (_SOURCES, _CHECKSUM))
        return {field: GuardedArray(arrays[field], self, position) for field in own}

    def fingerprints(self, position: int) -> dict[int, int]:
        """Return the `fingerprint` of each source file, by the CRC-32 of its role."""
        return dict(np.asarray(self._arrays(position).get(_SOURCES, [])).tolist())

    def verify(self, array: StoredArray, slot: int, share: float) -> int:
        return 0

    def checked(self, array: StoredArray, slot: int) -> StoredArray:
        self._verified(slot)
        return array

    def _verified(self, position: int) -> dict[str, StoredArray]:
        if (status := self.file.status()).st_mtime_ns != self.written_ns:
            raise self.file.damaged("was overwritten while in use")
        arrays, checksum = self._arrays(position), 0
        if _CHECKSUM in self._fields:
            for field in (field for field in arrays if field != _CHECKSUM):
                values = np.ascontiguousarray(arrays[field])
                checksum = zlib.crc32(
                    f"{field} {values.dtype.str} {values.shape}".encode(), checksum
                )
                checksum = zlib.crc32(values.reshape(-1).view(np.uint8).data, checksum)
            if not np.array_equal(arrays.get(_CHECKSUM, []), [checksum]):
                raise self.file.damaged(f"is damaged: record {position + 1} fails its checksum")
        self.file.marks[position] = stamp_number(status)
        return arrays

    def _arrays(self, position: int) -> dict[str, StoredArray]:
        start, stop = self._offsets.item(position), self._offsets.item(position + 1)
        at, arrays = start + len(self._fields) * LAYOUT.size, {}
        try:
            head = self.file.read_head(start, min(at, stop) - start)
            described = struct.unpack(f"{LAYOUT.size}s" * len(self._fields), head)
            for field, layout in zip(self._fields, map(parse_layout, described)):
                if layout:
                    at += -at % layout.alignment
                    arrays[field] = StoredArray(self.file, at, *layout[:3])
                    at += layout.size
            if stop == at + -at % ALIGNMENT:
                return arrays
        except (KeyError, struct.error):
            pass
        raise self.file.damaged(f"is cut short or damaged in the record at byte {start}")


@lru_cache(256)  # many rows share an archive
def fingerprint(path: str, stamp: int) -> int:
    """Return a digest of the size and of blocks at even distances. `stamp` keys the cache."""
    with reading(path, buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        digest = hashlib.blake2b(str(size).encode(), digest_size=7)
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            digest.update(os.pread(stream.fileno(), _BLOCK_BYTES, start))
    return int.from_bytes(digest.digest(), "little")
