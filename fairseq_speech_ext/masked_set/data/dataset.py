"""Sets of one utterance's frames, each with a mask."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.dataset import Batch, Item, SpeechDataset
from ...data.memory import empty_batch
from ...data.packs import PackSpec, listing_digest
from ...formats.arrays.pack_shard import Record, narrowest
from ..config import MaskedSetTaskConfig
from .index import list_files, no_files
from .masks import draw_observed
from .store import FeatureStore, take_rows, usual_width

FRAMES_PER_SECOND = 50  # of WavLM and its relatives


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

    pack_name = "masked_set"

    def __init__(self, config: MaskedSetTaskConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.store: FeatureStore | None = None  # stays so when reading from a pack
        self.open_pack()
        if self.pack is None:
            if (files := list_files(config.data, split, self.bad_items.report)) is None:
                raise no_files(config.data, split)
            self.store = store = FeatureStore(files, self.bad_items)
            self.index = {"names": store.names, "lengths": store.lengths, "widths": store.widths}
        lengths, self.width = self.index["lengths"], usual_width(self.index["widths"])
        drop = {
            "of another width": self.index["widths"] != self.width,
            f"shorter than set_size={config.set_size}": lengths < config.set_size,
        }
        fix = f"Lower set_size: the longest utterance has {lengths.max()} frames."
        kept = self.keep_rows(os.path.join(config.data, split), len(lengths), drop, fix)
        self.sizes = np.full(len(kept), config.set_size, np.int64)

    def utt_id(self, index: int) -> str:
        return os.fsdecode(self.index["names"][self.rows[index]])

    def read_utterance(self, index: int) -> np.ndarray:
        """All frames, unscaled: float32 [T, D]. A shard's record is tested by its checksum."""
        if self.store is None:
            return self.record(index)["frames"].astype(np.float32)
        return self.store.read_all(self.rows[index])

    def seconds(self, batch: Batch) -> float:
        return self.padding(batch)[0] / FRAMES_PER_SECOND

    def pack_spec(self) -> PackSpec:
        # Whoever packs or scans the files reports the missing ones.
        files = list_files(self.config.data, self.split, lambda problem: None)
        digest = files and listing_digest(files.folder, files.relative)
        return PackSpec(["frames"], {}, {"the folder": digest})

    def pack_item(self, index: int) -> Record:
        return {"frames": narrowest(self.read_utterance(index), np.float16)}

    def ordered_indices(self) -> np.ndarray:
        return super().ordered_indices() if self.shuffle else np.arange(len(self))

    def load_item(self, index: int) -> Item:
        x, observed = self._draw_sets([index])
        return {"x": x[0], "b": _broadcast(observed[0], self.width)}

    def load_for_collate(self, index: int) -> Item:
        """Nothing is read until `collate` can read it into the batch, unless it may be skipped."""
        return self.load_item(index) if self.bad_items.skips else {}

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
        config, positions = self.config, self.rows[indices]
        # Draws have loops of their own: between reads, which flush the caches, they cost double.
        drawn = [
            self.draw(index, "frames").choice(length, config.set_size, replace=False)
            for index, length in zip(indices, self.index["lengths"][positions])
        ]
        x = empty_batch(len(indices), config.set_size, self.width)
        for index, rows, out in zip(indices, drawn, x.numpy()):
            if self.store is None:
                take_rows(self.record(index)["frames"], rows, out)
            else:
                self.store.read_rows(self.rows[index], rows, out)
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
