"""Comparing a pack with the files that it was made from."""

from __future__ import annotations

from functools import partial
from typing import cast

from tqdm import tqdm

from ...data.dataset import SpeechDataset
from ...data.packs import PACK_AGAIN, find_pack, why_stale
from ...data.sources import FileSource, PackSource, require_unchanged
from ...formats.arrays.pack import PROBLEM, Pack, read_header
from ...problems import DataError, Problems, citing
from ..parallel import map_unordered

_CHUNK_ITEMS = 256


def compare_pack(dataset: SpeechDataset, pack_dir: str, *, deep: bool, workers: int) -> None:
    """`dataset` reads the files, and its `problems` get what is found."""
    problems, files = dataset.problems, cast(FileSource, dataset.source)
    if (folder := find_pack(pack_dir, dataset.split, problems, training=dataset.training)) is None:
        return
    header = read_header(folder)
    pack = Pack(folder, header)
    if reason := why_stale(header, dataset.pack_name, dataset.pack_spec()):
        problems.reject(DataError(f"the pack is stale: {reason}", path=folder, fix=PACK_AGAIN))
        if header.dataset != dataset.pack_name or len(pack.rows) != len(dataset):
            return  # its rows are other items, so naming their files would mislead
    if header.format_version == 1:
        problems.warn(
            f"{folder}: a pack of format 1 has no checksums and no fingerprints of its files, so "
            "only --deep compares all of it. Pack into a new folder to get them."
        )
        with problems.rejecting():
            PackSource(pack, files).verify(dataset.rows, dataset.utt_id)
    PackSource(pack, files).require_rows(dataset.rows, dataset.utt_id)
    count, compare = len(dataset), partial(_compare, dataset, pack, deep and not reason)
    chunks = [range(count)[n : n + _CHUNK_ITEMS] for n in range(0, count, _CHUNK_ITEMS)]
    results = map_unordered(compare, chunks, min(workers, len(chunks)))
    found = dict(tqdm(results, f"{dataset.split} pack", len(chunks), delay=2, leave=False))
    for error in (error for chunk in chunks for error in found[chunk]):
        problems.reject(error)


def _compare(dataset: SpeechDataset, pack: Pack, deep: bool, indices: range) -> list[DataError]:
    found, files = Problems("collect"), cast(FileSource, dataset.source)
    for index in indices:
        row, name = int(dataset.rows[index]), dataset.utt_id(index)
        with found.rejecting():
            with citing(item=name):
                stored = pack.stored(row, verify=deep)
                if PROBLEM in stored:
                    pack[row]  # raises what training would meet
            require_unchanged(stored, files, row, name, pack.folder, decode=deep)
    return [error for _, error in found.take()]
