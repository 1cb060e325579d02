"""AV-HuBERT's alignment: from points on a face to the crop around its mouth.

A point is the complex number x + iy, with y downwards and whole numbers at pixel centres.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CROP_SIZE = 96
_CANVAS_SIZE = 256
_SMOOTHED_FRAMES = 12


class Template(NamedTuple):
    """Which of a landmark model's points are used, and where they belong on the canvas."""

    stable: tuple[int, ...]
    """The base of the nose, and the corners of the eyes from left to right."""
    targets: tuple[complex, ...]
    lips: tuple[int, ...]
    mouth_shift: complex = 0

    def reduce(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the five stable points and then the mouth's centre, as complex [6]."""
        return np.append(landmarks[list(self.stable)], landmarks[list(self.lips)].mean())


# The targets are five points of Pingchuan Ma's mean face, as Auto-AVSR publishes it (Apache-2.0).
POINTS_68 = Template(
    stable=(33, 36, 39, 42, 45),
    targets=(
        128.8702 + 137.3025j,
        92.5225 + 94.3688j,
        112.7724 + 94.9436j,
        145.5251 + 94.5350j,
        166.6771 + 93.5656j,
    ),
    lips=tuple(range(48, 68)),
)
# Where the original's alignment puts the mesh's points, on average over seven GRID talkers.
FACE_MESH = Template(
    stable=(2, 33, 133, 362, 263),
    targets=(129.3 + 135.7j, 89.0 + 92.7j, 113.4 + 93.9j, 144.8 + 93.9j, 169.3 + 92.6j),
    lips=(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87),
    mouth_shift=0.7j,
)
NO_FACE = np.full(6, np.nan, complex)


class FaceTrack(NamedTuple):
    points: np.ndarray
    """complex [T, 6] from `Template.reduce`, or `NO_FACE` where they are to be interpolated."""
    has_face: np.ndarray
    """bool [T]. A frame that was not looked at counts like the one before it."""
    template: Template

    def part(self, frames: slice) -> FaceTrack:
        return self._replace(points=self.points[frames], has_face=self.has_face[frames])

    @property
    def is_empty(self) -> bool:
        return bool(np.isnan(self.points).all())

    @property
    def longest_gap_frames(self) -> int:
        return int(np.diff(np.flatnonzero(np.r_[True, self.has_face, True])).max()) - 1


class Alignment(NamedTuple):
    """In each frame, z lies at `scale * z + shift` on the canvas. All are complex [T]."""

    scale: np.ndarray
    shift: np.ndarray
    mouth: np.ndarray
    """The mouth's centre on the canvas."""

    def crop(self, picture: np.ndarray, frame: int) -> np.ndarray:
        half = CROP_SIZE // 2
        centre = [self.mouth[frame].real, self.mouth[frame].imag]
        corner = complex(*np.rint(np.clip(centre, half, _CANVAS_SIZE - half)) - half)
        origin = (corner - self.shift[frame]) / self.scale[frame]
        return sample_square(picture, origin, 1 / self.scale[frame], CROP_SIZE, cv2.BORDER_CONSTANT)


def align(track: FaceTrack) -> Alignment:
    """Fit each frame to the template, by its stable points averaged over the frames ahead."""
    frames, known = np.arange(len(track.points)), np.flatnonzero(~np.isnan(track.points[:, 0]))
    points = np.stack([np.interp(frames, known, each) for each in track.points[known].T], axis=1)
    means = sliding_window_view(points[:, :-1], min(_SMOOTHED_FRAMES, len(frames)), 0).mean(axis=2)
    stable, targets = means[np.minimum(frames, len(means) - 1)], np.array(track.template.targets)
    centred = stable - stable.mean(axis=1, keepdims=True)
    scale = (centred.conj() * (targets - targets.mean())).sum(1) / (abs(centred) ** 2).sum(1)
    shift = targets.mean() - scale * stable.mean(axis=1)
    return Alignment(scale, shift, scale * points[:, -1] + shift + track.template.mouth_shift)


def sample_square(
    picture: np.ndarray, origin: complex, step: complex, size: int, border: int
) -> np.ndarray:
    """Pixel z of the result is the bilinear sample at `origin + step * z`."""
    matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, matrix, (size, size), flags=flags, borderMode=border)
