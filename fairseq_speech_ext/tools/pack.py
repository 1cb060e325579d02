"""Doing a split's deterministic work once."""

from __future__ import annotations

import errno
import logging
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from tqdm import tqdm

from ..data.dataset import SpeechDataset
from ..data.packs import changed_sources, describe_sources, why_stale
from ..data.sources import FileSource, require_unchanged, spot_checks
from ..formats.arrays import pack as pack_format
from ..formats.arrays.pack import BOOKKEEPING, CHECKSUM, HEADER_NAME, PROBLEM, SOURCES, Header
from ..formats.arrays.pack_shard import Record, Shard, narrowest, write_shard
from ..formats.arrays.stored import StoredArray
from ..problems import ConfigError, DataError
from .parallel import map_unordered

logger = logging.getLogger(__name__)

_SAMPLED_ITEMS = 24
_SHARD_BYTES = 1 << 30
_FEWEST_SHARDS = 64  # so that a small corpus keeps many cores and machines busy too
_MARGIN = 1.1
_PROBLEM_BYTES = 2048
_RESTARTS = 8


class _Shard(NamedTuple):
    plan: int
    path: Path
    items: range


class _Plan(NamedTuple):
    dataset: SpeechDataset
    folder: Path
    header: Header
    columns: dict[str, np.ndarray]
    item_bytes: float
    read: Callable[[int], Record]
    """An item's record as it is stored."""
    by_column: Sequence[str]


def write_pack(
    datasets: Sequence[SpeechDataset],
    out: Path,
    *,
    folders: Sequence[str] = (),
    part: int = 1,
    parts: int = 1,
    workers: int = 1,
) -> None:
    """Write the missing shards that fall to `part` (from 1) of `parts`.

    `folders` are where below `out` each dataset's split goes, if not at the top.
    """
    places = zip(datasets, folders or [""] * len(datasets))
    plans = [_plan(dataset, out / folder / dataset.split) for dataset, folder in places]
    shards = [shard for number, plan in enumerate(plans) for shard in _shards(number, plan)]
    own = shards[part - 1 :: parts]
    done = {shard for shard in own if _is_done(plans[shard.plan], shard)}
    wanted = [shard for shard in own if shard not in done]
    for shard in spot_checks([shard for shard in own if shard in done]) if done else ():
        plan, (index, first) = plans[shard.plan], next(_stored_records(plans[shard.plan], shard))
        row, name = plan.dataset.rows[index], plan.dataset.utt_id(index)
        require_unchanged(first, cast(FileSource, plan.dataset.source), row, name, plan.folder)
    for plan in plans:
        size = _readable(plan.item_bytes * len(plan.dataset))
        logger.info("%s: %d items, about %s", plan.folder, len(plan.dataset), size)
    if len(wanted) < len(own):
        logger.info("%d of %d shards are there already", len(own) - len(wanted), len(own))
    _remove_partial_files(wanted)
    _require_room(out, sum(plans[shard.plan].item_bytes * len(shard.items) for shard in wanted))
    for plan in plans:
        pack_format.write_plan(plan.folder, plan.header, plan.columns)

    with tqdm(total=sum(len(shard.items) for shard in wanted), desc="packing", unit="item") as bar:
        for shard, errors in map_unordered(_ShardWriter(plans), wanted, min(workers, len(wanted))):
            plans[shard.plan].dataset.problems.count(errors)
            bar.update(len(shard.items))
    if missing := sum(not shard.path.exists() for shard in shards):
        logger.info("this part is done; %d shards of other parts are still missing", missing)
    else:
        size = _readable(sum(shard.path.stat().st_size for shard in shards))
        logger.info("the pack is finished (%s): train with pack_dir=%s", size, out)


class _ShardWriter:
    def __init__(self, plans: Sequence[_Plan]) -> None:
        self._plans = plans

    def __call__(self, shard: _Shard) -> dict[str, str]:
        plan = self._plans[shard.plan]
        dataset, fields = plan.dataset, plan.header.fields
        errors: dict[str, str] = {}

        def records() -> Iterator[Record]:
            for index in shard.items:
                read, failed = dataset.problems.attempt(plan.read, [index])
                if failed:
                    errors[dataset.skip_key(index)] = str(failed[index])
                    if len(errors) > dataset.problems.limit:
                        raise dataset.problems.too_many(failed[index])
                    text = str(failed[index]).encode(errors="replace")[:_PROBLEM_BYTES]
                    read[index] = {PROBLEM: np.frombuffer(text, np.uint8)}
                yield {**read[index], CHECKSUM: pack_format.record_checksum(read[index], fields)}

        restarts, with_flags = _RESTARTS, plan.header.format_version >= 3
        while True:
            try:
                write_shard(
                    shard.path, fields, records(), by_column=plan.by_column, with_flags=with_flags
                )
                return errors
            except OSError as error:
                # Another packer that starts cannot tell our partial file from what a kill left.
                if error.errno not in (errno.ENOENT, errno.ESTALE) or not restarts:
                    raise
                restarts -= 1


