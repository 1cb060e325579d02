"""The base dataset: one path from a row to an item, and from items to a batch."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from fairseq.data import FairseqDataset
from torch.utils.data import get_worker_info

from ..formats.arrays.fields import Record
from ..problems import ConfigError, DataError, PathLike, Problems, leaving_a_worker
from .batching import cut_into_batches
from .collation import FetchedItem, Item, integers, lazy_values
from .draws import keyed_generator
from .epoch import SharedEpoch
from .pack_source import PackSource
from .packs import PackSpec, find_pack, open_pack
from .shared_memory import WorkerBatch
from .sources import FileSource, OpenRecord, Source
from .stand_in import find_stand_in
from .transforms import Transform, apply_transform, find_transform

logger = logging.getLogger(__name__)

_READS_OF_AN_EPOCH = 1.25  # for each item; fairseq and others read a few batches twice

Batch = dict[str, Any]
Dataset = TypeVar("Dataset", bound="SpeechDataset")


class DataSettings(Protocol):
    """The keys of a task's config that every dataset reads."""

    seed: int
    shuffle: bool
    on_error: str
    max_skipped: int
    pack_dir: str | None


class SpeechDataset(FairseqDataset):
    """A subclass sets `sizes` and writes `utt_id`, `load_item` and `collate`.

    It keeps its index in NumPy arrays, holds no open file, and takes every random choice from
    `draw`. Then a batch depends on neither worker count, rank, read order nor a restart. To take
    `pack_dir`, it also writes `pack_spec` and `read_record`. It then takes whole arrays from
    `record`, or windows of them from the `Field`s of `source.open(row)`.

    A row is what the split lists, and an item is a row that passed the filters: `rows[index]`.

    Every item has `id`, `utt_id` and `draw_key`, and all that `collate` needs. So any dataset of
    the same task and settings can collate it. Every batch has `id` (int64 [B]), `utt_id` (B
    strings) and `net_input`. With `on_error=skip`, a bad item has `skipped`, its error's text, in
    place of its arrays. Its batch goes without it, and has these texts in the dict `skipped`.
    If that leaves nothing, the batch holds a good item from elsewhere, and `stand_in` is true.
    """

    sizes: np.ndarray
    """int64 [N]: what each item costs in a batch, after cropping, in the unit of `max_tokens`."""

    pack_name = ""
    """Tells this dataset's packs from others. It never changes, even if the class is renamed."""

    batch_budget: int | None = None
    """A limit on the sum of a batch's sizes. With it, neither of fairseq's limits is needed."""

    repeats_without_epoch = True
    """Whether a training set that is read again at the same epoch deserves a warning."""

    can_reuse_epoch_itr_across_epochs = False  # fairseq would keep the first epoch's batches

    def __init__(
        self, config: DataSettings, split: str, *, training: bool, problems: Problems | None = None
    ) -> None:
        self.split, self.training = split, training
        self.seed, self.shuffle = config.seed, config.shuffle
        self.problems = problems or Problems(config.on_error, config.max_skipped)
        self.left_out: list[str] = []  # the errors of the rows that could not be indexed
        self.dropped: dict[str, int] = {}  # how many rows each filter has removed
        self.size_limit: int | None = None  # longer items are in no batch
        # In a mixture, this sets a corpus's draws, and a repeated item's, apart from the others.
        self.repetition: tuple[int, ...] | None = None
        self._epoch, self._pack_dir = SharedEpoch(1), config.pack_dir
        self._data_folder: str = getattr(config, "data", ".")
        self._item_transform: Transform | None = None
        if training and (transform := getattr(config, "item_transform", None)) is not None:
            self.use_transform(transform)

    # What a subclass writes.

    def utt_id(self, index: int) -> str:
        raise NotImplementedError

    def load_item(self, index: int) -> dict[str, Any]:
        """Return the item's own values. In an `Item`, some may be `LazyArray`s."""
        raise NotImplementedError

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        """Make a batch, without `id` and `utt_id`, from one or more items and nothing else."""
        raise NotImplementedError

    def pack_spec(self) -> PackSpec:
        raise ConfigError(f"{type(self).__name__} cannot be packed")

    def read_record(self, row: int) -> Mapping[str, Any] | OpenRecord:
        """Read and check, from the user's files, all of a row that no draw affects.

        To decode only the windows that are wanted, make it a context manager of `FileField`s.
        """
        raise NotImplementedError

    def source_files(self, row: int) -> Mapping[str, str]:
        """Return the files that `read_record` reads, by role. A pack notices when they change."""
        return {}

    def scan_files(self) -> dict[str, np.ndarray]:
        """Return columns, by row, from the media's headers. They become `source.index`."""
        return {}

    def sort_keys(self) -> np.ndarray:
        """Return the lengths that order the items."""
        return self.sizes

    def item_seconds(self, most: int) -> np.ndarray | None:
        """Return the items' durations; if they must be measured, those of a sample of `most`."""
        return None

    def shared_properties(self) -> dict[str, Any]:
        """Return, by name, what must be equal in all corpora of a mixture, such as a width."""
        return {}

    # What a subclass calls.

    @cached_property
    def source(self) -> Source:
        """The source of the records: the user's files or a pack. It is opened at first use."""
        hooks = self.read_record, self.source_files, self._data_folder
        if self._pack_dir is not None and self.pack_name:
            if folder := find_pack(
                self._pack_dir, self.split, self.problems, training=self.training
            ):
                pack = open_pack(folder, self.pack_name, self.pack_spec(), self.problems)
                return PackSource(pack, FileSource(*hooks))
        elif self._pack_dir is not None and self.training:
            raise ConfigError(f"{type(self).__name__} reads no packs", fix="Leave pack_dir out.")
        return FileSource(*hooks, self.scan_files())

    def record(self, index: int) -> Record:
        """Return the item's whole record, from either source. Do not write to its arrays."""
        return self.source.read(self.rows[index])

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each item, in rising order."""
        return np.arange(len(self))

    def keep_rows(
        self, listing: PathLike, count: int, drop: Mapping[str, np.ndarray], fix: str
    ) -> np.ndarray:
        """Set `rows` to those that no mask in `drop` marks, and log the count for each reason."""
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

    def draw(self, index: int, purpose: str) -> np.random.Generator:
        """Return the generator for one random choice about one item."""
        return keyed_generator(*self.draw_key(index), purpose)

    def draw_key(self, index: int) -> tuple[int, ...]:
        """Return what an item's random choices depend on. Outside training, all epochs share it."""
        return self.seed, self.epoch if self.training else 0, index, *(self.repetition or ())

    # What loaders call.

    def use_transform(self, transform: Transform) -> None:
        """Pass each item through a user's function. A training set does so for `item_transform`."""
        find_transform(transform)  # a wrong name fails now, and not in a worker
        self._item_transform, self.repeats_without_epoch = transform, True

    @property
    def epoch(self) -> int:
        return self._epoch.get()

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch.set(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Move to another epoch, between two passes. Workers that are running see it too."""
        self.epoch = epoch

    def at_epoch(self: Dataset, epoch: int) -> Dataset:
        """Return a view for one iterator, whose consumer counts the batches' `skipped`."""
        view = copy.copy(self)
        view.set_epoch(epoch)
        view.problems = self.problems.uncounted()
        return view

    def __copy__(self: Dataset) -> Dataset:
        """A copy shares the index, and has an epoch of its own."""
        other = object.__new__(type(self))
        other.__dict__ = {**vars(self), "_epoch": SharedEpoch(self.epoch)}
        return other

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return dict(_load_items(self, [range(len(self))[index]], lazily=False)[0].data)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Load a batch's items. Lazy arrays stay lazy, for `collater` to write."""
        if type(self).__getitem__ is not SpeechDataset.__getitem__:
            items = [self[index] for index in indices]
            return [FetchedItem(item) if isinstance(item, dict) else item for item in items]
        return _load_items(self, list(map(int, indices)), lazily=True)

    def collater(self, samples: Sequence[dict[str, Any]]) -> Batch:
        if not samples:  # fairseq pads short shards with empty batches
            return {}
        if "id" not in samples[0]:
            fix = (
                "Keep an item's keys. For Hugging Face's Trainer, set remove_unused_columns=False."
            )
            raise ConfigError("an item has lost its 'id' on the way to the collater", fix=fix)
        samples = [each.data if isinstance(each, FetchedItem) else each for each in samples]
        skipped = {bad["skip_key"]: bad["skipped"] for bad in samples if "skipped" in bad}
        items = [sample for sample in samples if "skipped" not in sample]
        with leaving_a_worker():
            if is_all_bad := not items:
                items = [find_stand_in(self, samples[0], skipped)]
            batch = {
                "id": integers(lazy_values(items, "id")),
                "utt_id": lazy_values(items, "utt_id"),
                **self.collate(items),
            }
            if skipped:
                batch.update(skipped=skipped, stand_in=is_all_bad)
                self.problems.count(skipped)
        return batch if get_worker_info() is None else WorkerBatch(batch)

    @property
    def parts(self) -> Sequence[SpeechDataset]:
        """The corpora that this dataset consists of."""
        return [self]

    def skip_key(self, index: int) -> str:
        """Return a name that tells a bad item from all others, in any worker and on any rank."""
        return f"{self.split} {index} {self.utt_id(index)}"

    # What fairseq's sampler calls. None of it reads an item.

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    def num_tokens(self, index: int) -> int:
        return self.size(index)

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]

    def ordered_indices(self) -> np.ndarray:
        """Put the longest first. Ties are drawn in each epoch, or without `shuffle` reversed."""
        count = len(self)
        ties = self.draw(-1, "order").permutation(count) if self.shuffle else np.arange(count)
        keys = self.sort_keys()
        if np.array_equal(narrow := keys.astype(np.uint16), keys):
            keys = narrow  # NumPy sorts 16 bits by radix, many times as fast
        return ties[np.argsort(keys[ties], kind="stable")][::-1].astype(np.int64)

    def filter_indices_by_size(
        self, indices: np.ndarray, max_sizes: Any
    ) -> tuple[np.ndarray, list[int]]:
        # An encoder-decoder model gives (source limit, target limit).
        self.size_limit = max_sizes[0] if isinstance(max_sizes, (tuple, list)) else max_sizes
        if self.size_limit is None:
            return indices, []
        fits = self.sizes[indices] <= self.size_limit
        return indices[fits], indices[~fits].tolist()

    batch_by_size = cut_into_batches


