"""From one raw video to its clips in the corpus."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...dsp.filterbank import RATE
from ...formats.atomic import write_bytes
from ...formats.audio.clips import read_audio, write_wav
from ...formats.video.frames import video_info, write_video
from ...formats.video.soundtrack import read_soundtrack
from ...problems import DataError, citing
from ...tools.corpus.recordings import Recording
from ..config import VIDEO_FPS
from .alignment import FaceTrack
from .face_models import FaceModels
from .face_video import FaceVideo, crop_mouths, track_face
from .landmarks import landmark_files, read_landmarks
from .networks import FaceNetworks
from .talks import Piece, cut_talk, read_word_times

RECORDS = ".done"
_SAMPLES_PER_FRAME = RATE // VIDEO_FPS


class RawVideo(NamedTuple):
    utt_id: str
    path: Path
    recordings: tuple[Recording, ...]
    """What the corpus says of it, or of each of its `pieces`."""
    audio: Path | None = None
    """Takes the place of the sound track."""
    word_times: Path | None = None
    pieces: tuple[Piece, ...] = ()
    """The corpus's own segments, by their starts. They may leave gaps and overlap."""


class Clip(NamedTuple):
    """What became of a video, or of one piece of it."""

    utt_id: str
    text: str | None
    """Of a piece that was cut by word times. Other text may change without new crops."""
    first_frame: int
    frames: int
    frames_with_face: int
    longest_gap: int
    several_faces: bool
    frames_with_sound: int
    is_kept: bool


@dataclass(frozen=True)
class CropSettings:
    landmarks: Path | None = None
    track_every: int = 1
    max_seconds: float | None = None
    keep_faceless: bool = False