def _plan(dataset: SpeechDataset, folder: Path) -> _Plan:
    spec = dataset.pack_spec()
    read = partial(_record_to_store, dataset, spec.narrow)
    item_bytes = _mean_item_bytes(dataset, read)
    columns = pack_format.index_columns(dataset.rows, dataset.source.index)
    full_shards = math.ceil(item_bytes * len(dataset) / _SHARD_BYTES)
    count = min(max(full_shards, _FEWEST_SHARDS), len(dataset))
    header = Header(
        dataset.pack_name,
        dict(spec.settings),
        {name: digest or "" for name, digest in spec.sources.items()},
        [*spec.fields, *BOOKKEEPING],
        {name: pack_format.array_digest(column) for name, column in columns.items()},
        np.diff(np.arange(count + 1) * len(dataset) // count).tolist(),
        dataset.left_out,
    )
    # Listed first: another machine may write the header and then a shard at any moment.
    foreign = [path for path in folder.glob("*") if not path.name.startswith((".", "index-"))]
    if (folder / HEADER_NAME).exists():
        earlier = pack_format.read_header(folder)
        reason = why_stale(earlier, dataset.pack_name, spec)
        fields = [field for field in earlier.fields if field not in BOOKKEEPING]
        if reason or (fields, earlier.columns) != (list(spec.fields), header.columns):
            raise ConfigError(
                f"holds another pack: {reason or 'it was made with other limits or fields'}",
                path=folder,
                fix="Delete it, or name a new folder.",
            )
        header = earlier  # in its own format
    elif foreign:
        raise ConfigError("holds other files", path=folder, fix="Name a new folder with --out.")
    return _Plan(dataset, folder, header, columns, item_bytes, read, spec.by_column)


def _record_to_store(dataset: SpeechDataset, narrow: Mapping[str, type], index: int) -> Record:
    record = {
        field: narrowest(values, narrow[field]) if field in narrow else values
        for field, values in dataset.record(index).items()
    }
    return {**record, SOURCES: describe_sources(dataset.source_files(dataset.rows[index]))}


def _mean_item_bytes(dataset: SpeechDataset, read: Callable[[int], Record]) -> float:
    """From items of all lengths."""
    count = min(_SAMPLED_ITEMS, len(dataset))
    ranks = (2 * np.arange(count) + 1) * len(dataset) // (2 * count)
    sample = np.argsort(dataset.sort_keys(), kind="stable")[ranks].tolist()

    def measure(index: int) -> int:
        return sum(values.nbytes for values in read(index).values())

    sizes, errors = dataset.problems.attempt(measure, sample)
    if not sizes:
        raise DataError(f"none of {count} sampled items can be read. One: {errors.popitem()[1]}")
    return sum(sizes.values()) / len(sizes)


def _shards(number: int, plan: _Plan) -> Iterator[_Shard]:
    first = 0
    for name, count in zip(plan.header.shard_names(), plan.header.shard_items):
        yield _Shard(number, plan.folder / name, range(first, first + count))
        first += count


def _is_done(plan: _Plan, shard: _Shard) -> bool:
    """The shard is whole, its files are the same, and the items that were bad in it still are."""
    dataset, bad = plan.dataset, []
    try:
        for index, record in _stored_records(plan, shard):
            if PROBLEM in record:
                bad.append(index)
            elif changed_sources(record, dataset.source_files(dataset.rows[index])):
                return False
    except DataError:
        return False
    repaired, errors = dataset.problems.attempt(plan.read, bad, known_bad=bad)
    dataset.problems.count({dataset.skip_key(n): str(error) for n, error in errors.items()})
    return not repaired


def _stored_records(plan: _Plan, shard: _Shard) -> Iterator[tuple[int, dict[str, StoredArray]]]:
    stored = Shard(shard.path, len(shard.items), plan.header.fields)
    for position, index in enumerate(shard.items):
        yield index, stored.record(position)


def _remove_partial_files(wanted: Sequence[_Shard]) -> None:
    """Those that a kill left of the shards that we are about to write."""
    names = {shard.path for shard in wanted}
    for folder in {path.parent for path in names}:
        for leftover in folder.glob(".partial-*.npy"):
            if folder / "-".join(leftover.name.split("-")[-2:]) in names:
                leftover.unlink(missing_ok=True)


def _require_room(out: Path, needed: float) -> None:
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed * _MARGIN > free:
        raise DataError(
            f"the pack needs about {_readable(needed * _MARGIN)}, and {_readable(free)} are free",
            path=out,
            fix="Make room, or name a folder on another disk.",
        )


def _readable(size: float) -> str:
    return tqdm.format_sizeof(size, "B")
