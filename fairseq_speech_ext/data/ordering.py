"""Which items share a batch: what fairseq's sampler asks of a dataset."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from fairseq.data import FairseqDataset, data_utils

from ..problems import DataError
from .draws import keyed_generator
from .epoch import SharedEpoch

logger = logging.getLogger(__name__)

_READS_OF_AN_EPOCH = 1.25  # for each item; fairseq and others read a few batches twice

Dataset = TypeVar("Dataset", bound="SizedDataset")


class SizedDataset(FairseqDataset):
    """Order, batches and random draws from `sizes`, the seed and the epoch. It reads no item."""

    sizes: np.ndarray
    """int64 [N]: what each item costs in a batch, after cropping, in the unit of `max_tokens`."""

    batch_budget: int | None = None
    """A limit on the sum of a batch's sizes. With it, neither of fairseq's limits is needed."""

    repetition: tuple[int, ...] | None = None
    """In a mixture: what sets this corpus's draws, and a repeated item's, apart from the others."""

    repeats_without_epoch = True
    """Whether a training set that is read again at the same epoch deserves a warning."""

    def __init__(self, split: str, *, training: bool, seed: int, shuffle: bool) -> None:
        self.split, self.training, self.seed, self.shuffle = split, training, seed, shuffle
        self._epoch = SharedEpoch(1)

    def utt_id(self, index: int) -> str:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def epoch(self) -> int:
        return self._epoch.get()

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch.set(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Workers that are running see it too. Call it between epochs."""
        self.epoch = epoch

    def __copy__(self: Dataset) -> Dataset:
        """It shares the index, and has an epoch of its own."""
        other = object.__new__(type(self))
        other.__dict__ = {**vars(self), "_epoch": SharedEpoch(self.epoch)}
        return other

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        return False  # it would keep the first epoch's batches

    def draw_key(self, index: int) -> tuple[int, ...]:
        """What an item's random choices depend on. Outside training, all epochs share it."""
        return self.seed, self.epoch if self.training else 0, index, *(self.repetition or ())

    def draw(self, index: int, purpose: str) -> np.random.Generator:
        """The generator for one choice about one item."""
        return keyed_generator(*self.draw_key(index), purpose)

    def sort_keys(self) -> np.ndarray:
        """The lengths that order the items."""
        return self.sizes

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
        if self.batch_budget is not None:
            limits = self.batch_budget, max_tokens, max_sentences, required_batch_size_multiple
            return _batches_within_budget(indices, self.sizes[indices].tolist(), *limits)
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

    def _count_reads(self, count: int) -> None:
        is_watched = self.training and self.repeats_without_epoch and self.repetition is None
        if is_watched and self._epoch.is_overread(count, _READS_OF_AN_EPOCH * len(self) + count):
            logger.warning(
                "the training set %r is read again at epoch %d, so its random crops, masks and "
                "noise repeat. Call set_epoch(epoch) on the dataset or loader before each pass.",
                *(self.split, self.epoch),
            )

    def _describe(self, indices: Sequence[int]) -> str:
        examples = ", ".join(f"{self.utt_id(index)!r}: {self.size(index)}" for index in indices[:3])
        return f"{len(indices)} items of split {self.split!r} (such as {examples})"


def _batches_within_budget(
    indices: np.ndarray,
    sizes: list[int],
    budget: int,
    max_tokens: int | None,
    max_sentences: int | None,
    multiple: int,
) -> list[np.ndarray]:
    batches, start = [], 0
    while start < len(sizes):
        count, total, longest = 1, sizes[start], sizes[start]
        while start + count < len(sizes) and count != max_sentences:
            total, longest = total + sizes[start + count], max(longest, sizes[start + count])
            if total > budget or (max_tokens and (count + 1) * longest > max_tokens):
                count = count - count % multiple or count
                break
            count += 1
        batches.append(indices[start : start + count])
        start += count
    return batches
