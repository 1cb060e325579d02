"""Opening the pack in `pack_dir`, and refusing one that would give other batches than the files."""

from __future__ import annotations

import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ..formats.arrays.pack import HEADER_NAME, Header, Pack, read_header
from ..formats.arrays.pack_shard import Record
from ..formats.binary import reading
from ..formats.limits import MAX_LINE_BYTES
from ..problems import DataError, PathLike
from .bad_items import BadItems
from .index_cache import file_stamp, scan_headers

if TYPE_CHECKING:
    from .dataset import SpeechDataset

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

_HEAD_BYTES = 4096
_SPOT_TOLERANCE = 0.01  # another machine's decoder or FFT may round differently
_PACK_AGAIN = "Pack again into a new folder, or leave pack_dir out."


class PackSpec(NamedTuple):
    """What a dataset needs a pack to hold, and what that was made from."""

    fields: Sequence[str]
    settings: Mapping[str, Any]
    """The config keys that `pack_item` depends on, as JSON values."""
    sources: Mapping[str, str | None]
    """Digests of the manifests. None for files that are their own manifest, and are not here."""


def file_digest(path: PathLike, *, skipped_lines: int = 0) -> str:
    digest = hashlib.sha256()
    with reading(path) as stream:
        for _ in range(skipped_lines):
            stream.readline(MAX_LINE_BYTES)
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


class _Unreported(BadItems):
    def report(self, problem: DataError | str) -> None:
        """Whoever reads the file reports it."""


def listing_digest(folder: str, names: Sequence[str]) -> str | None:
    """Of the files' names, sizes and first bytes, so that it survives a copy of the folder."""

    def describe(position: int) -> Iterator[tuple[int, int]]:
        with reading(os.path.join(folder, names[position])) as stream:
            yield zlib.crc32(stream.read(_HEAD_BYTES)), stream.seek(0, os.SEEK_END)

    if not names:
        return None
    stamps = (file_stamp(os.path.join(folder, name)) for name in names)
    found, columns = scan_headers(
        f"listing {folder} {names[0]}", stamps, describe, _Unreported("skip")
    )
    described = np.array([found, *columns], "<i8").tobytes()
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
    for source in sorted({*spec.sources, *header.sources}):
        if spec.sources.get(source, "absent") not in (None, header.sources.get(source)):
            return f"{source} changed after it was packed"
    return None


def verify_items(dataset: SpeechDataset, pack: Pack) -> None:
    """The pack has every item, and a few of them still equal what their files give."""
    absent = np.flatnonzero(~np.isin(dataset.rows, pack.rows))
    if len(absent):
        raise DataError(
            f"the pack lacks {len(absent)} items, such as {dataset.utt_id(int(absent[0]))!r}: "
            "it was made with tighter limits",
            path=pack.folder,
            fix="Pack again into a new folder, with training's length limits as key=value.",
        )
    for index in spot_checks(range(len(dataset))):
        require_unchanged(dataset, index, partial(dataset.record, index), pack.folder)


def spot_checks(candidates: Sequence[Value]) -> list[Value]:
    """The first, the middle and the last."""
    return [candidates[n] for n in sorted({0, len(candidates) // 2, len(candidates) - 1})]


def require_unchanged(
    dataset: SpeechDataset, index: int, read_packed: Callable[[], Record], folder: PathLike
) -> None:
    try:
        packed, fresh = read_packed(), dataset.pack_item(index)
    except DataError:  # the media need not be here, and a bad record shows when it is read
        return
    for field, values in fresh.items():
        if field not in packed or not _is_close(packed[field], values):
            raise DataError(
                f"the pack is stale: the {field} of {dataset.utt_id(index)!r} changed after it "
                "was packed",
                path=folder,
                fix=_PACK_AGAIN,
            )


def _is_close(packed: np.ndarray, fresh: np.ndarray) -> bool:
    if packed.shape != fresh.shape:
        return False
    expected = fresh.astype(np.float32)
    return bool(np.abs(packed - expected).sum() <= _SPOT_TOLERANCE * np.abs(expected).sum())
