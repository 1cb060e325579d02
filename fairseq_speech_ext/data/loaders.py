"""Batches outside fairseq's commands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from ..problems import ConfigError, Problems
from .dataset import Batch, SpeechDataset


class _CountingLoader(DataLoader):
    """Counts skipped items in the main process, where those of all workers meet."""

    dataset: SpeechDataset
    problems: Problems

    def __iter__(self) -> Any:
        batches = super().__iter__()
        return self._counted(batches) if self.problems.skips else batches

    def _counted(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.problems.count(batch.get("skipped", {}))
            if self.dataset.training or not batch.get("stand_in"):
                yield batch


def build_dataloader(
    dataset: SpeechDataset,
    *,
    max_tokens: int | None = None,
    batch_size: int | None = None,
    num_workers: int = 0,
    epoch: int = 1,
) -> DataLoader:
    """One epoch of the batches that `fairseq-train` would see, in the same order.

    A batch costs its item count times its longest item, and keeps within both limits. An item above
    `max_tokens` is skipped with a warning in training, and otherwise gets a batch of its own.
    """
    limits = [limit for limit in (max_tokens, batch_size) if limit is not None]
    if not (limits or dataset.limits_batches) or min(limits, default=1) < 1:
        raise ConfigError("give a positive max_tokens or batch_size, or both")
    problems, dataset = dataset.problems, dataset.at_epoch(epoch)
    indices = dataset.ordered_indices()
    if dataset.training:
        indices = dataset.without_oversized(indices, max_tokens)
    batches = [batch.tolist() for batch in dataset.batch_by_size(indices, max_tokens, batch_size)]
    if dataset.training:
        np.random.RandomState(dataset.seed + epoch).shuffle(batches)  # as fairseq's iterator does
    loader = _CountingLoader(
        dataset,
        batch_sampler=batches,
        collate_fn=dataset.collater,
        num_workers=num_workers,
        generator=torch.Generator(),  # or starting the loader draws from torch's global one
    )
    loader.problems = problems
    return loader
