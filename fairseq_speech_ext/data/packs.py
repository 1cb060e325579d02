"""Opening the pack in `pack_dir`, and refusing one that would give other batches than the files."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..formats.arrays.pack import HEADER_NAME, SOURCES, Header, Pack, read_header
from ..formats.binary import reading
from ..formats.digests import file_digest as file_digest
from ..problems import DataError, Problems
from .index_cache import file_stamp, scan_headers

_HEAD_BYTES = 4096
_BLOCKS, _BLOCK_BYTES = 16, 1 << 16
PACK_AGAIN = "Pack again into a new folder, or leave pack_dir out."


class PackSpec(NamedTuple):
    """What a dataset needs a pack to hold, and what that was made from."""

    fields: Sequence[str]
    settings: Mapping[str, Any]
    """The config keys that `read_record` depends on, as JSON values."""
    sources: Mapping[str, str | None]
    """Digests of the manifests. None for files that are their own manifest, and are not here."""
    narrow: Mapping[str, type] = {}
    """For some fields, a smaller type in which they are stored if that loses nothing."""
    by_column: Sequence[str] = ()
    """Fields that are read by windows of their last axis, and so are stored in Fortran's order."""


def fingerprint(path: str) -> int:
    """Of a file's size and content, so that it survives a copy; 0 if it cannot be read.

    Of a large file, such as an archive, blocks at even distances stand for the content.
    """
    return _fingerprint(path, file_stamp(path))


@lru_cache(256)  # many rows share an archive
def _fingerprint(path: str, stamp: int) -> int:
    with suppress(DataError), reading(path, buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        digest = hashlib.blake2b(str(size).encode(), digest_size=7)
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            digest.update(os.pread(stream.fileno(), _BLOCK_BYTES, start))
        return int.from_bytes(digest.digest(), "little")
    return 0


def describe_sources(files: Mapping[str, str]) -> np.ndarray:
    """A record's `SOURCES`, from paths by role."""
    pairs = [(zlib.crc32(role.encode()), fingerprint(path)) for role, path in files.items()]
    return np.array(pairs, "<i8").reshape(-1, 2)


def changed_sources(record: Mapping[str, Any], files: Mapping[str, str]) -> list[str]:
    """The files that are here, and are not those that the stored record was made from."""
    if SOURCES not in record:
        return []
    then = dict(np.asarray(record[SOURCES]).tolist())
    now = zip(files.values(), describe_sources(files).tolist())
    return [path for path, (role, found) in now if found and then.get(role, found) != found]


def listing_digest(folder: str, names: Sequence[str]) -> str | None:
    """Of the files' names, sizes and first bytes, so that it survives a copy of the folder."""

    def describe(position: int) -> Iterator[tuple[int, int]]:
        with reading(os.path.join(folder, names[position])) as stream:
            yield zlib.crc32(stream.read(_HEAD_BYTES)), stream.seek(0, os.SEEK_END)

    if not names:
        return None
    stamps = (file_stamp(os.path.join(folder, name)) for name in names)
    ignored = Problems("collect")  # whoever reads a bad file reports it
    found, columns = scan_headers(f"listing {folder} {names[0]}", stamps, describe, ignored)
    described = np.array([found, *columns], "<i8").tobytes()
    return hashlib.sha256(os.fsencode("\0".join(names)) + described).hexdigest()


def is_packed(pack_dir: str, split: str) -> bool:
    return Path(pack_dir, split, HEADER_NAME).exists()


def find_pack(pack_dir: str, split: str, problems: Problems, *, training: bool) -> Path | None:
    """The split's folder, or None for a held-out split that was not packed."""
    folder = Path(pack_dir, split)
    if not is_packed(pack_dir, split):
        packed = sorted(path.parent.name for path in Path(pack_dir).glob(f"*/{HEADER_NAME}"))
        if packed and not training:
            problems.warn(f"{pack_dir} has no split {split!r}: reading its files")
            return None
        raise DataError(
            f"has no split {split!r}, only {', '.join(packed)}" if packed else "is no pack",
            path=pack_dir,
            fix=f"Write it with `fairseq-speech pack TASK DATA --split {split} --out DIR`.",
        )
    return folder


def open_pack(folder: Path, name: str, spec: PackSpec, problems: Problems) -> Pack:
    header = read_header(folder)
    if reason := why_stale(header, name, spec):
        raise DataError(f"the pack is stale: {reason}", path=folder, fix=PACK_AGAIN)
    pack = Pack(folder, header)
    for problem in header.problems:
        problems.report(DataError(problem))
    return pack


def why_stale(header: Header, name: str, spec: PackSpec) -> str | None:
    if header.dataset != name:
        return f"it was made for {header.dataset}, not {name}"
    if missing := [field for field in spec.fields if field not in header.fields]:
        return f"it holds no {missing[0]}"
    for key, value in spec.settings.items():
        if header.settings.get(key) != value:
            return f"it was made with {key}={header.settings.get(key)}, and the task has {value}"
    for source in sorted({*spec.sources, *header.sources}):
        if spec.sources.get(source, "absent") not in (None, header.sources.get(source)):
            return f"{source} changed after it was packed"
    return None
