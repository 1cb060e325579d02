"""Batches outside fairseq's commands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from ..problems import ConfigError, Problems
from .dataset import Batch, SpeechDataset
from .shared_memory import for_sending
from .wrappers import unwrap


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
        self._rank, self._world_size = rank, world_size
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
            indices = dataset.without_oversized(indices, self._limits[0])
        batches = [batch.tolist() for batch in dataset.batch_by_size(indices, *self._limits)]
        if dataset.training:
            np.random.RandomState(dataset.seed + dataset.epoch).shuffle(batches)  # as fairseq does
            _add_batches(batches, -len(batches) % self._world_size)
        return batches[self._rank :: self._world_size]


def _add_batches(batches: list[list[int]], count: int) -> None:
    """Halve the largest. Only where all are single items is one of them seen twice."""
    for number in range(count):
        largest = max(batches, key=len)
        half = len(largest) // 2
        batches.append(largest[-half:] if half else list(batches[number]))
        del largest[len(largest) - half :]


class SpeechLoader(DataLoader):
    """Counts skipped items in the main process, where those of all workers meet."""

    dataset: SpeechDataset
    batch_sampler: Any
    problems: Problems

    def set_epoch(self, epoch: int) -> None:
        """The order and the draws of the next pass."""
        self.batch_sampler.set_epoch(epoch)

    @property
    def persistent_workers(self) -> bool:
        """A loader that serves several epochs keeps its workers."""
        return self.num_workers > 0 and self.batch_sampler.has_changed_epoch

    @persistent_workers.setter
    def persistent_workers(self, _: bool) -> None:
        pass

    def __iter__(self) -> Any:
        # As a generator it starts with the first batch: Lightning sets the epoch only after `iter`.
        batch: Batch
        for batch in super().__iter__():
            self.problems.count(batch.get("skipped", {}))
            if self.dataset.training or not batch.get("stand_in"):
                yield batch


def _collate(dataset: SpeechDataset, items: list[Any]) -> Any:
    """A subclass's `collater` may return a dict of its own, which torch would send its way."""
    batch = dataset.collater(items)
    return batch if get_worker_info() is None else for_sending(batch)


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
    """The batches that `fairseq-train` would see in that epoch, in the same order.

    A batch costs its item count times its longest item, and keeps within both limits. An item above
    `max_tokens` is skipped with a warning in training, and otherwise gets a batch of its own.
    `set_epoch` on the result moves it to another epoch. In training all ranks get equally many
    batches; otherwise they share the batches out as they are. `pin_memory` is torch's, for a GPU.
    """
    if (own := unwrap(dataset)) is None:
        raise ConfigError(
            f"cannot batch a {type(dataset).__name__}",
            fix="Give one of our datasets, bare or in ConcatDataset, Subset, SubsampleDataset or "
            "ResamplingDataset. To change items, subclass the dataset.",
        )
    limits = [limit for limit in (max_tokens, batch_size) if limit is not None]
    if not (limits or own.batch_budget) or min(limits, default=1) < 1:
        raise ConfigError("give a positive max_tokens or batch_size, or both")
    if not 0 <= rank < world_size:
        raise ConfigError(
            f"rank is {rank}, expected 0 to world_size - 1, which is {world_size - 1}"
        )
    view = own.at_epoch(epoch)
    loader = SpeechLoader(
        view,
        batch_sampler=EpochBatchSampler(view, max_tokens, batch_size, rank, world_size),
        collate_fn=partial(_collate, view),
        num_workers=num_workers,
        pin_memory=pin_memory,
        generator=torch.Generator(),  # or starting the loader draws from torch's global one
    )
    loader.problems = own.problems
    return loader
