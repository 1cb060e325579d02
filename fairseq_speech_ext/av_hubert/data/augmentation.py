"""Stretches of time and of frequency that are set to zero in training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...dsp.filterbank import BANDS
from ...formats.arrays.fields import LazyArray
from ..config import AVHubertTaskConfig

Draw = Callable[[str], np.random.Generator]
"""Returns an item's generator for a purpose."""


def masked_audio(audio: LazyArray, config: AVHubertTaskConfig, draw: Draw) -> dict[str, Any]:
    """Return the values that replace an item's own, with time and frequency masks on its audio."""
    frames = bands = None
    if config.audio_time_masks:
        frames = _time_mask(draw("audio time masks"), len(audio), config.audio_time_masks, config)
    if config.frequency_masks:
        sizes = config.frequency_masks, config.frequency_mask_bands
        bands = _draw_spans(draw("frequency masks"), BANDS, *sizes)
        bands = np.tile(bands, config.stack_order_audio)  # the same in each of a frame's rows
    return {"audio_source": _masked(audio, frames, bands)}


def masked_video(
    video: LazyArray, config: AVHubertTaskConfig, draw: Draw, grey_levels: np.ndarray
) -> dict[str, Any]:
    """Return the values that replace an item's own, with time masks on its video."""
    frames = _time_mask(draw("video time masks"), len(video), config.video_time_masks, config)
    if not config.uint8_video:
        return {"video_source": _masked(video, frames)}
    # No grey level is scaled to exactly zero, so the model is told the frames too.
    nearest = _masked(video, frames, value=int(np.abs(grey_levels).argmin()))
    return {"video_source": nearest, "masked_frames": torch.from_numpy(frames)}


def _time_mask(
    rng: np.random.Generator, frames: int, per_second: float, config: AVHubertTaskConfig
) -> np.ndarray:
    """Return bool [T]. The count is rounded at random, so that short items get their share too."""
    count = int(per_second * frames / config.frame_rate + rng.random())
    return _draw_spans(rng, frames, count, round(config.time_mask_seconds * config.frame_rate))


def _masked(
    values: LazyArray, frames: np.ndarray | None, columns: Any = None, value: float = 0
) -> LazyArray:
    def fill(out: np.ndarray, window: range) -> None:
        values.write(out, window)
        if frames is not None:
            out[frames[window.start : window.stop]] = value
        if columns is not None:
            out[:, columns] = value

    return LazyArray(values.shape, fill, dtype=values.dtype)


def _draw_spans(rng: np.random.Generator, length: int, count: int, widest: int) -> np.ndarray:
    """Mark spans of 0 to `widest` places, each shorter than the whole. They may overlap."""
    mask = np.zeros(length, bool)
    widths = rng.integers(min(widest, length - 1), size=count, endpoint=True)
    for start, width in zip(rng.integers(length - widths, endpoint=True), widths):
        mask[start : start + width] = True
    return mask
