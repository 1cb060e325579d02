"""Sets of one utterance's frames, each with a mask."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.dataset import Batch, Item, SpeechDataset
from ..core.memory import empty_batch
from .config import MaskedSetTaskConfig
from .index import find_utterances
from .masks import draw_observed
from .store import FeatureStore


class MaskedSetDataset(SpeechDataset):
    """An item is `set_size` distinct frames of one utterance, in random order, and a mask.

    With B sets of N rows of width D, a batch is:

        id          int64 [B]
        utt_id      B strings
        net_input
            x       float32 [B, N, D]   the frames, divided by `feature_scale`; hidden rows too
            b       float32 [B, N, D]   1 on observed rows, 0 on hidden ones
            m       float32 [B, N, D]   all 1: the rows to model

    An item has `id`, `x` and `b`, without B. The masks hold one value for each row and are
    broadcast along D, so clone them before writing to them. `max_tokens` counts rows.
    """

    def __init__(self, config: MaskedSetTaskConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self._store = FeatureStore(find_utterances(config.data, split))
        lengths = self._store.lengths
        self._positions = self.keep_rows(
            os.path.join(config.data, split),
            len(lengths),
            {f"shorter than set_size={config.set_size}": lengths < config.set_size},
            fix=f"Lower set_size: the longest utterance has {lengths.max()} frames.",
        )
        self.sizes = np.full(len(self._positions), config.set_size, np.int64)

    @property
    def width(self) -> int:
        return self._store.width

    def utt_id(self, index: int) -> str:
        return self._store.name(self._positions[index])

    def read_utterance(self, index: int) -> np.ndarray:
        """All frames, unscaled: float32 [T, D]. A shard's record is tested by its checksum."""
        return self._store.read_all(self._positions[index])

    def ordered_indices(self) -> np.ndarray:
        return super().ordered_indices() if self.shuffle else np.arange(len(self))

    def load_item(self, index: int) -> Item:
        x, observed = self._draw_sets([index])
        return {"x": x[0], "b": _broadcast(observed[0], self.width)}

    def load_for_collate(self, index: int) -> Item:
        """Nothing is read until `collate` can read it into the batch."""
        return {}

    def collate(self, items: Sequence[Item]) -> Batch:
        if "x" in items[0]:
            x = torch.stack([item["x"] for item in items])
            observed = torch.stack([item["b"][:, 0] for item in items])
        else:
            x, observed = self._draw_sets([item["id"] for item in items])
        b, m = (_broadcast(mask, self.width) for mask in (observed, torch.ones_like(observed)))
        return {"net_input": {"x": x, "b": b, "m": m}}

    def _draw_sets(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        """The sets [B, N, D], and which rows are observed [B, N]."""
        config, positions = self.config, self._positions[indices]
        # Draws have loops of their own: between reads, which flush the caches, they cost double.
        drawn = [
            self.draw(index, "frames").choice(length, config.set_size, replace=False)
            for index, length in zip(indices, self._store.lengths[positions])
        ]
        x = empty_batch(len(indices), config.set_size, self.width)
        for position, rows, out in zip(positions, drawn, x.numpy()):
            self._store.read_rows(position, rows, out)
            out /= np.float32(config.feature_scale)
        observed = [
            draw_observed(config.mask_type, rows, config.observed_count, self.draw(index, "mask"))
            for index, rows in zip(indices, x.numpy())
        ]
        return x, torch.from_numpy(np.array(observed))


class _Broadcast(Tensor):
    """fairseq pins its batches on a machine with a GPU, which fails for a plain expanded tensor."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl  # results are plain tensors

    def pin_memory(self, *arguments: Any, **options: Any) -> Tensor:
        return self


def _broadcast(by_row: Tensor, width: int) -> Tensor:
    expanded = by_row.float().unsqueeze(-1).expand(*by_row.shape, width)
    return expanded.as_subclass(_Broadcast) if torch.cuda.is_available() else expanded
