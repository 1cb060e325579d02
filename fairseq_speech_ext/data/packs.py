"""Opening the pack in `pack_dir`, and refusing one that was made from other lists or settings."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..formats import store
from ..formats.binary import reading
from ..formats.packs.header import HEADER_NAME, PACK_AGAIN, PACK_FORMAT, Header, read_header
from ..formats.packs.pack import Pack
from ..formats.urls import is_url
from ..problems import DataError, Problems
from .index_cache import file_stamp, scan_headers
from .remote_pack import RemotePack

_HEAD_BYTES = 4096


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


def listing_digest(folder: str, names: Sequence[str]) -> str | None:
    """Return a digest of the files' names, sizes and first bytes, which a copy has too."""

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
    path = os.path.join(pack_dir, split, HEADER_NAME)
    return bool(store.describe(path)) if is_url(path) else os.path.exists(path)


def find_pack(pack_dir: str, split: str, problems: Problems, *, training: bool) -> str | None:
    """Return the split's folder, or None for a held-out split that was not packed."""
    if not is_packed(pack_dir, split):
        packed = sorted(path.parent.name for path in Path(pack_dir).glob(f"*/{HEADER_NAME}"))
        if (packed or is_url(pack_dir)) and not training:  # a store is never listed
            problems.warn(f"{pack_dir} has no split {split!r}: reading its files")
            return None
        problem = f"has no split {split!r}" if is_url(pack_dir) else "is no pack"
        raise DataError(
            f"has no split {split!r}, only {', '.join(packed)}" if packed else problem,
            path=pack_dir,
            fix=f"Write it with `fairseq-speech pack TASK DATA --split {split} --out DIR`.",
        )
    return f"{pack_dir.rstrip('/')}/{split}"


def open_pack(folder: str, name: str, spec: PackSpec, problems: Problems) -> Pack:
    header = read_header(folder)
    if error := staleness(folder, header, name, spec):
        raise error
    warn_of_old_format(folder, header, problems)
    for problem in header.problems:
        problems.report(DataError(problem))
    return pack_at(folder, header, spec.fields)


def pack_at(folder: str, header: Header, fields: Sequence[str]) -> Pack:
    """Open a split in a folder or at a URL. `fields` are those that will be read."""
    return RemotePack(folder, header, fields) if is_url(folder) else Pack(folder, header)


def warn_of_old_format(folder: str, header: Header, problems: Problems) -> None:
    if header.format_version < 4:
        problems.warn(
            f"{folder} has format {header.format_version}, which shows less damage than format "
            f"{PACK_FORMAT} does. To upgrade it, run `fairseq-speech pack` with --overwrite."
        )


def staleness(folder: str, header: Header, name: str, spec: PackSpec) -> DataError | None:
    """Return the error for a pack that was made from other lists or settings."""
    reason = _why_stale(header, name, spec)
    return (
        DataError(f"the pack is stale: {reason}", path=folder, fix=PACK_AGAIN) if reason else None
    )


def _why_stale(header: Header, name: str, spec: PackSpec) -> str | None:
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
