"""Crops of grey uint8 clips [T, H, W]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels import kernels


class Crop(NamedTuple):
    top: int
    left: int
    mirror: bool


def draw_crop(shape: Sequence[int], size: int, rng: np.random.Generator | None = None) -> Crop:
    """Return the centre square or, with `rng`, a random one that is mirrored half of the time."""
    height, width = shape
    if rng is None:
        return Crop((height - size) // 2, (width - size) // 2, False)
    top, left = int(rng.integers(height - size + 1)), int(rng.integers(width - size + 1))
    return Crop(top, left, rng.random() < 0.5)


def centre_crop(clip: np.ndarray, size: int) -> np.ndarray:
    out = np.empty((len(clip), size, size), np.uint8)
    kernels.crop_frames(out, np.ascontiguousarray(clip), *draw_crop(clip.shape[1:], size), 0, 1)
    return out
