"""The base dataset: one path from a row to an item, and from items to a batch."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from torch.utils.data import get_worker_info

from ..formats.arrays.pack import Pack
from ..formats.arrays.pack_shard import Record
from ..problems import ConfigError, DataError, PathLike, Problems, leaving_a_worker
from .collation import integers
from .items import Item, lazy_values
from .ordering import SizedDataset
from .packs import PackSpec, find_pack, open_pack
from .shared_memory import WorkerBatch
from .sources import FileSource, OpenRecord, PackSource, Source
from .transforms import Transform, apply_transform, find_transform

Batch = dict[str, Any]
Dataset = TypeVar("Dataset", bound="SpeechDataset")


class DataSettings(Protocol):
    """The keys of a task's config that every dataset reads."""

    seed: int
    shuffle: bool
    on_error: str
    max_skipped: int
    pack_dir: str | None


class SpeechDataset(SizedDataset):
    """A subclass sets `sizes` and writes `utt_id`, `load_item` and `collate`.

    It keeps its index in NumPy arrays, holds no open file, and takes every random choice from
    `draw`. Then a batch depends on neither worker count, rank, read order nor a restart. To take
    `pack_dir`, it also writes `pack_spec` and `read_record`, and takes its arrays from `record`.

    A row is what the split lists, and an item is a row that passed the filters: `rows[index]`.

    Every item has `id`, `utt_id` and `draw_key`, and all that `collate` needs. So any dataset of
    the same task and settings can collate it. Every batch has `id` (int64 [B]), `utt_id` (B
    strings) and `net_input`. With `on_error=skip`, a bad item has `skipped`, its error's text, in
    place of its arrays. Its batch goes without it, and has these texts in the dict `skipped`.
    If that leaves nothing, the batch holds a good item from elsewhere, and `stand_in` is true.
    """

    pack_name = ""
    """Tells this dataset's packs from others. It never changes, even if the class is renamed."""

    _item_transform: Transform | None = None
    """The user's change to each item, in training only."""

    def __init__(
        self, config: DataSettings, split: str, *, training: bool, problems: Problems | None = None
    ) -> None:
        super().__init__(split, training=training, seed=config.seed, shuffle=config.shuffle)
        self.problems = problems or Problems(config.on_error, config.max_skipped)
        self.left_out: list[str] = []  # the errors of the rows that could not be indexed
        self.dropped: dict[str, int] = {}
        self._pack_dir = config.pack_dir
        if training and (transform := getattr(config, "item_transform", None)) is not None:
            find_transform(transform)  # a wrong name fails now, and not in a worker
            self._item_transform, self.repeats_without_epoch = transform, True

    # What a subclass writes.

    def load_item(self, index: int) -> dict[str, Any]:
        """The item's own values. In an `Item`, some may be `LazyArray`s."""
        raise NotImplementedError

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        """The batch of at least one item, without `id` and `utt_id`, from the items alone."""
        raise NotImplementedError

    def pack_spec(self) -> PackSpec:
        raise ConfigError(f"{type(self).__name__} cannot be packed")

    def read_record(self, row: int) -> Mapping[str, Any] | OpenRecord:
        """All that no draw affects, from the user's files, and checked.

        To let `open_record` read windows, make it a context manager that yields `LazyArray`s.
        """
        raise NotImplementedError

    def source_files(self, row: int) -> Mapping[str, str]:
        """The files that `read_record` reads, by role. A pack notices when they change."""
        return {}

    def scan_files(self) -> dict[str, np.ndarray]:
        """Columns by row that come from the media's headers. A pack keeps them."""
        return {}

    def item_seconds(self, most: int) -> np.ndarray | None:
        """The items' durations. Where they must be measured, those of an even sample of `most`."""
        return None

    def shared_traits(self) -> dict[str, Any]:
        """What must be equal in all corpora of a mixture, such as a width, by name."""
        return {}

    def seconds(self, batch: Batch) -> float | None:
        """How much speech a batch holds, padding aside."""
        return None

    def padding(self, batch: Batch) -> tuple[int, int]:
        """A batch's real frames, and its frames with padding."""
        sizes = self.sizes[batch["id"].numpy()]
        return int(sizes.sum()), len(sizes) * int(sizes.max())

    # What a subclass calls.

    @cached_property
    def source(self) -> Source:
        """Opened at first use."""
        if self._pack_dir is not None and self.pack_name:
            if folder := find_pack(
                self._pack_dir, self.split, self.problems, training=self.training
            ):
                pack = open_pack(folder, self.pack_name, self.pack_spec(), self.problems)
                return PackSource(pack, FileSource(self.read_record, self.source_files))
        elif self._pack_dir is not None and self.training:
            raise ConfigError(f"{type(self).__name__} reads no packs", fix="Leave pack_dir out.")
        return FileSource(self.read_record, self.source_files, self.scan_files())

    @property
    def pack(self) -> Pack | None:
        """For those who report where the data comes from."""
        return self.source.pack if isinstance(self.source, PackSource) else None

    def record(self, index: int) -> Record:
        """The item's whole record, from either source. Do not write to its arrays."""
        return self.source.read(self.rows[index])

    def open_record(self, index: int) -> OpenRecord:
        """The same for reading windows, with `read_steps` or `write_steps`."""
        return self.source.open(self.rows[index])

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each item, rising."""
        return np.arange(len(self))

    def keep_rows(
        self, listing: PathLike, count: int, drop: Mapping[str, np.ndarray], fix: str
    ) -> np.ndarray:
        """Positions of the rows that no mask in `drop` marks; logs the count for each reason."""
        kept = np.ones(count, bool)
        for reason, marked in drop.items():
            if dropped := int(np.count_nonzero(marked & kept)):
                self.dropped[reason] = dropped
            kept &= ~marked
        reasons = [f"{dropped} {reason}" for reason, dropped in self.dropped.items()]
        summary = f"kept {np.count_nonzero(kept)} of {count} items"
        if reasons:
            summary += f"; dropped {', '.join(reasons)}"
        if not kept.any():
            raise DataError(summary, path=listing, fix=fix if count else "Add at least one item.")
        self.problems.note(f"{listing}: {summary}", logging.WARNING if reasons else logging.INFO)
        self.rows = np.flatnonzero(kept)
        return self.rows

    # What loaders call.

    def __getitem__(self, index: int) -> dict[str, Any]:
        self._count_reads(1)
        with leaving_a_worker():
            finished = self._load(lambda n: dict(self._transformed(n)), [range(len(self))[index]])
        return dict(finished[0])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a `DataLoader` calls. Lazy arrays stay lazy, for `collater` to write."""
        if type(self).__getitem__ is not SpeechDataset.__getitem__:
            return [self[index] for index in indices]
        self._count_reads(len(indices))
        with leaving_a_worker():
            return self._load(self._transformed, list(map(int, indices)))

    def collater(self, samples: Sequence[dict[str, Any]]) -> Batch:
        if not samples:  # fairseq pads short shards with empty batches
            return {}
        skipped = {bad["skip_key"]: bad["skipped"] for bad in samples if "skipped" in bad}
        items = [sample for sample in samples if "skipped" not in sample]
        with leaving_a_worker():
            if is_all_bad := not items:
                items = [self._stand_in(samples[0], skipped)]
            batch = {
                "id": integers(lazy_values(items, "id")),
                "utt_id": lazy_values(items, "utt_id"),
                **self.collate(items),
            }
            if skipped:
                batch.update(skipped=skipped, stand_in=is_all_bad)
                self.problems.count(skipped)
        return batch if get_worker_info() is None else WorkerBatch(batch)

    def at_epoch(self: Dataset, epoch: int) -> Dataset:
        """A view for one iterator, whose consumer counts the batches' `skipped`."""
        view = copy.copy(self)
        view.set_epoch(epoch)
        view.problems = self.problems.uncounted()
        return view

    @property
    def parts(self) -> Sequence[SpeechDataset]:
        """The corpora that it consists of."""
        return [self]

    def repeated(self: Dataset, repetition: tuple[int, ...], problems: Problems) -> Dataset:
        """A passing view for a mixture. Unlike a copy, it follows this dataset's epoch."""
        view = object.__new__(type(self))
        view.__dict__ = {**vars(self), "repetition": repetition, "problems": problems}
        return view

    def skip_key(self, index: int) -> str:
        """Tells a bad item from all others, in any worker and on any rank."""
        return f"{self.split} {index} {self.utt_id(index)}"

    def _transformed(self, index: int) -> dict[str, Any]:
        values = self.load_item(index)
        if self._item_transform is None:
            return values
        item = self._identified(index, values)
        return apply_transform(self._item_transform, item, self.draw(index, "transform"))

    def _load(self, load: Callable[[int], dict[str, Any]], indices: list[int]) -> list[Item]:
        skipped = self.problems.skipped
        known_bad = [index for index in indices if skipped and self.skip_key(index) in skipped]
        loaded, errors = self.problems.attempt(load, indices, known_bad)
        for index, error in errors.items():
            bad = {"skipped": str(error), "skip_key": self.skip_key(index)}
            loaded[index] = {**bad, "size": self.size(index)}
        return [self._identified(index, loaded[index]) for index in indices]

    def _identified(self, index: int, values: dict[str, Any]) -> Item:
        item = Item(id=index, draw_key=self.draw_key(index))
        item.update(dict.items(values))  # as they are, lazy or not
        if "utt_id" not in item:
            item["utt_id"] = self.utt_id(index)
        return item

    def _stand_in(self, bad: dict[str, Any], skipped: dict[str, str]) -> dict[str, Any]:
        """A good item for a batch that has none: an empty one still costs an update."""
        others = np.roll(np.arange(len(self)), -bad["id"] - 1)
        fits = self.sizes[others] <= bad["size"]
        larger = others[~fits]
        for index in np.r_[others[fits], larger[np.argsort(self.sizes[larger], kind="stable")]]:
            if self.skip_key(index) in skipped:
                continue
            if "skipped" not in (item := self[index]):
                return item
            skipped[item["skip_key"]] = item["skipped"]
            if len(skipped) > self.problems.limit:
                raise self.problems.too_many(item["skipped"])
        raise DataError(f"every item of {self.split!r} is bad. One: {bad['skipped']}")
