"""The base dataset: order, sizes, batches and draws."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from fairseq.data import FairseqDataset, data_utils

from ..errors import DataError, PathLike
from .config import SpeechTaskConfig
from .draws import keyed_generator

logger = logging.getLogger(__name__)

Item = dict[str, Any]
Batch = dict[str, Any]
Dataset = TypeVar("Dataset", bound="SpeechDataset")


class SpeechDataset(FairseqDataset):
    """A subclass sets `sizes` and writes `utt_id`, `load_item` and `collate`.

    It keeps its index in NumPy arrays, holds no open file, and takes every random choice from
    `draw`. Then a batch depends on neither worker count, rank, read order nor a restart.

    Every item has `id`. Every batch has `id` (int64 [B]), `utt_id` (B strings) and `net_input`.
    """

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
        reasons = []
        for reason, marked in drop.items():
            if dropped := int(np.count_nonzero(marked & kept)):
                reasons.append(f"{dropped} {reason}")
            kept &= ~marked
        summary = f"kept {np.count_nonzero(kept)} of {count} items"
        if reasons:
            summary += f"; dropped {', '.join(reasons)}"
        if not kept.any():
            raise DataError(summary, path=source, fix=fix if count else "Add at least one item.")
        logger.log(logging.WARNING if reasons else logging.INFO, "%s: %s", source, summary)
        return np.flatnonzero(kept)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        return {"id": index, **self.load_item(index)}

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """What a DataLoader calls. Another collater, or a subclass's own items, get `self[i]`."""
        if not (self._feeds_own_collater and _shortcut_is_current(type(self))):
            return [self[index] for index in indices]
        return [{"id": int(index), **self.load_for_collate(int(index))} for index in indices]

    def collater(self, samples: Sequence[Item]) -> Batch:
        # fairseq pads short shards with empty batches.
        if not samples:
            return {}
        ids = [sample["id"] for sample in samples]
        return {
            "id": torch.tensor(ids, dtype=torch.int64),
            "utt_id": [self.utt_id(index) for index in ids],
            **self.collate(samples),
        }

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
