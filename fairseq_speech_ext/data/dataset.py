"""The base dataset: order, sizes, batches and draws."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from fairseq.data import FairseqDataset, data_utils
from torch.utils.data import get_worker_info

from ..formats.arrays.pack import Pack
from ..formats.arrays.pack_shard import Record
from ..problems import ConfigError, DataError, PathLike
from ..training.config import SpeechTaskConfig
from .bad_items import BadItems
from .draws import keyed_generator
from .packs import PackSpec, open_pack
from .shared_memory import Parcel

logger = logging.getLogger(__name__)

Item = dict[str, Any]
Batch = dict[str, Any]
Dataset = TypeVar("Dataset", bound="SpeechDataset")


class SpeechDataset(FairseqDataset):
    """A subclass sets `sizes` and writes `utt_id`, `load_item` and `collate`.

    It keeps its index in NumPy arrays, holds no open file, and takes every random choice from
    `draw`. Then a batch depends on neither worker count, rank, read order nor a restart.

    Every item has `id`. Every batch has `id` (int64 [B]), `utt_id` (B strings) and `net_input`.
    With `on_error=skip`, a bad item is only `id` and `skipped`, its error's text. Its batch goes
    without it, and has these texts in the dict `skipped`.

    To take `pack_dir`, it also writes `pack_spec` and `pack_item`, calls `open_pack` as it is
    built, and takes an item's arrays from `record`.
    """

    pack_name = ""
    """Tells this dataset's packs from others. It never changes, even if the class is renamed."""

    sizes: np.ndarray
    """int64 [N]: what each item costs in a batch, after cropping, in the unit of `max_tokens`."""

    limits_batches = False
    """Whether `batch_by_size` has a limit of its own, and so needs neither of fairseq's."""

    def __init__(self, config: SpeechTaskConfig, split: str, *, training: bool) -> None:
        self.split = split
        self.training = training
        self.seed = config.seed
        self.shuffle = config.shuffle
        self.epoch = 1
        self.bad_items = BadItems(config.on_error, config.max_skipped)
        self.left_out: list[str] = []  # the errors of the rows that could not be indexed
        self.dropped: dict[str, int] = {}
        self.pack: Pack | None = None
        self.index: dict[str, np.ndarray] = {}  # what was learnt from media headers, by row
        self._pack_dir = config.pack_dir
        self._kept_rows: np.ndarray | None = None
        self._feeds_own_collater = False

    def utt_id(self, index: int) -> str:
        raise NotImplementedError

    def load_item(self, index: int) -> Item:
        """The item, without `id`."""
        raise NotImplementedError

    def load_for_collate(self, index: int) -> Item:
        """The item in any cheaper form that `collate` takes too, for our own iterators."""
        return self.load_item(index)

    def collate(self, items: Sequence[Item]) -> Batch:
        """The batch of at least one item, without `id` and `utt_id`."""
        raise NotImplementedError

    def pack_spec(self) -> PackSpec:
        raise ConfigError(f"{type(self).__name__} cannot be packed")

    def pack_item(self, index: int) -> Record:
        """All that no draw affects, read whole from the user's files and checked."""
        raise NotImplementedError

    def open_pack(self) -> None:
        """Set `pack` and `index` from `pack_dir`, if that is given."""
        self.pack = None if self._pack_dir is None else open_pack(self, self._pack_dir)
        self.index = {} if self.pack is None else self.pack.index

    def record(self, index: int) -> Record:
        """`pack_item`, from the pack if there is one. Do not write to its arrays."""
        return self.pack_item(index) if self.pack is None else self.pack[self.rows[index]]

    @property
    def rows(self) -> np.ndarray:
        """The manifest row of each item."""
        if self._kept_rows is None:
            self._kept_rows = np.arange(len(self))
        return self._kept_rows

    def item_key(self, index: int) -> str:
        return f"{self.split} {index}"

    def seconds(self, batch: Batch) -> float | None:
        """How much speech a batch holds, padding aside."""
        return None

    def padding(self, batch: Batch) -> tuple[int, int]:
        """A batch's real frames, and its frames with padding."""
        sizes = self.sizes[batch["id"].numpy()]
        return int(sizes.sum()), len(sizes) * int(sizes.max())

    def sort_keys(self) -> np.ndarray:
        """The lengths that order the items."""
        return self.sizes

    def draw(self, index: int, purpose: str) -> np.random.Generator:
        """The generator for one choice about one item. Outside training, epochs share it."""
        return keyed_generator(self.seed, self.epoch if self.training else 0, index, purpose)

    def keep_rows(
        self, source: PathLike, count: int, drop: Mapping[str, np.ndarray], fix: str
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
            raise DataError(summary, path=source, fix=fix if count else "Add at least one item.")
        logger.log(logging.WARNING if reasons else logging.INFO, "%s: %s", source, summary)
        self._kept_rows = np.flatnonzero(kept)
        return self._kept_rows

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Item:
        return self._load(self.load_item, [range(len(self))[index]])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """What a DataLoader calls. Another collater, or a subclass's own items, get `self[i]`."""
        if not (self._feeds_own_collater and _shortcut_is_current(type(self))):
            return [self[index] for index in indices]
        return self._load(self.load_for_collate, list(map(int, indices)))

    def collater(self, samples: Sequence[Item]) -> Batch:
        # fairseq pads short shards with empty batches.
        if not samples:
            return {}
        skipped = {self.item_key(s["id"]): s["skipped"] for s in samples if "skipped" in s}
        good = [sample for sample in samples if "skipped" not in sample]
        good = good or [self._stand_in(samples[0]["id"], skipped)]
        ids = [sample["id"] for sample in good]
        batch = {
            "id": torch.tensor(ids, dtype=torch.int64),
            "utt_id": [self.utt_id(index) for index in ids],
            **self.collate(good),
        }
        if skipped:
            batch["skipped"] = skipped
            if not self._feeds_own_collater:  # our iterators count them in the main process
                self.bad_items.add(skipped)
        return batch if get_worker_info() is None else Parcel(batch)

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        # A reused iterator keeps its workers, which would stay at epoch 1.
        return False

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def at_epoch(self: Dataset, epoch: int) -> Dataset:
        """A view for one iterator that uses `collater`. It has an epoch of its own."""
        view = copy.copy(self)
        view.set_epoch(epoch)
        view._feeds_own_collater = True
        return view

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    def num_tokens(self, index: int) -> int:
        return self.size(index)

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]

    def ordered_indices(self) -> np.ndarray:
        """Longest first. Ties are drawn anew in each epoch, or without `shuffle` run backwards."""
        count = len(self)
        ties = self.draw(-1, "order").permutation(count) if self.shuffle else np.arange(count)
        return ties[np.argsort(self.sort_keys()[ties], kind="stable")][::-1].astype(np.int64)

    def filter_indices_by_size(
        self, indices: np.ndarray, max_sizes: Any
    ) -> tuple[np.ndarray, list[int]]:
        # An encoder-decoder model gives (source limit, target limit).
        limit = max_sizes[0] if isinstance(max_sizes, (tuple, list)) else max_sizes
        if limit is None:
            return indices, []
        fits = self.sizes[indices] <= limit
        return indices[fits], indices[~fits].tolist()

    def without_oversized(self, indices: np.ndarray, max_sizes: Any) -> np.ndarray:
        """Filter by size, naming what is left out."""
        kept, skipped = self.filter_indices_by_size(indices, max_sizes)
        if skipped:
            problem = f"{self._describe(skipped)} longer than the limit of {max_sizes}"
            if not len(kept):
                raise DataError(f"all {problem}", fix="Raise max_tokens.")
            logger.warning("skipping %s; raise max_tokens to keep them", problem)
        return kept

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        """fairseq's batches, but an item above `max_tokens` gets a batch of its own."""
        indices = np.asarray(indices, np.int64)
        costs = self.num_tokens_vec(indices).astype(np.int64)
        if max_tokens is not None and (costs > max_tokens).any():
            oversized = self._describe(indices[costs > max_tokens].tolist())
            logger.warning("%s longer than max_tokens=%d go one to a batch", oversized, max_tokens)
            costs = np.minimum(costs, max_tokens)
        return data_utils.batch_by_size(
            indices,
            num_tokens_fn=self.num_tokens,
            num_tokens_vec=costs,
            max_tokens=max_tokens,
            max_sentences=max_sentences,
            required_batch_size_multiple=required_batch_size_multiple,
        )

    def _load(self, load: Callable[[int], Item], indices: list[int]) -> list[Item]:
        problems = self.bad_items.problems
        known = [index for index in indices if problems and self.item_key(index) in problems]
        items, errors = self.bad_items.attempt(load, indices, hurried=known)
        return [
            {"id": index, "skipped": errors[index]}
            if index in errors
            else {"id": index, **items[index]}
            for index in indices
        ]

    def _stand_in(self, bad: int, skipped: dict[str, str]) -> Item:
        """The next good item, for a batch that has none: an empty one still costs an update."""
        others = np.roll(np.arange(len(self)), -bad)[1:]
        fits = self.sizes[others] <= self.sizes[bad]
        larger = others[~fits]
        for index in np.r_[others[fits], larger[np.argsort(self.sizes[larger], kind="stable")]]:
            if "skipped" not in (item := self[index]):
                return item
            skipped[self.item_key(index)] = item["skipped"]
            if len(skipped) > self.bad_items.limit:
                raise self.bad_items.too_many(item["skipped"])
        raise DataError(f"every item of {self.split!r} is bad. One: {skipped[self.item_key(bad)]}")

    def _describe(self, indices: Sequence[int]) -> str:
        examples = ", ".join(f"{self.utt_id(index)!r}: {self.size(index)}" for index in indices[:3])
        return f"{len(indices)} items of split {self.split!r} (such as {examples})"


def _shortcut_is_current(dataset_class: type) -> bool:
    """Whether no subclass has changed items or batches since `load_for_collate` was written."""
    for cls in dataset_class.__mro__:
        if "load_for_collate" in vars(cls):
            return True
        if vars(cls).keys() & {"__getitem__", "load_item", "collate", "collater"}:
            break
    return False
