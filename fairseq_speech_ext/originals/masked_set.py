"""The names of Phoneme Hallucinator's module `datasets.speech`, without TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..masked_set.config import MaskedSetTaskConfig
from ..masked_set.data.dataset import MaskedSetDataset
from ..masked_set.data.index import find_splits
from ..masked_set.data.masks import draw_observed
from ..problems import ConfigError, PathLike, nearest_hint
from ._draws import FreshDraws, fresh_seed

__all__ = ["Dataset", "generate_mask"]

_LIBRISPEECH = {"train": "train-clean-100", "valid": "dev-clean", "test": "test-clean"}


def generate_mask(
    x: np.ndarray, mask_type: str | bytes, *, observed_count: int = 100
) -> np.ndarray:
    """Return a mask with the shape of the set `x` [N, D]: 1 on observed rows, 0 on hidden ones."""
    x = np.asarray(x)
    if x.ndim != 2:
        raise ConfigError(f"x has the shape {list(x.shape)}, expected one set: [rows, width]")
    config = _config(os.curdir, len(x), mask_type, observed_count)
    rng = np.random.default_rng(fresh_seed())
    mask = np.zeros_like(x)
    mask[draw_observed(config.mask_type, x, observed_count, rng)] = 1
    return mask


class Dataset:
    """Batches of masked sets, which `next_batch` gives one at a time.

    `data` holds the shards, or a folder of features with the split's or LibriSpeech's name.
    A batch has `x`, `b` and `m`, float32 [B, N, D], and `f`, B names as bytes. Training is shuffled
    and has whole batches. The other splits give every item, in order and with fixed draws.
    """

    generate_mask = staticmethod(generate_mask)

    def __init__(
        self,
        split: str,
        batch_size: int,
        set_size: int,
        mask_type: str | bytes,
        *,
        data: PathLike,
        observed_count: int = 100,
    ) -> None:
        if split not in _LIBRISPEECH:
            raise ConfigError(f"unknown split {split!r}", fix=nearest_hint(split, _LIBRISPEECH))
        if batch_size < 1:
            raise ConfigError(f"batch_size is {batch_size}, expected at least 1")
        config = _config(data, set_size, mask_type, observed_count)
        training = config.shuffle = split == "train"
        found = find_splits(config.data)
        if split not in found and _LIBRISPEECH[split] in found:
            split = _LIBRISPEECH[split]
        self._dataset = _Sets(config, split, training=training)
        self.batch_size, self.size = batch_size, len(self._dataset)
        self.dimension = int(self._dataset.width)
        whole, rest = divmod(self.size, batch_size)
        self.num_batches = max(whole, 1) if training else whole + bool(rest)
        self._left: Iterator[np.ndarray] = iter(())

    def initialize(self) -> None:
        """Start a new pass over the split."""
        starts = range(self.batch_size, self.size, self.batch_size)
        self._left = iter(np.split(self._dataset.ordered_indices(), starts))

    def next_batch(self) -> dict[str, np.ndarray]:
        indices: Any = next(self._left, None)
        if indices is None:
            raise ConfigError("no batch is left", fix="Call initialize() before each pass.")
        batch = self._dataset.collater(self._dataset.__getitems__(indices))
        arrays = {key: value.contiguous().numpy() for key, value in batch["net_input"].items()}
        return {**arrays, "f": np.array(list(map(os.fsencode, batch["utt_id"])), object)}


class _Sets(FreshDraws, MaskedSetDataset):
    pass


def _config(
    data: PathLike, set_size: int, mask_type: str | bytes, observed_count: int
) -> MaskedSetTaskConfig:
    name = mask_type.decode() if isinstance(mask_type, bytes) else mask_type
    return MaskedSetTaskConfig.resolve(
        {"data": data, "set_size": set_size, "mask_type": name, "observed_count": observed_count}
    )
