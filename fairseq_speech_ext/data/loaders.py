"""Batches outside fairseq's commands, through the same workers as inside them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from ..problems import ConfigError
from .batching import without_oversized
from .dataset import SpeechDataset, count_reads
from .workers import Pass, SplitLoader
from .wrappers import unwrap

_PINNED_AHEAD = 2  # batches


class EpochBatchSampler:
    """One rank's batches of the dataset's epoch, as lists of indices."""

    def __init__(
        self,
        dataset: SpeechDataset,
        max_tokens: int | None,
        batch_size: int | None,
        rank: int,
        world_size: int,
    ) -> None:
        self._dataset, self._limits = dataset, (max_tokens, batch_size)
        self.rank, self.world_size = rank, world_size
        self._batches = self._plan()
        self.has_changed_epoch = False

    @property
    def sampler(self) -> EpochBatchSampler:
        """Lightning calls `set_epoch` on `loader.batch_sampler.sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._dataset.set_epoch(epoch)
        self._batches, self.has_changed_epoch = self._plan(), True

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> list[int]:
        return self._batches[number]

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._batches)

    def _plan(self) -> list[list[int]]:
        dataset = self._dataset
        indices = dataset.ordered_indices()
        if dataset.training:
            indices = without_oversized(dataset, indices, self._limits[0])
        batches = [batch.tolist() for batch in dataset.batch_by_size(indices, *self._limits)]
        if dataset.training:
            np.random.RandomState(dataset.seed + dataset.epoch).shuffle(batches)  # as fairseq does
            _add_batches(batches, -len(batches) % self.world_size)
        return batches[self.rank :: self.world_size]


def _add_batches(batches: list[list[int]], count: int) -> None:
    """Halve the largest batches. Only where all are single items is one of them seen twice."""
    for number in range(count):
        largest = max(batches, key=len)
        half = len(largest) // 2
        batches.append(largest[-half:] if half else list(batches[number]))
        del largest[len(largest) - half :]


class SpeechLoader(DataLoader):
    """A `DataLoader` whose passes are independent: each has its own position and epoch."""

    dataset: SpeechDataset
    batch_sampler: Any
    workers: SplitLoader

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the draws of the next pass."""
        self.batch_sampler.set_epoch(epoch)

    def __iter__(self) -> Any:
        # As a generator it starts with the first batch: Lightning sets the epoch only after `iter`.
        dataset, sampler = self.dataset, self.batch_sampler
        view = dataset.at_epoch(dataset.epoch)
        collate = view.collater if self.collate_fn == dataset.collater else self.collate_fn
        seed = (view.seed + view.epoch) * sampler.world_size + sampler.rank  # as under fairseq
        plan = Pass(view, collate, view.epoch, list(sampler), seed)
        for number, batch in enumerate(self.workers.read(plan, sampler.has_changed_epoch)):
            count_reads(dataset, len(plan.batches[number]))
            dataset.problems.count(batch.get("skipped", {}))  # here those of all workers meet
            if dataset.training or not batch.get("stand_in"):
                yield batch


def build_dataloader(
    dataset: Any,
    *,
    max_tokens: int | None = None,
    batch_size: int | None = None,
    num_workers: int = 0,
    epoch: int = 1,
    rank: int = 0,
    world_size: int = 1,
    pin_memory: bool = False,
) -> SpeechLoader:
    """Return the batches that `fairseq-train` would see in that epoch, in the same order.

    A batch costs its item count times its longest item, and keeps within both limits. An item above
    `max_tokens` is skipped with a warning in training, and otherwise gets a batch of its own.
    `set_epoch` on the result moves it to another epoch. In training all ranks get equally many
    batches; otherwise they share the batches out as they are. `pin_memory` pins them for a GPU.
    """
    if (own := unwrap(dataset)) is None:
        raise ConfigError(
            f"cannot batch a {type(dataset).__name__}",
            fix="Give one of our datasets, bare or in ConcatDataset, Subset, SubsampleDataset, "
            "ResamplingDataset or MultiCorpusDataset. To change items, subclass the dataset.",
        )
    limits = [limit for limit in (max_tokens, batch_size) if limit is not None]
    if not (limits or own.batch_budget) or min(limits, default=1) < 1:
        raise ConfigError("give a positive max_tokens or batch_size, or both")
    if not 0 <= rank < world_size:
        raise ConfigError(
            f"rank is {rank}, expected 0 to world_size - 1, which is {world_size - 1}"
        )
    own = copy.copy(own)
    own.set_epoch(epoch)
    sampler = EpochBatchSampler(own, max_tokens, batch_size, rank, world_size)
    loader = SpeechLoader(
        own,
        batch_sampler=sampler,
        collate_fn=own.collater,
        num_workers=num_workers,
        pin_memory=pin_memory,
    )
    pins = pin_memory and torch.cuda.is_available()
    loader.workers = SplitLoader(num_workers, _PINNED_AHEAD if pins else 0, pins)
    return loader
