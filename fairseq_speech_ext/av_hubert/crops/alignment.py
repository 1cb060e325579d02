"""AV-HuBERT's alignment: from points on a face to the crop around its mouth.

A point is the complex number x + iy, with y downwards and whole numbers at pixel centres.
"""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter

CROP_SIZE = 96
_CANVAS_SIZE = 256
_SMOOTHED_FRAMES = 12
_JUMP = 0.08  # of the distance between the eyes' outer corners, in one frame
_JUMP_OVER_NEIGHBOURS = 3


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
NO_POINTS = np.full(6, np.nan, complex)
NO_FACE, NO_SPEAKER = -1, -2


class FaceTrack(NamedTuple):
    """The face to crop in each frame. A stretch is a run of frames of one face in one shot."""

    points: np.ndarray
    """complex [T, 6] from `Template.reduce`, or NaN in the frames outside all stretches."""
    has_face: np.ndarray
    """bool [T]: whether the face was seen. In a stretch's gaps, the points are interpolated."""
    stretches: np.ndarray
    """int [T]: the number of the frame's stretch, or else `NO_FACE` or `NO_SPEAKER`."""
    template: Template

    def part(self, frames: slice) -> FaceTrack:
        points, has_face, stretches, template = self
        return FaceTrack(points[frames], has_face[frames], stretches[frames], template)

    @property
    def is_empty(self) -> bool:
        return not (self.stretches >= 0).any()


class Alignment(NamedTuple):
    """The scale, rotation and shift that put each frame's face on the canvas.

    In each frame, z lies at `scale * z + shift` on the canvas. All are complex [T].
    """

    scale: np.ndarray
    shift: np.ndarray
    mouth: np.ndarray
    """The mouth's centre on the canvas."""

    def crop(self, picture: np.ndarray, frame: int) -> np.ndarray:
        half = CROP_SIZE // 2
        scale, shift, mouth = (each.item(frame) for each in self)
        x, y = (round(min(max(at, half), _CANVAS_SIZE - half)) for at in (mouth.real, mouth.imag))
        origin = (complex(x - half, y - half) - shift) / scale
        return sample_square(picture, origin, 1 / scale, CROP_SIZE, cv2.BORDER_CONSTANT)


def align(track: FaceTrack) -> Alignment:
    """Fit each frame to the template, by its stable points averaged over its stretch's next frames.

    The frames outside all stretches get NaN.
    """
    stable, targets = track.points[:, :-1].copy(), np.array(track.template.targets)
    for run in runs(track.stretches):
        own = stable[run]
        means = sliding_window_view(own, min(_SMOOTHED_FRAMES, len(own)), 0).mean(axis=2)
        own[:] = means[np.minimum(np.arange(len(own)), len(means) - 1)]
    centred = stable - stable.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        scale = (centred.conj() * (targets - targets.mean())).sum(1) / (abs(centred) ** 2).sum(1)
    shift = targets.mean() - scale * stable.mean(axis=1)
    return Alignment(scale, shift, scale * track.points[:, -1] + shift + track.template.mouth_shift)


def interpolated(values: np.ndarray) -> np.ndarray:
    """Return [T, N] with its rows of NaN filled linearly, and at both ends by repetition."""
    frames, known = np.arange(len(values)), np.flatnonzero(~np.isnan(values[:, 0]))
    return np.stack([np.interp(frames, known, each) for each in values[known].T], axis=1)


def jumps(points: np.ndarray) -> np.ndarray:
    """Return for each frame whether the face has just leapt, as at a cut in one scene."""
    stable = points[:, :-1]
    moves = abs(np.diff(stable, axis=0, prepend=stable[:1])).max(axis=1)
    around = maximum_filter(moves, footprint=[1, 1, 0, 1, 1], mode="constant")
    eye_distances = abs(points[:, 4] - points[:, 1])
    return moves > np.maximum(_JUMP * eye_distances, _JUMP_OVER_NEIGHBOURS * around)


def runs(values: np.ndarray) -> list[slice]:
    """Return the runs of equal values."""
    bounds = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(first, end) for first, end in zip(bounds, bounds[1:]) if first < end]


def longest_run(is_set: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(np.r_[True, ~is_set, True])).max()) - 1


def sample_square(
    picture: np.ndarray, origin: complex, step: complex, size: int, border: int
) -> np.ndarray:
    """Pixel z of the result is the bilinear sample at `origin + step * z`."""
    matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, matrix, (size, size), flags=flags, borderMode=border)
