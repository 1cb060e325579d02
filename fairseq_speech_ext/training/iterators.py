"""fairseq's epoch iterator, reading through workers that outlast it.

fairseq builds a new iterator for each epoch and each validation. It still chooses the batches and
their order. A checkpoint also says which items the epoch has seen, since fairseq's count of batches
means other items under other ranks or batch limits.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data.iterators import CountingIterator, EpochBatchIterator, ShardedIterator

from ..data.workers import Pass, SplitLoader
from ..problems import ConfigError

logger = logging.getLogger(__name__)


class SplitIterator(EpochBatchIterator):
    split: KeptSplit
    # Where this epoch was resumed: the position, the items seen, and all ranks' remaining batches.
    _resumed: tuple[int, np.ndarray, list[Any]] | None = None

    @property
    def first_batch(self) -> Any:
        """The trainer asks before each epoch, only to have a dummy. Any of that size serves."""
        size = len(self.frozen_batches[0]) if self.frozen_batches else 0
        if self.split.dummy is None or self.split.dummy[0] != size:
            self.split.dummy = size, super().first_batch
        return self.split.dummy[1]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if position := state["iterations_in_epoch"]:
            start, earlier, batches = self._resumed or (0, False, self._all_batches(self.shuffle))
            seen = earlier | self._items_in(batches[: (position - start) * self.num_shards])
            state["seen"] = torch.from_numpy(seen)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on with the items that the epoch has not seen. The trainer adds `update_freq`."""
        if "seen" not in state_dict:
            return super().load_state_dict(state_dict)
        self.epoch, seen = state_dict["epoch"], state_dict["seen"].numpy()
        if len(seen) != len(self.dataset):
            logger.warning("the training data has changed, so epoch %d begins again", self.epoch)
            return None
        position, update_freq = state_dict["iterations_in_epoch"], state_dict.get("update_freq", 1)
        batches, done = self._all_batches(state_dict["shuffle"]), position * self.num_shards
        if np.array_equal(seen, self._items_in(batches[:done])):
            batches = batches[done:]
        else:
            batches = [[index for index in batch if not seen[index]] for batch in batches]
        batches = [batch for batch in batches if len(batch)]
        own = list(ShardedIterator(batches, self.num_shards, self.shard_id, fill_value=[]))
        if len(own) <= (update_freq if self.skip_remainder_batch else 0):
            raise ConfigError(
                f"with these ranks and batch limits, no update is left of epoch {self.epoch}",
                fix="Finish that epoch with the earlier settings, or pass --reset-dataloader.",
            )
        if self._supports_prefetch:
            self.dataset.prefetch([index for batch in own for index in batch])
        position += -position % update_freq  # or fairseq miscounts the updates that are left
        self._resumed = position, seen, batches
        self._next_epoch_itr = self._iterate(own, self.epoch, position)
        return None

    def _all_batches(self, shuffle: bool) -> list[Any]:
        """Return the batches of all ranks, in the order in which this epoch trains on them."""
        other, by_rank = copy.copy(self), []
        other._supports_prefetch = False
        for rank in range(self.num_shards):
            other.shard_id = rank
            by_rank.append(other.ordered_batches(self.epoch, False, shuffle))
        return [batch for step in zip(*by_rank) for batch in step]

    def _items_in(self, batches: list[Any]) -> np.ndarray:
        found = np.zeros(len(self.dataset), bool)
        for batch in batches:
            found[list(batch)] = True
        return found

    def _get_iterator_for_epoch(
        self, epoch: int, shuffle: bool, fix_batches_to_gpus: bool = False, offset: int = 0
    ) -> CountingIterator | None:
        batches = self.ordered_batches(epoch, fix_batches_to_gpus, shuffle)
        if offset and offset >= len(batches):
            return None
        self._resumed = None
        return self._iterate(batches[offset:], epoch, offset)

    def _iterate(self, batches: list[Any], epoch: int, position: int) -> CountingIterator:
        if self._supports_prefetch:  # running workers lack what the dataset has just fetched
            self.split.loader.close()
        if self.skip_remainder_batch:
            batches = batches[:-1]
        seed = (self.seed + epoch) * self.num_shards + self.shard_id
        plan = Pass(self.dataset, self.collate_fn, epoch, batches, seed)
        return CountingIterator(_read(self.split.loader, plan), position, position + len(batches))


def _read(loader: SplitLoader, plan: Pass) -> Any:
    # Only now is it known: fairseq sets it after a resume, and not at all for validation.
    yield from loader.read(plan._replace(epoch=getattr(plan.dataset, "epoch", plan.epoch)))


class KeptSplit:
    """What passes from one iterator of a split to the next."""

    def __init__(self, dataset: Any, workers: int, buffer_size: int) -> None:
        self.loader = SplitLoader(workers, buffer_size)
        self.dummy: tuple[int, Any] | None = None
        self._dataset, self._attributes = dataset, _attributes(dataset)

    def serves(self, dataset: Any, workers: int, buffer_size: int) -> bool:
        """Workers hold a copy of the dataset, which misses whatever was assigned to it since."""
        now, then = _attributes(dataset), self._attributes
        return (
            dataset is self._dataset
            and (workers, buffer_size) == (self.loader.workers, self.loader.buffer_size)
            and now.keys() == then.keys()
            and all(now[name] is then[name] for name in now)
        )


def _attributes(dataset: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(dataset).items()
        if not isinstance(getattr(type(dataset), name, None), cached_property)
    }


class KeptSplits:
    """The workers that stay alive between epochs, at most one set for each split's name."""

    def __init__(self) -> None:
        self._by_name: dict[Hashable, KeptSplit] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptSplits, ()  # a copy of a task starts its own

    def find(self, name: Hashable, dataset: Any, iterator: EpochBatchIterator) -> KeptSplit:
        wanted = dataset, iterator.num_workers, iterator.buffer_size
        earlier = self._by_name.get(name)
        if earlier is None or not earlier.serves(*wanted):
            if earlier is not None:
                earlier.loader.close()
            self._by_name[name] = KeptSplit(*wanted)
        return self._by_name[name]