class Cropper:
    """A video is done once `OUT/.done/ID.json` says what its clips were made from."""

    def __init__(self, out: Path, settings: CropSettings, models: FaceModels | None) -> None:
        self.out, self._settings, self._models = out, settings, models

    def video_path(self, utt_id: str) -> Path:
        return self.out / "video" / f"{utt_id}.mp4"

    def finished(self, raw: RawVideo) -> list[Clip] | None:
        """Its clips, if they are there and come from the same files and settings.

        A video that failed has none.
        """
        origin, clips = self._recorded(raw)
        paths = (path for clip in clips for path in self._files(clip))
        return clips if origin == self._origin(raw) and all(map(Path.exists, paths)) else None

    def __call__(self, raw: RawVideo) -> DataError | None:
        origin, (_, stale) = self._origin(raw), self._recorded(raw)
        for path in [self._record(raw), *(path for clip in stale for path in self._files(clip))]:
            path.unlink(missing_ok=True)
        try:
            clips, failure = self._crop(raw), None
        except DataError as error:
            clips, failure = [], error
        write_bytes(self._record(raw), json.dumps([origin, clips]).encode())
        return failure

    def _crop(self, raw: RawVideo) -> list[Clip]:
        words = read_word_times(raw.word_times) if raw.word_times else []
        whole = Piece(raw.utt_id, None)
        pieces = list(raw.pieces) or cut_talk(whole, words, self._settings.max_seconds)
        sound = read_audio(raw.audio, RATE) if raw.audio else read_soundtrack(raw.path, RATE)
        video = FaceVideo(raw.path)
        tracks, length, several_faces = self._track(raw, pieces, video)
        if pieces[-1].first_frame >= length:
            lasts, fix = f"lasts {length / VIDEO_FPS:.2f} s", "Check that they belong together."
            if raw.pieces:
                late = next(each for each in raw.recordings if each.name == pieces[-1].utt_id)
                raise late.cited(DataError(f"starts too late, as {raw.path} {lasts}", fix=fix))
            problem = f"has words until {words[-1].end:.2f} s, but {raw.path} {lasts}"
            raise DataError(problem, path=raw.word_times, fix=fix)
        clips, passes = [], _Passes(video)
        for (utt_id, text, first, _), track in zip(pieces, tracks):
            frames, start = len(track.points), first * _SAMPLES_PER_FRAME
            samples = np.zeros(0) if sound is None else sound[start:][: frames * _SAMPLES_PER_FRAME]
            clip = Clip(
                *(utt_id, text, first, frames, int(track.has_face.sum()), track.longest_gap),
                several_faces=several_faces,
                frames_with_sound=-(-len(samples) // _SAMPLES_PER_FRAME),
                is_kept=frames > 0 and (self._settings.keep_faceless or not track.is_empty),
            )
            if clip.is_kept:
                self._write(clip, crop_mouths(passes.pictures(first, frames), track), samples)
            clips.append(clip)
        return clips

    def _write(self, clip: Clip, crops: Iterable[np.ndarray], samples: np.ndarray) -> None:
        video, *wavs = self._files(clip)
        write_video(video, crops, VIDEO_FPS)
        if (written := video_info(video).frames) != clip.frames:
            video.unlink()
            raise DataError(f"got {written} of {clip.frames} frames", path=video, fix="Run again.")
        for wav in wavs:
            silence = clip.frames * _SAMPLES_PER_FRAME - len(samples)
            write_wav(wav, np.pad(samples, (0, silence)), RATE)

    def _track(
        self, raw: RawVideo, pieces: list[Piece], video: FaceVideo
    ) -> tuple[list[FaceTrack], int, bool]:
        """A track for each piece, the video's length, and whether it shows several faces."""
        if folder := self._settings.landmarks:
            whole_id = None if raw.pieces else raw.utt_id
            return *read_landmarks(folder, whole_id, pieces, video), False
        with citing(raw.path):
            whole, several_faces = track_face(video, self._networks, self._settings.track_every)
        return [whole.part(piece.frames) for piece in pieces], len(whole.points), several_faces

    @cached_property
    def _networks(self) -> FaceNetworks:
        assert self._models
        return FaceNetworks(self._models)

    def _files(self, clip: Clip) -> list[Path]:
        wavs = [self.out / "audio" / f"{clip.utt_id}.wav"] if clip.frames_with_sound else []
        return [self.video_path(clip.utt_id), *wavs] if clip.is_kept else []

    def _record(self, raw: RawVideo) -> Path:
        return self.out / RECORDS / f"{raw.utt_id}.json"

    def _recorded(self, raw: RawVideo) -> tuple[object, list[Clip]]:
        with suppress(OSError, ValueError, TypeError):
            origin, clips = json.loads(self._record(raw).read_bytes())
            return origin, [Clip(*clip) for clip in clips]
        return None, []

    def _origin(self, raw: RawVideo) -> dict[str, object]:
        """Without paths, since each machine may see the files in another place."""
        files = [raw.path, raw.audio, raw.word_times]
        if folder := self._settings.landmarks:
            files += landmark_files(folder, raw.utt_id) + landmark_files(folder, f"{raw.utt_id}_0")
        stamps = list(map(_stamp, files))
        origin = {**asdict(self._settings), "landmarks": bool(folder), "files": stamps}
        return {**origin, "pieces": list(map(list, raw.pieces))} if raw.pieces else origin


class _Passes:
    """Decodes a video once, and once more wherever pieces overlap."""

    def __init__(self, video: FaceVideo) -> None:
        self._video = video
        self._positions: dict[Iterator[np.ndarray], int] = {}

    def pictures(self, first: int, count: int) -> Iterator[np.ndarray]:
        """The caller takes them all."""
        usable = (each for each, position in self._positions.items() if position <= first)
        pictures = next(usable, None) or iter(self._video)
        skipped = first - self._positions.get(pictures, 0)
        self._positions[pictures] = first + count
        return itertools.islice(pictures, skipped, skipped + count)


def _stamp(path: Path | None) -> list[int] | None:
    with suppress(OSError):
        return None if path is None else [(status := path.stat()).st_size, status.st_mtime_ns]
    return None