def count_reads(dataset: SpeechDataset, count: int) -> None:
    """Warn once if a training set has been read again without a new epoch."""
    is_watched = dataset.training and dataset.repeats_without_epoch and dataset.repetition is None
    if is_watched and dataset._epoch.is_overread(count, _READS_OF_AN_EPOCH * len(dataset) + count):
        logger.warning(
            "the training set %r is read again at epoch %d, so its random crops, masks and "
            "noise repeat. Call set_epoch(epoch) on the dataset or loader before each pass.",
            *(dataset.split, dataset.epoch),
        )


def _load_items(dataset: SpeechDataset, indices: list[int], *, lazily: bool) -> list[FetchedItem]:
    """Load and transform items, and put a note in the place of each one that is skipped."""

    def identified(index: int, values: dict[str, Any]) -> Item:
        item = Item(id=index, draw_key=dataset.draw_key(index))
        item.update(dict.items(values))  # as they are, lazy or not
        if "utt_id" not in item:
            item["utt_id"] = dataset.utt_id(index)
        return item

    def load(index: int) -> Item:
        item = identified(index, dataset.load_item(index))
        if dataset._item_transform is not None:
            item = apply_transform(dataset._item_transform, item, dataset.draw(index, "transform"))
        return item if lazily else Item(item)  # a copy looks at every value

    count_reads(dataset, len(indices))
    skipped = dataset.problems.skipped
    known_bad = [index for index in indices if skipped and dataset.skip_key(index) in skipped]
    with leaving_a_worker():
        dataset.source.expect(dataset.rows[indices])
        items, errors = dataset.problems.attempt(load, indices, known_bad)
    for index, error in errors.items():
        note = {"skipped": str(error), "skip_key": dataset.skip_key(index)}
        items[index] = identified(index, note)
    return [FetchedItem(dict.items(items[index])) for index in indices]  # an index may come twice
