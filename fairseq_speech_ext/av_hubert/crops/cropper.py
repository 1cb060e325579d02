"""From one raw video to its clips in the corpus."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...api import DataError, Recording, citing
from ...dsp.filterbank import RATE
from ...formats.atomic import stays_inside
from ...formats.audio.clips import read_audio, write_wav
from ...formats.video.frames import video_info, write_video
from ...formats.video.soundtrack import read_soundtrack
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE, NO_FACE, NO_SPEAKER, FaceTrack, longest_run
from .cutting.long_videos import cut_at_pauses, cut_by_subtitles
from .cutting.subtitles import read_subtitles
from .cutting.talks import WHOLE_UNDER_FRAMES, Segment, Word, cut_talk, read_word_times
from .face_models import FaceModels
from .face_video import FaceVideo, Mouths, find_all_faces
from .landmark_files import landmark_files
from .landmarks import Landmarks
from .networks import FaceNetworks
from .speaker import choose_face
from .speech import SAMPLES_PER_FRAME, Speech, measure_speech
from .tracking import MAX_GAP_FRAMES, Faces

MARKS = 3


class RawVideo(NamedTuple):
    utt_id: str
    path: Path
    recordings: tuple[Recording, ...]
    """What the corpus says of the video, or of each of its `segments`."""
    audio: Path | None = None
    """A file that takes the place of the sound track."""
    word_times: Path | None = None
    subtitles: tuple[Path, ...] = ()
    segments: tuple[Segment, ...] = ()
    """The corpus's own segments, ordered by their starts. They may leave gaps and overlap."""


class Clip(NamedTuple):
    """What became of a video, or of one of its segments."""

    utt_id: str
    text: str | None
    """The words from word times or subtitles. All other text comes from the corpus."""
    first_frame: int
    frames: int
    frames_with_face: int
    longest_gap_frames: int
    several_faces: bool
    frames_with_sound: int
    marks: list[list[int]]
    """For the contact sheet: some of the video's frames, each with its face's x, y and size."""
    flaw: str
    """Why it is left out, or would be without --keep-faceless."""
    is_kept: bool = False
    repeated_frames: int = 0

    @property
    def video_name(self) -> str:
        return f"video/{self.utt_id}.mp4"


