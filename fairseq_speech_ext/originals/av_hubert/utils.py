"""Reading and transforming grey frames [T, H, W]. Random choices use NumPy's global generator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...formats.video.frames import read_grey_video
from ...problems import DataError, PathLike


def load_video(path: PathLike) -> np.ndarray:
    """Return every frame of a video file in grey, as uint8 [T, H, W]."""
    return read_grey_video(path)


class Compose:
    """Applies the transforms in `preprocess` one after another."""

    def __init__(self, preprocess: Sequence[Callable[[np.ndarray], np.ndarray]]) -> None:
        self.preprocess = preprocess

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        for transform in self.preprocess:
            frames = transform(frames)
        return frames


class Normalize:
    """Subtracts `mean` from frames and divides them by `std`."""

    def __init__(self, mean: float, std: float) -> None:
        self.mean, self.std = float(mean), float(std)  # whole numbers would wrap round in uint8

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return (frames - self.mean) / self.std


class CenterCrop:
    """Cuts a window of `size`, which is (height, width), from the centre of each frame."""

    def __init__(self, size: Sequence[int]) -> None:
        self.size = size

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        (height, width), margins = self.size, np.subtract(frames.shape[1:3], self.size)
        if margins.min() < 0:
            found = f"{frames.shape[2]}x{frames.shape[1]}"
            raise DataError(f"the frames are {found}, smaller than the {width}x{height} crop")
        top, left = self._corner(margins)
        return frames[:, top : top + height, left : left + width]

    def _corner(self, margins: np.ndarray) -> np.ndarray:
        return margins // 2


class RandomCrop(CenterCrop):
    """Cuts a window of `size` from one random place in all frames of a clip."""

    def _corner(self, margins: np.ndarray) -> np.ndarray:
        return np.random.randint(margins + 1)


class HorizontalFlip:
    """Mirrors a whole clip with the probability `flip_ratio`."""

    def __init__(self, flip_ratio: float) -> None:
        self.flip_ratio = flip_ratio

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return frames[:, :, ::-1].copy() if np.random.random() < self.flip_ratio else frames
