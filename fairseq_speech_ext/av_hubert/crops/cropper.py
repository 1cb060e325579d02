"""From one raw video to its clips in the corpus."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...api import DataError, Recording, citing
from ...dsp.filterbank import RATE
from ...formats.atomic import stays_inside
from ...formats.audio.clips import read_audio, write_wav
from ...formats.video.frames import video_info, write_video
from ...formats.video.soundtrack import read_soundtrack
from ..config import VIDEO_FPS
from .alignment import FaceTrack
from .face_models import FaceModels
from .face_video import FaceVideo, crop_mouths, track_face
from .landmarks import landmark_files, read_landmarks
from .networks import FaceNetworks
from .talks import Segment, cut_talk, read_word_times

_SAMPLES_PER_FRAME = RATE // VIDEO_FPS


class RawVideo(NamedTuple):
    utt_id: str
    path: Path
    recordings: tuple[Recording, ...]
    """What the corpus says of the video, or of each of its `segments`."""
    audio: Path | None = None
    """A file that takes the place of the sound track."""
    word_times: Path | None = None
    segments: tuple[Segment, ...] = ()
    """The corpus's own segments, ordered by their starts. They may leave gaps and overlap."""


class Clip(NamedTuple):
    """What became of a video, or of one of its segments."""

    utt_id: str
    text: str | None
    """The words of a segment that was cut by word times. All other text comes from the corpus."""
    first_frame: int
    frames: int
    frames_with_face: int
    longest_gap_frames: int
    several_faces: bool
    frames_with_sound: int
    is_kept: bool

    @property
    def video_name(self) -> str:
        return f"video/{self.utt_id}.mp4"


@dataclass
class Cropper:
    """Crops videos by the `landmarks` in a folder or, without them, by the `face_models`."""

    landmarks: Path | None
    track_every: int
    max_seconds: float | None
    keep_faceless: bool
    face_models: FaceModels | None = None

    def side_files(self, raw: RawVideo) -> list[Path]:
        """Return the files that `crop` reads besides the video and its sound."""
        files = [raw.word_times] if raw.word_times else []
        if self.landmarks:
            ids = [raw.utt_id]
            with suppress(DataError):  # `crop` reports bad word times, for this video alone
                ids += [segment.utt_id for segment in self._segments(raw)]
            files += [path for each in ids for path in landmark_files(self.landmarks, each)]
        return list(dict.fromkeys(files))

    def crop(self, raw: RawVideo, folder: Path) -> list[Clip]:
        """Write `video/ID.mp4` and `audio/ID.wav` of each of the video's clips into the folder."""
        for each in raw.recordings:
            if not (stays_inside(each.name) and each.name.isprintable()):
                fix = "Rename it, without tabs, line breaks, '..' or a leading '/'."
                raise DataError("cannot name a clip", path=each.path, item=each.name, fix=fix)
        return list(self._write_clips(raw, folder))

    def _segments(self, raw: RawVideo) -> list[Segment]:
        words = read_word_times(raw.word_times) if raw.word_times else []
        return list(raw.segments) or cut_talk(Segment(raw.utt_id, None), words, self.max_seconds)

    def _write_clips(self, raw: RawVideo, folder: Path) -> Iterator[Clip]:
        segments, video = self._segments(raw), FaceVideo(raw.path)
        sound = read_audio(raw.audio, RATE) if raw.audio else read_soundtrack(raw.path, RATE)
        tracks, length, several_faces = self._track(raw, segments, video)
        if segments[-1].first_frame >= length:
            raise _too_late(raw, segments[-1], length)
        passes = _Passes(video)
        for (utt_id, text, first, _), track in zip(segments, tracks):
            frames, start = len(track.points), first * _SAMPLES_PER_FRAME
            samples = np.zeros(0) if sound is None else sound[start:][: frames * _SAMPLES_PER_FRAME]
            clip = Clip(
                *(utt_id, text, first, frames, int(track.has_face.sum()), track.longest_gap_frames),
                several_faces=several_faces,
                frames_with_sound=-(-len(samples) // _SAMPLES_PER_FRAME),
                is_kept=frames > 0 and (self.keep_faceless or not track.is_empty),
            )
            if clip.is_kept:
                _write(folder, clip, crop_mouths(passes.pictures(first, frames), track), samples)
            yield clip

    def _track(
        self, raw: RawVideo, segments: list[Segment], video: FaceVideo
    ) -> tuple[list[FaceTrack], int, bool]:
        """Return each segment's track, the video's length, and whether it shows several faces."""
        if self.landmarks:
            whole_id = None if raw.segments else raw.utt_id
            return *read_landmarks(self.landmarks, whole_id, segments, video), False
        with citing(raw.path):
            whole, several_faces = track_face(video, self._networks, self.track_every)
        return [whole.part(each.frames) for each in segments], len(whole.points), several_faces

    @cached_property
    def _networks(self) -> FaceNetworks:
        assert self.face_models
        return FaceNetworks(self.face_models)


class _Passes:
    """Decodes a video once, and once more wherever segments overlap."""

    def __init__(self, video: FaceVideo) -> None:
        self._video = video
        self._positions: dict[Iterator[np.ndarray], int] = {}

    def pictures(self, first: int, count: int) -> Iterator[np.ndarray]:
        """Yield `count` pictures from frame `first` on. The caller must take them all."""
        usable = (each for each, position in self._positions.items() if position <= first)
        pictures = next(usable, None) or iter(self._video)
        skipped = first - self._positions.get(pictures, 0)
        self._positions[pictures] = first + count
        return itertools.islice(pictures, skipped, skipped + count)


def _write(folder: Path, clip: Clip, crops: Iterable[np.ndarray], samples: np.ndarray) -> None:
    write_video(video := folder / clip.video_name, crops, VIDEO_FPS)
    if (written := video_info(video).frames) != clip.frames:
        raise DataError(f"got {written} of {clip.frames} frames", path=video, fix="Run again.")
    if clip.frames_with_sound:
        silence = clip.frames * _SAMPLES_PER_FRAME - len(samples)
        write_wav(folder / "audio" / f"{clip.utt_id}.wav", np.pad(samples, (0, silence)), RATE)


def _too_late(raw: RawVideo, segment: Segment, frames: int) -> DataError:
    problem = (
        f"the segment at {segment.first_frame / VIDEO_FPS:.2f} s starts too late, as {raw.path} "
        f"lasts {frames / VIDEO_FPS:.2f} s"
    )
    error = DataError(problem, path=raw.word_times, fix="Check that they belong together.")
    listed = (each.cited(error) for each in raw.recordings if each.name == segment.utt_id)
    return next(listed, error)