@dataclass
class Cropper:
    """Crops videos by the `landmarks` in a folder or, without them, by the `face_models`."""

    landmarks: Path | None = None
    landmarks_size: tuple[int, int] | None = None
    face: str | None = None
    track_every: int = 1
    max_seconds: int | None = None
    keep_faceless: bool = False
    face_models: FaceModels | None = None

    def side_files(self, raw: RawVideo) -> list[Path]:
        """Return the files that `crop` reads besides the video and its sound."""
        files = [*raw.subtitles, *([raw.word_times] if raw.word_times else [])]
        if self.landmarks:
            ids = [raw.utt_id]
            with suppress(DataError):  # `crop` reports bad word times, for this video alone
                ids += [segment.utt_id for segment in self._listed_segments(raw)]
            files += [path for each in ids for path in landmark_files(self.landmarks, each)]
        return list(dict.fromkeys(files))

    def crop(self, raw: RawVideo, folder: Path) -> list[Clip]:
        """Write `video/ID.mp4` and `audio/ID.wav` of each of the video's clips into the folder."""
        for each in raw.recordings:
            if not (stays_inside(each.name) and each.name.isprintable()):
                fix = "Rename it, without tabs, line breaks, '..' or a leading '/'."
                raise DataError("cannot name a clip", path=each.path, item=each.name, fix=fix)
        return list(self._write_clips(raw, folder))

    def _listed_segments(self, raw: RawVideo) -> list[Segment]:
        """Return the segments that the corpus's lists or word times give, if they give any."""
        if raw.word_times and (words := read_word_times(raw.word_times)):
            return cut_talk(Segment(raw.utt_id, None), words, self.max_seconds)
        return list(raw.segments)

    def _write_clips(self, raw: RawVideo, folder: Path) -> Iterator[Clip]:
        listed, video = self._listed_segments(raw), FaceVideo(raw.path)
        segments = listed or [Segment(raw.utt_id, None)]
        cues = read_subtitles(raw.subtitles) if raw.subtitles and not listed else []
        sound = read_audio(raw.audio, RATE) if raw.audio else read_soundtrack(raw.path, RATE)
        tracks, speech, faces = self._track(raw, segments, video, sound)
        _require_in_time(raw, segments[-1], cues, len(speech.is_heard))
        parts = [(segment, track, "") for segment, track in zip(segments, tracks)]
        passes = _Passes(video)
        for segment, track, flaw in parts if listed else self._cut(raw, cues, tracks[0], speech):
            flaw = flaw or _flaw(track)
            must_stay = self.keep_faceless and (listed or segment.utt_id == raw.utt_id)
            if must_stay and flaw and faces:
                track = choose_face(faces, speech, self.face or "largest").part(segment.frames)
            first, frames = segment.first_frame, len(track.points)
            samples = np.zeros(0) if sound is None else sound[first * SAMPLES_PER_FRAME :]
            samples = samples[: frames * SAMPLES_PER_FRAME]
            clip = Clip(
                *(segment.utt_id, segment.text, first, frames),
                frames_with_face=int(track.has_face.sum()),
                longest_gap_frames=longest_run(~track.has_face),
                several_faces=bool(
                    faces and ((faces.tracks[segment.frames] >= 0).sum(1) > 1).any()
                ),
                frames_with_sound=-(-len(samples) // SAMPLES_PER_FRAME),
                marks=_marks(track, first),
                flaw=flaw,
            )
            if not flaw or (must_stay and frames):
                clip = self._write(folder, clip, passes.pictures(first, frames), track, samples)
            yield clip

    def _track(
        self, raw: RawVideo, segments: list[Segment], video: FaceVideo, sound: np.ndarray | None
    ) -> tuple[list[FaceTrack], Speech, Faces | None]:
        """Return each segment's track, the whole video's speech, and its faces if we found them."""
        if self.landmarks:
            networks = self._networks if self.face_models else None
            landmarks = Landmarks(self.landmarks, self.landmarks_size, networks)
            tracks, length = landmarks.tracks(video, None if raw.segments else raw.utt_id, segments)
            return tracks, measure_speech(sound, length), None
        with citing(raw.path):
            faces = find_all_faces(video, self._networks, self.track_every)
        speech = measure_speech(sound, len(faces.shots))
        whole = choose_face(faces, speech, self.face)
        return [whole.part(each.frames) for each in segments], speech, faces

    def _cut(
        self, raw: RawVideo, cues: list[Word], track: FaceTrack, speech: Speech
    ) -> Iterator[tuple[Segment, FaceTrack, str]]:
        """Yield the segments of a video that the corpus does not cut, with tracks and flaws."""
        frames, has_text = len(track.points), bool(raw.recordings[0].text)
        limit = self.max_seconds and self.max_seconds * VIDEO_FPS
        is_short = frames < WHOLE_UNDER_FRAMES and frames <= (limit or frames)
        if is_short or (has_text and not cues):
            text = " ".join(cue.text for cue in cues) if cues and not has_text else None
            yield Segment(raw.utt_id, text), track, ""
            return
        arguments = track.stretches, speech, limit
        spans = cut_by_subtitles(cues, *arguments) if cues else cut_at_pauses(*arguments)
        for number, (first, end, text, flaw) in enumerate(spans):
            segment = Segment(f"{raw.utt_id}_{number}", text, first, end)
            yield segment, track.part(segment.frames), flaw

    def _write(
        self,
        folder: Path,
        clip: Clip,
        pictures: Iterator[np.ndarray],
        track: FaceTrack,
        samples: np.ndarray,
    ) -> Clip:
        """Write a clip's files unless too many crops are blank, and return what became of it."""
        mouths, path = Mouths(pictures, track), folder / clip.video_name
        shrunk = (cv2.resize(picture, (CROP_SIZE, CROP_SIZE)) for picture in pictures)
        # Ready landmarks give the original's own crops, so they get its encoder too.
        quickly = not self.landmarks
        write_video(path, shrunk if track.is_empty else mouths, VIDEO_FPS, quickly=quickly)
        if (written := video_info(path).frames) != clip.frames:
            raise DataError(f"got {written} of {clip.frames} frames", path=path, fix="Run again.")
        if not track.is_empty:
            clip = clip._replace(repeated_frames=int(mouths.is_repeated.sum()))
            if _are_too_many(mouths.is_repeated):
                clip = clip._replace(flaw=clip.flaw or "the crops are blank or outside the frame")
                if not self.keep_faceless:
                    path.unlink()
                    return clip
        if clip.frames_with_sound:
            silence = clip.frames * SAMPLES_PER_FRAME - len(samples)
            write_wav(folder / "audio" / f"{clip.utt_id}.wav", np.pad(samples, (0, silence)), RATE)
        return clip._replace(is_kept=True)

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


def _flaw(track: FaceTrack) -> str:
    """Return why a track gives no clip, or the empty string."""
    if not (track.is_empty or _are_too_many(track.stretches < 0)):
        return ""
    has_doubt = (track.stretches == NO_SPEAKER).sum() > (track.stretches == NO_FACE).sum()
    reason = "no face is clearly the speaker's" if has_doubt else "no face"
    return reason if track.is_empty else f"{reason} in a part"


def _are_too_many(is_missing: np.ndarray) -> bool:
    return longest_run(is_missing) > MAX_GAP_FRAMES or bool(is_missing.mean() > 0.5)


def _marks(track: FaceTrack, first_frame: int) -> list[list[int]]:
    count, marks = len(track.points), []
    for frame in range(count // (2 * MARKS), count, max(-(-count // MARKS), 1)):
        nose, left, _, _, right, _ = np.nan_to_num(track.points[frame])
        marks.append([first_frame + frame, *map(int, (nose.real, nose.imag, abs(right - left)))])
    return marks


def _require_in_time(raw: RawVideo, last: Segment, cues: list[Word], frames: int) -> None:
    start = cues[-1].start if cues else last.first_frame / VIDEO_FPS
    if start >= frames / VIDEO_FPS:
        problem = (
            f"the {'subtitle' if cues else 'segment'} at {start:.2f} s starts too late, as "
            f"{raw.path} lasts {frames / VIDEO_FPS:.2f} s"
        )
        path = raw.subtitles[0] if cues else raw.word_times
        error = DataError(problem, path=path, fix="Check that they belong together.")
        listed = (each.cited(error) for each in raw.recordings if each.name == last.utt_id)
        raise error if cues else next(listed, error)
