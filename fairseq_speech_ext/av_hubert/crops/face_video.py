"""One face video as mouth crops."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...formats.video.frames import at_rate, stream_frames
from ...problems import DataError, PathLike, citing
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE, NO_SPEAKER, FaceTrack, align, longest_run, runs
from .networks import FaceNetworks
from .speaker import choose_face
from .speech import measure_speech
from .tracking import MAX_GAP_FRAMES, Faces, track_faces

logger = logging.getLogger(__name__)

_KEPT_BYTES = 64 << 20
_LARGEST_CROP = 132  # the face models take a mouth for a face, so only the size tells them apart
_BLANK_DEVIATION = 0.75  # in grey levels


class FaceVideo:
    """Iterates over its BGR pictures at 25 a second. Only a short video stays in memory."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._kept: list[np.ndarray] = []

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._kept:
            yield from self._kept
            return
        kept: list[np.ndarray] = []
        size = 0
        for picture in at_rate(stream_frames(self.path, as_shown=True), VIDEO_FPS):
            size += picture.nbytes
            kept = [*kept, picture] if size <= _KEPT_BYTES else []
            yield picture
        self._kept = kept


class Mouths:
    """Iterates once over the crop of each frame of a track.

    A frame with no face to crop, with the mouth outside the picture, or with a blank crop, repeats
    a neighbour's crop. `is_repeated` then marks it. If no frame has a crop, all are black.
    """

    def __init__(self, pictures: Iterable[np.ndarray], track: FaceTrack) -> None:
        self._pictures, self._track = pictures, track
        self.is_repeated = np.ones(len(track.points), bool)

    def __iter__(self) -> Generator[np.ndarray, None, None]:
        alignment, last, count = align(self._track), None, 0
        for frame, (mouth, picture) in enumerate(zip(self._track.points[:, -1], self._pictures)):
            if 0 <= mouth.real < picture.shape[1] and 0 <= mouth.imag < picture.shape[0]:
                crop = alignment.crop(picture, frame)
                if cv2.meanStdDev(crop)[1].max() > _BLANK_DEVIATION:
                    last, self.is_repeated[frame] = crop, False
            if last is not None:
                yield from itertools.repeat(last, frame + 1 - count)
                count = frame + 1
        black = np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8)
        yield from itertools.repeat(black, len(self.is_repeated) - count)


def find_all_faces(pictures: Iterable[np.ndarray], networks: FaceNetworks, every: int = 1) -> Faces:
    return track_faces(map(_uncropped, pictures), networks, every)


def _uncropped(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    if max(height, width) <= _LARGEST_CROP:
        raise DataError(
            f"its frames are {width}x{height}, so it looks like a mouth crop already",
            fix="Use it without cropping or, if it shows a whole face, enlarge it.",
        )
    return picture


class MouthFinder(NamedTuple):
    """Crops one recording for a model: the face with the name `face`, or else the speaker's."""

    networks: FaceNetworks
    face: str | None = None

    def __call__(self, pictures: Iterable[np.ndarray], sound: Any, name: PathLike) -> Mouths:
        """Go through `pictures` once, and return the crops, which go through them again."""
        with citing(name):
            faces = find_all_faces(pictures, self.networks)
            track = choose_face(faces, measure_speech(sound, len(faces.shots)), self.face)
            if (track.stretches == NO_SPEAKER).any() and track.is_empty:
                fix = "Name a face with --face, or in Python with crop_mouth='left' or the like."
                raise DataError("no face is clearly the one that speaks", fix=fix)
            if track.is_empty:
                problem = f"no frame shows a face{f' at {self.face}' if self.face else ''}"
                raise DataError(problem, fix="Check the video, or use its audio alone.")
        if longest_run(is_missing := track.stretches < 0) > MAX_GAP_FRAMES:
            gaps = [run for run in runs(is_missing) if is_missing[run.start]]
            times = [f"{gap.start / VIDEO_FPS:.2f}-{gap.stop / VIDEO_FPS:.2f} s" for gap in gaps]
            message = "%s: the speaker is not seen at %s, so no lips are read there"
            logger.warning(message, name, ", ".join(times))
        return Mouths(pictures, track)
