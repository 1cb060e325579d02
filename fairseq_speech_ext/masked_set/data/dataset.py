"""Sets of one utterance's frames, each with a mask."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...api import (
    Batch,
    Item,
    PackSpec,
    SpeechDataset,
    keeping_broadcast,
    lazy_values,
    listing_digest,
    pad_batch,
)
from ...formats.arrays.fields import LazyArray
from ...problems import Problems
from ..config import MaskedSetTaskConfig
from .index import list_files, no_files
from .masks import draw_observed
from .store import FeatureStore, Frames, usual_width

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

    An item has `x` and `b`, without B. The masks hold one value for each row and are
    broadcast along D, so clone them before writing to them. `max_tokens` counts rows.
    """

    pack_name = "masked_set"

    def __init__(
        self,
        config: MaskedSetTaskConfig,
        split: str,
        *,
        training: bool,
        problems: Problems | None = None,
    ) -> None:
        super().__init__(config, split, training=training, problems=problems)
        self.config = config
        self.index = self.source.index
        lengths, self.width = self.index["lengths"], usual_width(self.index["widths"])
        drop = {
            "of another width": self.index["widths"] != self.width,
            f"shorter than set_size={config.set_size}": lengths < config.set_size,
        }
        fix = f"Lower set_size: the longest utterance has {lengths.max()} frames."
        kept = self.keep_rows(os.path.join(config.data, split), len(lengths), drop, fix)
        self.sizes = np.full(len(kept), config.set_size, np.int64)

    def utt_id(self, index: int) -> str:
        return os.fsdecode(self.index["names"].item(self.rows[index]))

    def read_utterance(self, index: int) -> np.ndarray:
        """Return all frames of an item, unscaled, as float32 [T, D]."""
        return self.record(index)["frames"].astype(np.float32, copy=False)

    def item_seconds(self, most: int) -> np.ndarray:
        return self.index["lengths"][self.rows] / FRAMES_PER_SECOND

    def shared_properties(self) -> dict[str, Any]:
        return {"feature width": self.width}

    def pack_spec(self) -> PackSpec:
        # Whoever packs or scans the files reports the missing ones.
        files = list_files(self.config.data, self.split, Problems("collect"))
        digest = files and listing_digest(files.folder, files.relative)
        return PackSpec(["frames"], {}, {"the folder": digest}, {"frames": np.float16})

    def scan_files(self) -> dict[str, np.ndarray]:
        self.store = store = self._open_store(self.problems)
        return {"names": store.names, "lengths": store.lengths, "widths": store.widths}

    @cached_property
    def store(self) -> FeatureStore:
        """The split's feature files. With a pack, they are only compared with it."""
        return self._open_store(Problems("collect"))

    def source_files(self, row: int) -> dict[str, str]:
        return {"features": self.store.path(row)}

    def read_record(self, row: int) -> dict[str, Any]:
        return {"frames": Frames(self.store, row)}

    def ordered_indices(self) -> np.ndarray:
        return super().ordered_indices() if self.shuffle else np.arange(len(self))

    def load_item(self, index: int) -> Item:
        config, length = self.config, self.index["lengths"].item(self.rows[index])
        rows = self.draw(index, "frames").choice(length, config.set_size, replace=False)
        x: Any = LazyArray((config.set_size, self.width), partial(self._fill_set, index, rows))
        if self.problems.skips or config.mask_type == "complete":
            x = x.tensor()  # to find a bad item now, or to draw from its values
        observed = draw_observed(
            config.mask_type, x, config.observed_count, self.draw(index, "mask")
        )
        return Item(x=x, b=_Mask(observed, self.width))

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        x = pad_batch(lazy_values(items, "x"))
        masks = lazy_values(items, "b")
        observed = np.array([b.by_row if isinstance(b, _Mask) else b[:, 0].numpy() for b in masks])
        b, m = (_broadcast(mask, x.shape[-1]) for mask in (observed, np.ones_like(observed)))
        return {"net_input": {"x": x, "b": b, "m": m}}

    def _fill_set(self, index: int, rows: np.ndarray, out: np.ndarray, window: range) -> None:
        rows = rows[window.start : window.stop]
        with self.source.open(self.rows[index]) as record:
            record["frames"].gather(out, rows, self.config.feature_scale)

    def _open_store(self, problems: Problems) -> FeatureStore:
        if (files := list_files(self.config.data, self.split, problems)) is None:
            raise no_files(self.config.data, self.split)
        return FeatureStore(files, problems)


class _Mask(LazyArray):
    """An item's mask `b`, which is kept as one bool for each row."""

    def __init__(self, by_row: np.ndarray, width: int) -> None:
        def fill(out: np.ndarray, window: range) -> None:
            out[:] = by_row[window.start : window.stop, None]

        super().__init__((len(by_row), width), fill)
        self.by_row = by_row

    def tensor(self) -> Tensor:
        return _broadcast(self.by_row, self.shape[1])


class _Broadcast(Tensor):
    """An expanded tensor that stays small in a user's own loop, where torch would write it out."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl  # results are plain tensors

    def pin_memory(self, *arguments: Any, **options: Any) -> Tensor:
        return self

    def to(self, *arguments: Any, **options: Any) -> Tensor:
        return keeping_broadcast(lambda values: values.to(*arguments, **options), self)

    def cuda(self, *arguments: Any, **options: Any) -> Tensor:
        return keeping_broadcast(lambda values: values.cuda(*arguments, **options), self)


def _broadcast(by_row: np.ndarray, width: int) -> Tensor:
    expanded = torch.from_numpy(by_row).float().unsqueeze(-1).expand(*by_row.shape, width)
    return expanded.as_subclass(_Broadcast) if torch.cuda.is_available() else expanded
