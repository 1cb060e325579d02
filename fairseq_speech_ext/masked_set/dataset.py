"""Sets of one utterance's frames, each with a mask."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.dataset import Batch, Item, SpeechDataset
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
        x = np.empty((self.config.set_size, self.width), np.float32)
        observed = self._draw_set(index, x)
        return {"x": torch.from_numpy(x), "b": _broadcast(torch.from_numpy(observed), self.width)}

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """What a DataLoader calls. Nothing is read until `collate` can read it into the batch."""
        return [{"id": int(index)} for index in indices]

    def collate(self, items: Sequence[Item]) -> Batch:
        x = _empty_batch((len(items), self.config.set_size, self.width))
        observed = torch.empty(x.shape[:2])
        for item, rows, mask in zip(items, x.numpy(), observed.numpy()):
            if "x" in item:
                rows[:], mask[:] = item["x"].numpy(), item["b"][:, 0].numpy()
            else:
                mask[:] = self._draw_set(item["id"], rows)
        b, m = (_broadcast(mask, self.width) for mask in (observed, torch.ones_like(observed)))
        return {"net_input": {"x": x, "b": b, "m": m}}

    def _draw_set(self, index: int, out: np.ndarray) -> np.ndarray:
        """Write the set to `out`, and return which of its rows are observed."""
        config, position = self.config, self._positions[index]
        frames = self._store.lengths[position]
        rows = self.draw(index, "frames").choice(frames, config.set_size, replace=False)
        self._store.read_rows(position, rows, out)
        out /= np.float32(config.feature_scale)
        return draw_observed(config.mask_type, out, config.observed_count, self.draw(index, "mask"))


class _Broadcast(Tensor):
    """fairseq pins its batches on a machine with a GPU, which fails for a plain expanded tensor."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl  # results are plain tensors

    def pin_memory(self, *arguments: Any, **options: Any) -> Tensor:
        return self


def _broadcast(by_row: Tensor, width: int) -> Tensor:
    expanded = by_row.float().unsqueeze(-1).expand(*by_row.shape, width)
    return expanded.as_subclass(_Broadcast) if torch.cuda.is_available() else expanded


def _empty_batch(shape: tuple[int, ...]) -> Tensor:
    # NumPy asks for huge pages, which halves the cost of first touching 40 MB.
    return torch.from_numpy(np.empty(shape, np.float32))
