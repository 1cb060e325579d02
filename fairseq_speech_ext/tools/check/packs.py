"""Comparing a pack with the files that it was made from."""

from __future__ import annotations

from functools import partial
from typing import cast

from tqdm import tqdm

from ...data.dataset import SpeechDataset
from ...data.pack_source import PackSource
from ...data.packs import find_pack, pack_at, staleness, warn_of_old_format
from ...data.sources import FileSource
from ...formats.packs.header import read_header
from ...formats.packs.shard import Shard
from ...problems import DataError, Problems, citing
from ..parallel import map_unordered


def compare_pack(dataset: SpeechDataset, pack_dir: str, *, deep: bool, workers: int) -> None:
    """Hand all that is found to the `problems` of the dataset, which reads the files."""
    problems = dataset.problems
    if (folder := find_pack(pack_dir, dataset.split, problems, training=dataset.training)) is None:
        return
    header = read_header(folder)
    source = PackSource(pack_at(folder, header, header.fields), cast(FileSource, dataset.source))
    warn_of_old_format(folder, header, problems)
    if stale := staleness(folder, header, dataset.pack_name, dataset.pack_spec()):
        problems.reject(stale)
        if header.dataset != dataset.pack_name or len(source.pack.rows) != len(dataset):
            return  # its rows are other items, so naming their files would mislead
    source.require_rows(dataset.rows, dataset.utt_id)
    errors = source.find_changed_files(dataset.rows, dataset.utt_id)
    if not (stale or errors or deep):
        source.compare_samples(dataset.rows, dataset.utt_id)
    if deep and not stale:
        shards, read = range(len(source.pack.shards)), partial(_read_shard, dataset, source)
        results = map_unordered(read, shards, min(workers, len(shards)))
        found = dict(tqdm(results, f"{dataset.split} pack", len(shards), delay=2, leave=False))
        errors += [error for number in shards for error in found[number]]
    for error in errors:
        problems.reject(error)


def _read_shard(dataset: SpeechDataset, source: PackSource, number: int) -> list[DataError]:
    found, rows, shard = (
        Problems("collect"),
        source.pack.rows_of(number),
        source.pack.shards[number],
    )
    for index in range(*dataset.rows.searchsorted((rows[0], rows[-1] + 1))):
        row, name = int(dataset.rows[index]), dataset.utt_id(index)
        with found.rejecting():
            with citing(item=name):
                source.read(row)
            source.require_same_values(row, name)
    if isinstance(shard, Shard) and not found.findings:
        with found.rejecting():
            shard.verify_pages()
    return [error for _, error in found.take()]
