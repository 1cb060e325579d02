"""Several corpora as one dataset, with a new choice of items in each epoch."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..problems import ConfigError, DataError
from .dataset import Batch, SpeechDataset, count_reads
from .draws import keyed_generator

logger = logging.getLogger(__name__)

_MOST_MEASURED = 200


class Selection(NamedTuple):
    """The items of an epoch: each one's corpus, its index there, and how often it came before."""

    parts: np.ndarray
    indices: np.ndarray
    repeats: np.ndarray


class _Epoch(NamedTuple):
    number: int
    selection: Selection
    sizes: np.ndarray


class Mixture(SpeechDataset):
    """Items and batches are those of its parts. `id` is the position in this epoch's selection.

    Its length is the same in every epoch, so it is right under any sampler. A repeated item gets
    other draws each time.
    """

    def __init__(
        self,
        parts: Sequence[SpeechDataset],
        select: Callable[[int], Selection],
        names: Sequence[str] = (),
    ) -> None:
        """Join datasets into one. `select(epoch)` chooses the items of an epoch."""
        first, self.names = parts[0], list(names or (part.split for part in parts))
        require_mixable(parts, self.names)
        settings: Any = SimpleNamespace(seed=first.seed, shuffle=first.shuffle, pack_dir=None)
        training = any(part.training for part in parts)
        super().__init__(settings, ",".join(self.names), training=training, problems=first.problems)
        self.batch_budget = first.batch_budget
        self.repeats_without_epoch = first.repeats_without_epoch
        self._parts, self._select = list(map(copy.copy, parts)), select
        self._latest: _Epoch | None = None
        self.set_epoch(first.epoch)

    @property
    def parts(self) -> Sequence[SpeechDataset]:
        return self._parts

    @property
    def sizes(self) -> np.ndarray:  # type: ignore[override]
        return self._current().sizes

    def sort_keys(self) -> np.ndarray:
        return self._gather([part.sort_keys() for part in self._parts], self._current().selection)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        for part in self._parts:
            part.set_epoch(epoch)

    def __copy__(self) -> Mixture:
        other = super().__copy__()
        other._parts = list(map(copy.copy, self._parts))
        return other

    def locate(self, index: int) -> tuple[int, int, int]:
        """Return an item's corpus, its index there, and how often it came before."""
        parts, indices, repeats = self._current().selection
        return int(parts[index]), int(indices[index]), int(repeats[index])

    def view(self, part: int, repeat: int) -> SpeechDataset:
        """Return a part with the draws of one repeat. The first of all draws as it does alone."""
        own = (part, repeat) if part or repeat else ()
        view = object.__new__(type(self._parts[part]))  # unlike a copy, it shares the part's epoch
        view.__dict__ = {**vars(self._parts[part]), "problems": self.problems}
        view.repetition = (*(self.repetition or ()), *own)
        return view

    def utt_id(self, index: int) -> str:
        part, local, _ = self.locate(index)
        return self._parts[part].utt_id(local)

    def skip_key(self, index: int) -> str:
        part, local, _ = self.locate(index)
        return self._parts[part].skip_key(local)

    def __getitem__(self, index: int) -> dict[str, Any]:
        count_reads(self, 1)
        part, local, repeat = self.locate(index := range(len(self))[index])
        return {**self.view(part, repeat)[local], "id": index}

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        count_reads(self, len(indices))
        groups: dict[tuple[int, int], dict[int, int]] = {}
        for place, (part, local, repeat) in enumerate(map(self.locate, indices)):
            groups.setdefault((part, repeat), {})[place] = local
        items: list[Any] = [None] * len(indices)
        for key, members in groups.items():
            for place, item in zip(members, self.view(*key).__getitems__(list(members.values()))):
                item["id"], items[place] = int(indices[place]), item
        return items

    def collater(self, samples: Sequence[dict[str, Any]]) -> Batch:
        """A subclass of the parts may have its own, so only a batch of bad items stays here."""
        if all("skipped" in sample for sample in samples):
            return super().collater(samples)
        return self.view(0, 0).collater(samples)

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        return dict(self.view(0, 0).collater(items))

    def log_shares(self) -> None:
        counts = np.bincount(self._current().selection.parts, minlength=len(self._parts))
        for name, part, count in zip(self.names, self._parts, counts):
            seconds = part.item_seconds(_MOST_MEASURED)
            hours = ""
            if seconds is not None and len(seconds):
                about = "about " * (len(seconds) < len(part))
                hours = f", {about}{seconds.mean() * len(part) / 3600:.4g} hours"
            logger.info(
                "%s: %d items%s; %d in each epoch, %.1f%% of the mixture",
                *(name, len(part), hours, count, 100 * count / counts.sum()),
            )

    def _current(self) -> _Epoch:
        """Return this epoch's selection, which each worker works out for itself."""
        latest, number = self._latest, self.epoch if self.training else 1
        if latest is None or latest.number != number:
            selection = self._select(number)
            sizes = self._gather([part.sizes for part in self._parts], selection)
            latest = self._latest = _Epoch(number, selection, sizes)
        return latest

    @staticmethod
    def _gather(columns: Sequence[np.ndarray], selection: Selection) -> np.ndarray:
        firsts = np.cumsum([0, *map(len, columns)])
        return np.concatenate(columns)[firsts[selection.parts] + selection.indices]


