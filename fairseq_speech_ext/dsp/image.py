"""Crops and scaling of grey uint8 clips [T, H, W]."""

from __future__ import annotations

import cv2
import numpy as np

_SINGLE_THREAD_PIXELS = 1 << 17  # OpenCV starts threads for a look-up of twice as many


def crop_clip(clip: np.ndarray, size: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The centre square; with `rng`, one random square for the clip, mirrored half of the time."""
    _, height, width = clip.shape
    if rng is None:
        top, left, mirror = (height - size) // 2, (width - size) // 2, False
    else:
        top, left = rng.integers((height - size, width - size), endpoint=True)
        mirror = rng.random() < 0.5
    cropped = np.ascontiguousarray(clip[:, top : top + size, left : left + size])
    return cv2.flip(cropped.reshape(-1, size), 1).reshape(cropped.shape) if mirror else cropped


def grey_level_table(mean: float, std: float) -> np.ndarray:
    """(level / 255 - mean) / std for all 256 levels: float64's result at a look-up's cost."""
    return ((np.arange(256) / 255 - mean) / std).astype(np.float32)


def scale_into(out: np.ndarray, clip: np.ndarray, table: np.ndarray) -> None:
    """Write `table[clip]` into a contiguous float32 array of the clip's size."""
    levels, scaled = clip.reshape(1, -1), out.reshape(1, -1)
    for start in range(0, clip.size, _SINGLE_THREAD_PIXELS):
        piece = slice(start, start + _SINGLE_THREAD_PIXELS)
        cv2.LUT(levels[:, piece], table, scaled[:, piece])
