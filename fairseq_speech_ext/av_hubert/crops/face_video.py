"""One face video as mouth crops."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable, Iterator

import cv2
import numpy as np

from ...formats.video.frames import at_rate, stream_frames
from ...problems import DataError, PathLike, citing
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE, FaceTrack, align
from .networks import FaceNetworks
from .tracking import FaceTracker

logger = logging.getLogger(__name__)

LONG_GAP_FRAMES = 10
_KEPT_BYTES = 64 << 20
_LARGEST_CROP = 132  # the face models take a mouth for a face, so only the size tells them apart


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
        for picture in at_rate(stream_frames(self.path), VIDEO_FPS):
            size += picture.nbytes
            kept = [*kept, picture] if size <= _KEPT_BYTES else []
            yield picture
        self._kept = kept

    def frame_numbers(self) -> tuple[int, np.ndarray]:
        """Return how many frames the file has, and which of them each picture is."""
        frames = enumerate(stream_frames(self.path))
        numbers = [frame._replace(bgr=np.array(number)) for number, frame in frames]
        return len(numbers), np.array(list(at_rate(numbers, VIDEO_FPS)))


def track_face(
    pictures: Iterable[np.ndarray], networks: FaceNetworks, every: int = 1
) -> tuple[FaceTrack, bool]:
    """Return the track of one face, and whether there were others."""
    tracker = FaceTracker(networks)
    return tracker.track(map(_uncropped, pictures), every), tracker.saw_several


def _uncropped(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    if max(height, width) <= _LARGEST_CROP:
        raise DataError(
            f"its frames are {width}x{height}, so it looks like a mouth crop already",
            fix="Use it without cropping or, if it shows a whole face, enlarge it.",
        )
    return picture


def find_mouths(
    pictures: Iterable[np.ndarray], networks: FaceNetworks, name: PathLike
) -> tuple[int, Generator[np.ndarray, None, None]]:
    """Return the number of mouth crops, and the crops. It goes through `pictures` twice."""
    with citing(name):
        track, saw_several = track_face(pictures, networks)
        if track.is_empty:
            raise DataError("no frame shows a face", fix="Check the video, or use its audio alone.")
    if track.longest_gap_frames > LONG_GAP_FRAMES:
        logger.warning(
            "%s: no face for %.2f s at a time", name, track.longest_gap_frames / VIDEO_FPS
        )
    if saw_several:
        logger.warning("%s: it shows several faces, and the one taken may not be the speaker", name)
    return len(track.points), crop_mouths(pictures, track)


def crop_mouths(
    pictures: Iterable[np.ndarray], track: FaceTrack
) -> Generator[np.ndarray, None, None]:
    """Yield a crop for each frame of the track. Without a face, whole pictures are shrunk."""
    alignment = None if track.is_empty else align(track)
    for frame, picture in zip(range(len(track.points)), pictures):
        if alignment is None:
            yield cv2.resize(picture, (CROP_SIZE, CROP_SIZE))
        else:
            yield alignment.crop(picture, frame)