def mix(
    parts: Sequence[SpeechDataset],
    names: Sequence[str],
    *,
    weights: Sequence[float] = (),
    alpha: float | None = None,
) -> Mixture:
    """Part n is seen `weights[n]` times in an epoch. `alpha` makes its share its size ** alpha."""
    lengths = np.array([len(part) for part in parts])
    if alpha is not None:
        counts = lengths.sum() * lengths**alpha / (lengths**alpha).sum()
    else:
        counts = lengths * np.array(weights or 1)
    # No corpus with a weight vanishes in the rounding.
    whole = np.where(counts > 0, np.maximum(np.rint(counts), 1), 0).astype(np.int64)
    select = partial(_select_by_count, lengths.tolist(), whole.tolist(), parts[0].seed)
    return Mixture(parts, select, names)


def require_weights_fit(
    weights: Sequence[float], alpha: float | None, names: Sequence[str]
) -> None:
    if weights and (alpha is not None or not any(weights)):
        raise ConfigError("expected either mix_alpha, or mix_weights with a positive weight")
    if weights and len(weights) != len(names):
        raise ConfigError(
            f"mix_weights has {len(weights)} values for the {len(names)} splits {','.join(names)}",
            fix="Give one weight for each training split.",
        )


def require_mixable(parts: Sequence[SpeechDataset], names: Sequence[str]) -> None:
    """Raise unless the corpora can share a batch and a model."""
    known: dict[str, tuple[Any, str]] = {}
    for name, part in zip(names, parts):
        if part.pack_name != parts[0].pack_name:
            kinds = f"{type(parts[0]).__name__} and {type(part).__name__}"
            raise ConfigError(f"{kinds} cannot share a batch", fix="Join datasets of one task.")
        for key, value in part.shared_properties().items():
            expected, owner = known.setdefault(key, (value, name))
            if value != expected:
                raise DataError(
                    f"the {key} of {name!r} is {value}, and that of {owner!r} is {expected}",
                    fix="Prepare both corpora in the same way.",
                )


def _select_by_count(lengths: list[int], counts: list[int], seed: int, epoch: int) -> Selection:
    indices, repeats = [], []
    for part, (length, count) in enumerate(zip(lengths, counts)):
        rounds, rest = divmod(count, length)
        chosen = keyed_generator(seed, epoch, part, "mixture").choice(length, rest, replace=False)
        indices += [np.arange(length)] * rounds + [np.sort(chosen)]
        repeats.append(np.arange(count) // length)
    parts = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return Selection(parts, *(np.concatenate(each).astype(np.int32) for each in (indices, repeats)))
