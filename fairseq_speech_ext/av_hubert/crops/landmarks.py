"""Tracks from ready landmarks, which must fit the video's frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...formats.video.decoder import decoding
from ...formats.video.frames import at_rate, stream_frames
from ...formats.video.shots import marking_cuts
from ...problems import DataError, PathLike
from ..config import VIDEO_FPS
from .alignment import FACE_MESH, NO_FACE, POINTS_68, FaceTrack, interpolated, jumps, runs
from .cutting.talks import Segment
from .face_video import FaceVideo
from .landmark_files import read_points
from .networks import FaceNetworks, Region
from .search import find_faces

_CHECKED_FRAMES = 10
_MISFIT = 0.25  # of the distance between the eyes' outer corners


class Landmarks(NamedTuple):
    folder: Path
    size: tuple[int, int] | None = None
    """The width and height of the frames that they were made for; by default, the stored ones."""
    networks: FaceNetworks | None = None
    """With them, the points are checked to lie on a face."""

    def tracks(
        self, video: FaceVideo, utt_id: str | None, segments: Sequence[Segment]
    ) -> tuple[list[FaceTrack], int]:
        """Return a track for each segment, and the video's length at 25 fps.

        The landmarks are those of the whole video `utt_id`, at its own rate, or each segment's.
        """
        shots, shown, size = _scan(video.path)
        made_for = complex(*self.size) if self.size else _stored_size(video.path)
        whole = None if utt_id is None else read_points(self.folder, utt_id, len(shots))
        tracks, all_points = [], np.full((len(shown), 6), np.nan, complex)
        for segment in segments:
            own, name = shown[segment.frames], segment.utt_id
            points = read_points(self.folder, name, len(own)) if whole is None else whole[own]
            if points is None:
                fix = f"Add {name}.pkl, or remove {video.path}."
                raise DataError("has no landmarks", path=self.folder, item=name, fix=fix)
            points = _stretched(points, size, made_for)
            all_points[segment.frames] = points
            tracks.append(_track(points, shots[own]))
        if problem := self._misfit(video, all_points, size, made_for):
            fix = "Give the size of the frames that they were made for, as --landmarks-size W H."
            raise DataError(problem, path=video.path, fix=fix)
        return tracks, len(shown)

    def _misfit(
        self, video: FaceVideo, points: np.ndarray, size: complex, made_for: complex
    ) -> str | None:
        """Say what is wrong if the points mostly lie outside the frame, or never on its faces."""
        known = np.flatnonzero(~np.isnan(points[:, 0]))
        mouths, guess = points[known, -1], ""
        is_inside = (mouths.real >= 0) & (mouths.real < size.real)
        is_inside &= (mouths.imag >= 0) & (mouths.imag < size.imag)
        if self.networks and len(known):
            checked = set(known[np.linspace(0, len(known) - 1, _CHECKED_FRAMES).astype(int)])
            for frame, picture in enumerate(video):
                for face in (
                    _faces(self.networks, picture, points[frame]) if frame in checked else ()
                ):
                    if abs(face - points[frame]).max() < _MISFIT * abs(face[4] - face[1]):
                        return None
                    other = _stretched(made_for, points[frame].mean(), face.mean())
                    guess = f"; they would fit about {_named(other)}"
        start = f"its landmarks do not fit frames of {_named(made_for)}"
        if 2 * is_inside.sum() < len(known):
            reach = _stretched(complex(mouths.real.max(), mouths.imag.max()), made_for, size)
            return f"{start}: the mouth reaches {reach.real:.0f},{reach.imag:.0f}{guess}"
        return f"{start}: they lie on no face{guess}" if guess else None


def _scan(path: PathLike) -> tuple[np.ndarray, np.ndarray, complex]:
    """Return each stored frame's shot, the frames that are shown at 25 fps, and their size."""
    times = []

    def pictures() -> Iterator[np.ndarray]:
        for number, frame in enumerate(stream_frames(path, as_shown=True)):
            times.append(frame._replace(bgr=np.array(number)))
            yield frame.bgr

    marks = [(is_cut, picture.shape) for picture, is_cut in marking_cuts(pictures())]
    cuts, shapes = zip(*marks)
    return np.cumsum(cuts), np.array(list(at_rate(times, VIDEO_FPS))), complex(*shapes[0][1::-1])


def _stored_size(path: PathLike) -> complex:
    with decoding(path) as decoder:
        return complex(*decoder.oriented(np.empty((0, decoder.height, decoder.width))).shape[:0:-1])


def _stretched(points: Any, size: complex, old_size: complex) -> Any:
    """Return points of a frame of `old_size` in a frame of `size`. Pixels' edges stay in place."""
    x = (np.real(points) + 0.5) * (size.real / old_size.real) - 0.5
    y = (np.imag(points) + 0.5) * (size.imag / old_size.imag) - 0.5
    return x + 1j * y


def _track(points: np.ndarray, shots: np.ndarray) -> FaceTrack:
    """Fill the gaps within each shot, whatever their length, as the original does."""
    has_face, stretches = ~np.isnan(points[:, 0]), np.full(len(points), NO_FACE)
    for shot in runs(shots):
        if has_face[shot].any():
            points[shot] = interpolated(points[shot])
            stretches[shot] = shot.start + np.cumsum(jumps(points[shot]))
    return FaceTrack(points, has_face, stretches, POINTS_68)


def _faces(networks: FaceNetworks, picture: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the six points of each face in the picture. The first is sought at `points`."""
    eyes = points[4] - points[1]
    mesh = networks.mesh(
        picture, Region(points[:-1].mean() + 0.2j * eyes, 3 * abs(eyes), np.angle(eyes))
    )
    if mesh is not None and abs(FACE_MESH.reduce(mesh) - points).max() < _MISFIT * abs(eyes):
        yield FACE_MESH.reduce(mesh)
    yield from map(FACE_MESH.reduce, find_faces(networks, picture))


def _named(size: complex) -> str:
    return f"{size.real:.0f}x{size.imag:.0f}"
