"""Packing one split. A unit of work is a shard."""

from __future__ import annotations

import glob
import inspect
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from tqdm import tqdm

from ...data.dataset import SpeechDataset
from ...data.pack_source import digest_number, role_number, source_stamp
from ...data.sources import FileSource
from ...formats.digests import array_digest
from ...formats.packs import pack
from ...formats.packs.header import HEADER_NAME, PACK_FORMAT, Header, shard_name
from ...formats.packs.shard import read_entries, shard_bytes, write_shard
from ...problems import ConfigError, DataError
from ..jobs.job import Job
from ..jobs.plan import Done, Plan, Unit
from ..parallel import map_unordered
from .watching import watch_rows

logger = logging.getLogger(__name__)

_SAMPLED_ITEMS = 24
_SHARD_BYTES = 1 << 30
_FEWEST_SHARDS = 64  # so that a small corpus keeps many cores and machines busy too
_MARGIN = 1.1
_PROBLEM_LETTERS = 2048
PATTERNS = (HEADER_NAME, "index-*.npy", f"{'[0-9]' * 5}-{'[0-9a-f]' * 8}.npy")


class PackSplit(Job):
    """Writes a dataset that reads its files to `out/folder/SPLIT`. `flags` are those of a `Job`."""

    name, version, unit_name = "pack", PACK_FORMAT, "shard"

    def __init__(self, dataset: SpeechDataset, folder: str = "", **flags: Any) -> None:
        super().__init__(**flags)
        self._dataset, self._source = dataset, cast(FileSource, dataset.source)
        self._spec, self._place = dataset.pack_spec(), Path(folder, dataset.split)

    def plan(self) -> Plan:
        dataset, spec, folder = self._dataset, self._spec, self.out / self._place
        if not (folder / HEADER_NAME).exists():
            paths = (path for path in folder.glob("[!.]*") if not any(map(path.match, PATTERNS)))
            if any(paths):  # such as the corpus itself, whose dataset would then read our files
                raise ConfigError("holds other files", path=folder, fix="Name another --out.")
        self._size = self._mean_item_bytes() * len(dataset)
        logger.info("%s: %d items, about %s", folder, len(dataset), _readable(self._size))
        count = min(max(math.ceil(self._size / _SHARD_BYTES), _FEWEST_SHARDS), len(dataset))
        ends = (np.arange(count + 1) * len(dataset) // count).tolist()
        shards = list(map(range, ends, ends[1:]))
        values = self._find_files(shards)
        units = []
        for number, items in enumerate(shards):
            inputs = [path for index in items for path in self._files[index].values()]
            settings = [array_digest(dataset.rows[items.start : items.stop]), values.get(items)]
            units.append(Unit(f"{number:05d}", items, inputs, settings))
        # Taken before the runner reads the files, so that no later change hides behind a stamp.
        self._stamps = {path: source_stamp(str(path)) for unit in units for path in unit.inputs}
        narrow = {field: np.dtype(kind).str for field, kind in spec.narrow.items()}
        return Plan(
            units,
            inputs=_own_code(dataset),
            settings={"dataset": dataset.pack_name, **spec._asdict(), "narrow": narrow},
            claims=[f"{glob.escape(self._place.as_posix())}/{pattern}" for pattern in PATTERNS],
            scope=self._place.as_posix(),
        )

    def start(self) -> None:
        """Refuse a disk that is too small, without counting again what earlier runs wrote."""
        written = 0
        for path in self.out.rglob(f"{glob.escape(self._place.as_posix())}/{PATTERNS[2]}"):
            with suppress(OSError):  # another part has just moved it
                written += path.stat().st_size
        needed, free = (
            self._size / self.shard[1] * _MARGIN - written,
            shutil.disk_usage(self.out).free,
        )
        if needed > free:
            problem = f"the pack needs about {_readable(needed)}, and {_readable(free)} are free"
            raise DataError(problem, path=self.out, fix="Make room, or name another disk.")

    def work(self, unit: Unit, folder: Path) -> dict[str, Any]:
        problems, unreadable = self._dataset.problems, {}

        def records() -> Iterator[dict[str, np.ndarray]]:
            for index in unit.item:
                read, failed = problems.attempt(self._record, [index])
                if failed:
                    unreadable[index] = str(failed[index])[:_PROBLEM_LETTERS]
                    if len(unreadable) > problems.limit:
                        raise problems.too_many(failed[index])
                yield read.get(index, {})

        (folder / self._place).mkdir(parents=True)
        path = folder / self._place / "shard.npy"
        key, pages = write_shard(path, self._spec.fields, records(), by_column=self._spec.by_column)
        path.rename(path.with_name(name := shard_name(int(unit.name), key)))
        return {"name": name, "key": key, "pages": pages, "unreadable": unreadable}

    def join(self, done: Sequence[Done], folder: Path) -> str:
        dataset, spec, results = self._dataset, self._spec, [each.result for each in done]
        bad = {int(n): text for result in results for n, text in result["unreadable"].items()}
        # They may come from a run that skipped them, and this one may not.
        _, errors = dataset.problems.attempt(self._record, bad, known_bad=bad)
        dataset.problems.count({dataset.skip_key(n): str(error) for n, error in errors.items()})
        header = Header(
            dataset.pack_name,
            dict(spec.settings),
            {name: digest or "" for name, digest in spec.sources.items()},
            list(spec.fields),
            columns={},
            shard_items=[len(each.unit.item) for each in done],
            problems=dataset.left_out,
            shard_keys=[result["key"] for result in results],
            shard_pages=[result["pages"] for result in results],
            unreadable={str(dataset.rows[index]): text for index, text in bad.items()},
        )
        entries = np.concatenate(list(map(self._read_entries, done)))
        columns = {
            **self._source.index,
            **self._source_columns(done),
            pack.ROWS: dataset.rows.astype("<i8"),
            pack.ENTRIES: entries.reshape(len(dataset), -1),
        }
        (folder / self._place).mkdir(parents=True)
        pack.write_index(folder / self._place, header, columns)
        size = _readable(shard_bytes(sum(header.shard_pages), entries))
        return f"packed {self._place} ({size}): train with pack_dir={self.out}"

    def _read_entries(self, shard: Done) -> np.ndarray:
        return read_entries(
            shard.folder / self._place / shard.result["name"], shard.result["pages"]
        )

    def _record(self, index: int) -> dict[str, np.ndarray]:
        record = self._dataset.record(index)
        for field in record.keys() & self._spec.narrow.keys():
            with np.errstate(all="ignore"):
                narrow: np.ndarray = record[field].astype(self._spec.narrow[field])
            if np.array_equal(narrow, record[field]):
                record[field] = narrow
        return record

    def _mean_item_bytes(self) -> float:
        dataset, count = self._dataset, min(_SAMPLED_ITEMS, len(self._dataset))
        ranks = (2 * np.arange(count) + 1) * len(dataset) // (2 * count)  # of all lengths
        sample = np.argsort(dataset.sort_keys(), kind="stable")[ranks].tolist()

        def measure(index: int) -> int:
            return sum(values.nbytes for values in self._record(index).values())

        sizes, errors = dataset.problems.attempt(measure, sample)
        if not sizes:
            raise DataError(
                f"none of {count} sampled items can be read. One: {errors.popitem()[1]}"
            )
        return sum(sizes.values()) / len(sizes)

    def _find_files(self, shards: list[range]) -> dict[range, str]:
        """Note each item's files by role. Return a digest of each shard with unnamed files."""
        rows, data = self._dataset.rows, self._source.folder
        self._files = [dict(self._source.paths(row)) for row in rows.tolist()]
        self._unnamed = {index for index, files in enumerate(self._files) if not files}
        watched = [items for items in shards if not self._unnamed.isdisjoint(items)]
        watch, values = partial(_watch, self._source, rows), {}
        for items, outcome in map_unordered(watch, watched, min(self.worker_count(), len(watched))):
            opened, values[items] = outcome
            for index, paths in zip(items, opened):
                found = {os.path.relpath(path, data): path for path in paths}
                self._files[index] = self._files[index] or found
        if not any(self._files):
            logger.warning(
                "%s names no source_files, and opens none in Python. Training can therefore "
                "compare only three of its items with their files.",
                type(self._dataset).__name__,
            )
        return values

    def _source_columns(self, done: Sequence[Done]) -> dict[str, np.ndarray]:
        table, paths = [], []
        for shard, index in [(each, index) for each in done for index in each.unit.item]:
            for role, path in self._files[index].items():
                digest = digest_number(shard.digests[os.path.abspath(path)])
                row = self._dataset.rows[index]
                table.append((row, role_number(role), digest, self._stamps[path]))
                paths.append(os.fsencode(role) if index in self._unnamed else b"")
        columns = {pack.SOURCES: np.array(table, "<i8").reshape(-1, 4)}
        return {**columns, pack.SOURCE_PATHS: np.array(paths)} if any(paths) else columns


def _watch(source: FileSource, rows: np.ndarray, items: range) -> tuple[list[list[str]], str]:
    return watch_rows(source, rows[items.start : items.stop].tolist())


def _own_code(dataset: SpeechDataset) -> list[str]:
    """Return the file of a user's `read_record`. Ours changes only with the job's `version`."""
    function = inspect.unwrap(type(dataset).read_record)
    is_ours = function.__module__.partition(".")[0] == __name__.partition(".")[0]
    return [] if is_ours else list(filter(os.path.isfile, [function.__code__.co_filename]))


def _readable(size: float) -> str:
    return tqdm.format_sizeof(size, "B")
