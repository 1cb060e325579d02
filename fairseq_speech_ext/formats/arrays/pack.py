"""One split of a pack: `pack.json`, index columns, and shards of records (see docs/packs.md)."""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...problems import DataError, PathLike
from ..atomic import write_lines
from ..binary import open_regular
from ..digests import array_digest as array_digest
from ..limits import MAX_PACK_HEADER_BYTES
from .pack_shard import Record, Shard, read_whole
from .stored import StoredArray
from .tensors import write_npy

PACK_FORMAT = 3
HEADER_NAME = "pack.json"
PROBLEM = "problem"
"""The only field in the record of an item that could not be read: the error's text."""
SOURCES = "source files"
"""int64 [files, 2]: a hash of each file's role, and its `fingerprint`. From format 2 on."""
CHECKSUM = "checksum"
"""int64 [1]: the `record_checksum` of the other fields. From format 2 on."""
BOOKKEEPING = (PROBLEM, SOURCES, CHECKSUM)

_ROWS = "rows"
_PACK_AGAIN = "Delete the pack, and run `fairseq-speech pack` again."


class Header(NamedTuple):
    """The plan of a split. It is written first, and is the same on every machine."""

    dataset: str
    settings: dict[str, Any]
    """The config keys that the records depend on."""
    sources: dict[str, str]
    """A digest of each manifest, or of a folder's listing."""
    fields: list[str]
    columns: dict[str, str]
    """A digest of each index column."""
    shard_items: list[int]
    problems: list[str]
    """The errors of the items that were left out while the split was indexed."""
    format_version: int = PACK_FORMAT

    def shard_names(self) -> list[str]:
        """They carry a digest of the header, so that shards of two plans cannot be mixed."""
        values = self if self.format_version >= 3 else self[:-1]
        plan = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
        return [f"{number:05d}-{plan}.npy" for number in range(len(self.shard_items))]


def index_columns(rows: np.ndarray, index: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What `write_plan` stores. `rows` rise, and give the manifest row of each record."""
    return {_ROWS: rows.astype("<i8"), **index}


def record_checksum(record: Record, fields: Sequence[str]) -> np.ndarray:
    """CRC-32 of the names, types, shapes and values of the pack's `fields` that it has."""
    crc = 0
    for field in fields:
        if field in record and field != CHECKSUM:
            values = np.ascontiguousarray(record[field])
            crc = zlib.crc32(f"{field} {values.dtype.str} {values.shape}".encode(), crc)
            crc = zlib.crc32(values.reshape(-1).view(np.uint8).data, crc)
    return np.array([crc], "<i8")


def require_checksum(record: Record, fields: Sequence[str], path: PathLike, position: int) -> None:
    if not np.array_equal(record.get(CHECKSUM, []), record_checksum(record, fields)):
        raise DataError(
            f"record {position + 1} fails its checksum",
            path=path,
            fix="Delete this file, and run `fairseq-speech pack` again.",
        )


def write_plan(folder: Path, header: Header, columns: Mapping[str, np.ndarray]) -> None:
    for name, column in columns.items():
        write_npy(folder / f"index-{name}.npy", column)
    write_lines(folder / HEADER_NAME, [json.dumps(header._asdict(), indent=1)])


def read_header(folder: PathLike) -> Header:
    path = os.path.join(folder, HEADER_NAME)
    try:
        with open_regular(path) as stream:
            content = json.loads(stream.read(MAX_PACK_HEADER_BYTES))
        version = content["format_version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"the format version is {version!r}")
        if version <= PACK_FORMAT:
            return _checked(Header(**content))
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror})", path=path) from error
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DataError(f"is damaged ({error})", path=path, fix=_PACK_AGAIN) from error
    raise DataError(
        f"the pack has format {version}; we read up to {PACK_FORMAT}",
        path=path,
        fix="Upgrade fairseq_speech_ext.",
    )


class Pack:
    """A finished split. Workers share it, and it pickles cheaply."""

    def __init__(self, folder: PathLike, header: Header) -> None:
        self.folder, self.header = os.fspath(folder), header
        paths = [os.path.join(folder, name) for name in header.shard_names()]
        if missing := [path for path in paths if not os.path.exists(path)]:
            raise DataError(
                f"the pack is unfinished: {len(missing)} of {len(paths)} shards are "
                f"missing, such as {os.path.basename(missing[0])}",
                path=folder,
                fix="Run the same `fairseq-speech pack` again, for every --shard if you split it.",
            )
        self._shards = [Shard(*each, header.fields) for each in zip(paths, header.shard_items)]
        self._firsts = np.cumsum([0, *header.shard_items]).tolist()
        self.index = {name: self._read_column(name) for name in header.columns}
        self.rows = self.index.pop(_ROWS)
        if self.rows.dtype != np.int64 or self.rows.shape != (self._firsts[-1],):
            raise DataError("its shards do not fit its index", path=folder, fix=_PACK_AGAIN)

    def __getitem__(self, row: int) -> dict[str, StoredArray]:
        """The dataset's own fields in the record of a manifest row. None of them is read yet."""
        shard, position = self._find(row)
        record = shard.record(position, without=(SOURCES, CHECKSUM))
        if PROBLEM in record:
            problem = np.asarray(record[PROBLEM]).tobytes().decode(errors="replace")
            raise DataError(f"{problem} (as found when {self.folder} was packed)")
        return record

    def stored(self, row: int, *, verify: bool = False) -> dict[str, StoredArray]:
        """All its fields. To `verify` the checksum reads every byte, so training does not."""
        shard, position = self._find(row)
        record, fields = shard.record(position), self.header.fields
        if verify and CHECKSUM in fields:
            require_checksum(read_whole(record), fields, shard.file.path, position)
        return record

    def _find(self, row: int) -> tuple[Shard, int]:
        position = row = int(row)
        if not (0 <= row < len(self.rows) and self.rows.item(row) == row):  # some were left out
            position = int(self.rows.searchsorted(row))
            if position == len(self.rows) or self.rows[position] != row:
                raise DataError("was left out of the pack", path=self.folder, fix=_PACK_AGAIN)
        shard = bisect_right(self._firsts, position) - 1
        return self._shards[shard], position - self._firsts[shard]

    def _read_column(self, name: str) -> np.ndarray:
        path = os.path.join(self.folder, f"index-{name}.npy")
        try:
            # Through a map, so that a header which claims gigabytes allocates nothing.
            column = np.array(np.lib.format.open_memmap(path, "r"))
        except Exception as error:  # NumPy's parser lets those of `tokenize` and `ast` through
            raise DataError(f"cannot be read ({error})", path=path, fix=_PACK_AGAIN) from error
        if array_digest(column) != self.header.columns[name]:
            raise DataError(f"does not belong to {HEADER_NAME}", path=path, fix=_PACK_AGAIN)
        return column


def _checked(header: Header) -> Header:
    def holds(values: Any, container: type, kind: type) -> bool:
        parts = values.values() if isinstance(values, dict) else values
        return type(values) is container and all(type(part) is kind for part in parts)

    sound = {
        "dataset": type(header.dataset) is str,
        "settings": type(header.settings) is dict,
        "sources": holds(header.sources, dict, str),
        "fields": holds(header.fields, list, str),
        "columns": holds(header.columns, dict, str)
        and _ROWS in header.columns
        and all(re.fullmatch(r"\w+", name) for name in header.columns),
        "shard_items": holds(header.shard_items, list, int) and min(header.shard_items) > 0,
        "problems": holds(header.problems, list, str),
    }
    for key in sound:
        if not sound[key]:
            raise ValueError(f"bad value of {key}")
    return header
