"""fairseq's epoch iterator, reading through workers that outlast it.

fairseq builds a new iterator for each epoch and each validation. It still chooses the batches and
their order, and saves its place in them.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from fairseq.data.iterators import CountingIterator, EpochBatchIterator

from ..data.workers import Pass, SplitLoader


class SplitIterator(EpochBatchIterator):
    split: KeptSplit

    @property
    def first_batch(self) -> Any:
        """The trainer asks before each epoch, only to have a dummy. Any of that size serves."""
        size = len(self.frozen_batches[0]) if self.frozen_batches else 0
        if self.split.dummy is None or self.split.dummy[0] != size:
            self.split.dummy = size, super().first_batch
        return self.split.dummy[1]

    def _get_iterator_for_epoch(
        self, epoch: int, shuffle: bool, fix_batches_to_gpus: bool = False, offset: int = 0
    ) -> CountingIterator | None:
        batches = self.ordered_batches(epoch, fix_batches_to_gpus, shuffle)
        if offset and offset >= len(batches):
            return None
        if self._supports_prefetch:  # running workers lack what the dataset has just fetched
            self.split.loader.close()
        if self.skip_remainder_batch:
            batches = batches[:-1]
        seed = (self.seed + epoch) * self.num_shards + self.shard_id
        plan = Pass(self.dataset, self.collate_fn, epoch, batches[offset:], seed)
        return CountingIterator(_read(self.split.loader, plan), offset, len(batches))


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
