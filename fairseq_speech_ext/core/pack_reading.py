"""Opening the pack in `pack_dir`, and refusing one that would give other batches than the files."""

from __future__ import annotations

import hashlib
import logging
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import DataError, PathLike
from ..formats.binary import open_regular, reading
from ..formats.pack import HEADER_NAME, Header, Pack, read_header
from .bad_items import BadItems
from .index_cache import file_stamp, scan_headers

if TYPE_CHECKING:
    from .dataset import SpeechDataset

logger = logging.getLogger(__name__)

_HEAD_BYTES = 4096
_SPOT_CHECKS = 3
_SPOT_TOLERANCE = 0.01  # another machine's decoder or FFT may round differently
_PACK_AGAIN = "Pack again into a new folder, or leave pack_dir out."


class PackSpec(NamedTuple):
    """What a dataset needs a pack to hold, and what that was made from."""

    fields: Sequence[str]
    settings: Mapping[str, Any]
    """The config keys that `pack_item` depends on, as JSON values."""
    sources: Mapping[str, str] | None
    """Digests of the manifests. None if a folder is its own manifest, and is not here."""


def file_digest(path: PathLike) -> str:
    digest = hashlib.sha256()
    with reading(path) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def listing_digest(folder: str, names: Sequence[str]) -> str:
    """Of the files' names, sizes and first bytes, so that it survives a copy of the folder."""

    def describe(position: int) -> Iterator[tuple[int, int]]:
        try:
            with open_regular(os.path.join(folder, names[position])) as stream:
                yield zlib.crc32(stream.read(_HEAD_BYTES)), stream.seek(0, os.SEEK_END)
        except OSError:
            yield -1, -1

    stamps = (file_stamp(os.path.join(folder, name)) for name in names)
    _, columns = scan_headers(f"listing {folder} {names[0]}", stamps, describe, BadItems())
    described = np.array(columns, "<i8").tobytes()
    return hashlib.sha256(os.fsencode("\0".join(names)) + described).hexdigest()


def open_pack(dataset: SpeechDataset, pack_dir: str) -> Pack | None:
    """None for a held-out split that was not packed."""
    folder = Path(pack_dir, dataset.split)
    if not (folder / HEADER_NAME).exists():
        packed = sorted(path.parent.name for path in Path(pack_dir).glob(f"*/{HEADER_NAME}"))
        if packed and not dataset.training:
            logger.warning("%s has no split %r: reading its files", pack_dir, dataset.split)
            return None
        raise DataError(
            f"has no split {dataset.split!r}, only {', '.join(packed)}" if packed else "is no pack",
            path=pack_dir,
            fix=f"Write it with `fairseq-speech pack TASK DATA --split {dataset.split} --out DIR`.",
        )
    header = read_header(folder)
    if reason := why_stale(header, dataset.pack_name, dataset.pack_spec()):
        raise DataError(f"the pack is stale: {reason}", path=folder, fix=_PACK_AGAIN)
    pack = Pack(folder, header)
    for problem in header.problems:
        dataset.bad_items.report(problem)
    return pack


def why_stale(header: Header, name: str, spec: PackSpec) -> str | None:
    if header.dataset != name:
        return f"it was made for {header.dataset}, not {name}"
    if missing := [field for field in spec.fields if field not in header.fields]:
        return f"it holds no {missing[0]}"
    for key, value in spec.settings.items():
        if header.settings.get(key) != value:
            return f"it was made with {key}={header.settings.get(key)}, and the task has {value}"
    for source in sorted({*spec.sources, *header.sources}) if spec.sources is not None else ():
        if header.sources.get(source) != (spec.sources or {}).get(source):
            return f"{source} has changed since it was packed"
    return None


def verify_items(dataset: SpeechDataset, pack: Pack) -> None:
    """The pack has every item, and a few of them still equal what their files give."""
    absent = np.flatnonzero(~np.isin(dataset.rows, pack.rows))
    if len(absent):
        raise DataError(
            f"the pack lacks {len(absent)} items, such as {dataset.utt_id(int(absent[0]))!r}: "
            "it was made with tighter limits",
            path=pack.folder,
            fix=_PACK_AGAIN,
        )
    for index in np.unique(np.linspace(0, len(dataset) - 1, _SPOT_CHECKS).astype(int)).tolist():
        try:
            packed, fresh = pack[dataset.rows[index]], dataset.pack_item(index)
        except DataError:  # the media need not be here, and a bad record shows when it is read
            continue
        for field, values in fresh.items():
            if field not in packed or not _is_close(packed[field], values):
                raise DataError(
                    f"the pack is stale: the {field} of {dataset.utt_id(index)!r} has changed "
                    "since it was packed",
                    path=pack.folder,
                    fix=_PACK_AGAIN,
                )


def _is_close(packed: np.ndarray, fresh: np.ndarray) -> bool:
    if packed.shape != fresh.shape:
        return False
    expected = fresh.astype(np.float32)
    return bool(np.abs(packed - expected).sum() <= _SPOT_TOLERANCE * np.abs(expected).sum())
