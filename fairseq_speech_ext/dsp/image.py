"""Crops and scaling of grey uint8 clips [T, H, W]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_SINGLE_THREAD_PIXELS = 1 << 17  # OpenCV starts threads for a look-up of twice as many


class Crop(NamedTuple):
    top: int
    left: int
    mirror: bool


def draw_crop(shape: Sequence[int], size: int, rng: np.random.Generator | None = None) -> Crop:
    """The centre square; with `rng`, one random square for the clip, mirrored half of the time."""
    height, width = shape
    if rng is None:
        return Crop((height - size) // 2, (width - size) // 2, False)
    top, left = (int(rng.integers(side - size + 1)) for side in shape)
    return Crop(top, left, rng.random() < 0.5)


def copy_crop(out: np.ndarray, clip: np.ndarray, crop: Crop) -> None:
    """Fill contiguous uint8 `out` [T, S, S] from a contiguous clip."""
    (count, size, _), (_, height, width) = out.shape, clip.shape
    # With a line as one element, NumPy makes one call for each frame and not for each line.
    line, start = f"V{size}", crop.top * width + crop.left
    lines = np.ndarray((count, size), line, clip, start, (height * width, width))
    np.ndarray((count, size), line, out)[:] = lines
    if crop.mirror:
        cv2.flip(out.reshape(-1, size), 1, out.reshape(-1, size))


def centre_crop(clip: np.ndarray, size: int) -> np.ndarray:
    out = np.empty((len(clip), size, size), np.uint8)
    copy_crop(out, np.ascontiguousarray(clip), draw_crop(clip.shape[1:], size))
    return out


def grey_level_table(mean: float, std: float) -> np.ndarray:
    """(level / 255 - mean) / std for all 256 levels: float64's result at a look-up's cost."""
    return ((np.arange(256) / 255 - mean) / std).astype(np.float32)


def scale_into(out: np.ndarray, clip: np.ndarray, table: np.ndarray) -> None:
    """Write `table[clip]` into a contiguous float32 array of the clip's size."""
    levels, scaled = clip.reshape(1, -1), out.reshape(1, -1)
    for start in range(0, clip.size, _SINGLE_THREAD_PIXELS):
        piece = slice(start, start + _SINGLE_THREAD_PIXELS)
        cv2.LUT(levels[:, piece], table, scaled[:, piece])
