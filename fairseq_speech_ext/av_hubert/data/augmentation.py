"""Stretches of time and of frequency that are set to zero in training."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...data.items import LazyArray
from ...dsp.filterbank import BANDS


def draw_time_mask(
    rng: np.random.Generator, frames: int, frame_rate: float, per_second: float, seconds: float
) -> np.ndarray:
    """bool [T]. The count is rounded at random, so that short items get their share too."""
    count = int(per_second * frames / frame_rate + rng.random())
    return _draw_spans(rng, frames, count, round(seconds * frame_rate))


def draw_frequency_mask(
    rng: np.random.Generator, count: int, widest: int, stack_order: int
) -> np.ndarray:
    """bool [F]: the same bands in each of a frame's stacked rows."""
    return np.tile(_draw_spans(rng, BANDS, count, widest), stack_order)


def masked(
    values: LazyArray, frames: np.ndarray | None, columns: Any = None, fill: float = 0
) -> LazyArray:
    """Still lazy: only the steps that a batch takes are computed."""

    def write(out: np.ndarray, steps: range) -> None:
        values.write(out, steps)
        if frames is not None:
            out[frames[steps.start : steps.stop]] = fill
        if columns is not None:
            out[:, columns] = fill

    return LazyArray(values.shape, write, dtype=values.dtype)


def _draw_spans(rng: np.random.Generator, length: int, count: int, widest: int) -> np.ndarray:
    """Each is from 0 to `widest` long, and shorter than the whole. They may overlap."""
    mask = np.zeros(length, bool)
    widths = rng.integers(min(widest, length - 1), size=count, endpoint=True)
    for start, width in zip(rng.integers(length - widths, endpoint=True), widths):
        mask[start : start + width] = True
    return mask
