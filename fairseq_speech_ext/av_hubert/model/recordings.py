"""A recording's files or arrays as the model's input, read front to back in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Union

import cv2
import numpy as np
import soxr
import torch

from ...dsp.filterbank import BANDS, HOP, RATE, log_filterbank
from ...dsp.image import centre_crop
from ...formats import limits
from ...formats.audio.clips import INT16_SCALE, mix_down
from ...formats.audio.decoder import AudioStream
from ...formats.audio.stream import stream_audio
from ...formats.video.container import is_video
from ...formats.video.frames import VideoInfo, stream_frames, video_info
from ...formats.video.soundtrack import stream_soundtrack
from ...kernels.reference import grey_level_table
from ...problems import ConfigError, DataError, PathLike
from ..config import MODALITIES, VIDEO_FPS, AVHubertTaskConfig, require_trained_modalities
from ..crops.alignment import CROP_SIZE
from ..crops.face_video import FaceVideo, MouthFinder
from ..data.expectations import require_same_length, require_usable_video
from ..data.features import audio_frames

Media = Union[PathLike, np.ndarray, torch.Tensor]

_SAMPLES_PAST_HOP = 240  # a filterbank frame is this much longer than its hop
_MOST_CHANNELS = 8
_LOUDEST = 16  # decoders overshoot 1, but beyond this the floats are on an integer's scale
_NEVER = 1 << 62
_VIDEO_ARRAY = "the video array"


class Clip(NamedTuple):
    audio: Media | None
    video: Media | None
    sample_rate: int = RATE
    """The rate of `audio`, if that is an array."""
    mouth_finder: MouthFinder | None = None
    """With one, `video` shows whole faces."""


class Recording:
    """An open clip. Its files close with `stack`."""

    def __init__(self, clip: Clip, config: AVHubertTaskConfig, stack: ExitStack) -> None:
        if clip.audio is None and clip.video is None:
            raise ConfigError("give audio, video or both")
        given = [name for name in MODALITIES if getattr(clip, name) is not None]
        require_trained_modalities(given, config.modalities, config.allow_new_modality)
        # A sound track keeps time with its own pictures, however early it ends.
        self._has_own_sound = _is_path(clip.audio) and str(clip.audio) == str(clip.video)
        self._config, self._pictures, self._samples = config, None, None
        self.frame_rate = RATE / HOP / config.stack_order_audio
        if clip.audio is not None:
            self._samples = _open_audio(clip.audio, clip.sample_rate, stack)
        if clip.video is not None:
            video: Any = clip.video
            self._name = os.fspath(video) if _is_path(video) else _VIDEO_ARRAY
            if clip.mouth_finder:
                self._info, pictures = _open_face_video(clip, clip.mouth_finder, stack)
            else:
                self._info, pictures = _open_video(video, stack)
            require_usable_video(self._name, self._info, config)
            crops = (centre_crop(picture[None], config.image_crop_size) for picture in pictures)
            self._pictures, self.frame_rate = AudioStream(crops), VIDEO_FPS

    def read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """Return these frames, or all up to the end, as `audio` [F, T] and `video` [1, T, S, S].

        `start` may not decrease between reads.
        """
        config, source, frames = self._config, {}, None
        if self._pictures is not None:
            crops = self._pictures[start:stop]
            levels = grey_level_table(config.image_mean, config.image_std)
            source["video"], frames = levels[crops][None], len(crops)
        if self._samples is not None:
            first, last = start * config.stack_order_audio, stop * config.stack_order_audio
            lead = min(first, 1)  # pre-emphasis needs the sample before
            samples = self._samples[(first - lead) * HOP : last * HOP + _SAMPLES_PAST_HOP]
            rows = log_filterbank(samples * INT16_SCALE)[lead:]
            rows = rows if len(rows) else np.zeros((1, BANDS), np.float32)  # the video goes on
            source["audio"] = audio_frames(rows, config, frames).T
        return source

    def finish(self) -> None:
        """Read the audio to its end, and raise if it is not as long as the video."""
        if self._pictures is not None and self._samples is not None and not self._has_own_sound:
            self._samples[_NEVER:_NEVER]  # only the end shows the length
            require_same_length(self._name, self._info.frames, self._samples.decoded, self._config)


def _is_path(media: Any) -> bool:
    return isinstance(media, (str, os.PathLike))


def _as_array(media: Any, modality: str) -> np.ndarray:
    if isinstance(media, torch.Tensor):
        media = (media.float() if media.is_floating_point() else media).detach().cpu().numpy()
    if not isinstance(media, np.ndarray):
        raise ConfigError(
            f"{modality} is of type {type(media).__name__}, expected a path, an array or a tensor"
        )
    return media


def _open_audio(audio: Any, rate: int, stack: ExitStack) -> AudioStream:
    """Open the audio as a stream of mono float32 samples at 16 kHz."""
    if not _is_path(audio):
        samples = _samples_of(_as_array(audio, "audio"), rate)
        blocks = (samples[start : start + RATE] for start in range(0, len(samples), RATE))
        return AudioStream(blocks)
    if not is_video(audio):
        return stack.enter_context(stream_audio(audio, RATE))
    stream = AudioStream(stack.enter_context(closing(stream_soundtrack(audio, RATE))))
    if not len(stream[0:1]):
        raise DataError(
            "has no sound track", path=audio, fix="Give the audio as a file of its own."
        )
    return stream


def _samples_of(array: np.ndarray, rate: int) -> np.ndarray:
    found = f"the audio array is {array.dtype} {list(array.shape)}"
    if not limits.MIN_SAMPLE_RATE <= rate <= limits.MAX_SAMPLE_RATE:
        raise ConfigError(f"sample_rate is {rate}, expected a rate in Hz such as {RATE}")
    block = array[:, None] if array.ndim == 1 else array
    if block.ndim == 2 and len(block) < block.shape[1]:
        block = block.T
    if block.ndim != 2 or not 0 < block.shape[1] <= _MOST_CHANNELS or not len(block):
        raise DataError(
            f"{found}, expected the samples of one clip: [N], [N, channels] or [channels, N]",
            fix="Give several clips as a list, and filterbanks to extract_features.",
        )
    if not (array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)):
        raise DataError(f"{found}, expected floats, int16 or int32")
    if array.dtype.kind == "f" and not (peak := np.abs(array).max()) <= _LOUDEST:
        raise DataError(
            f"{found} and reaches {peak:g}, expected finite values in [-1, 1]",
            fix=f"Divide samples on the 16-bit scale by {INT16_SCALE}.",
        )
    samples = mix_down(block)
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def _open_video(video: Any, stack: ExitStack) -> tuple[VideoInfo, Iterator[np.ndarray]]:
    """Return the video's size and times, and its pictures as grey uint8 [H, W]."""
    if _is_path(video):
        frames: Any = stream_frames(video)
        stack.callback(frames.close)
        return video_info(video), (cv2.cvtColor(each.bgr, cv2.COLOR_BGR2GRAY) for each in frames)
    array = _frames_of(video)
    shape = array.shape
    info = VideoInfo(shape[0], shape[1], shape[2], np.arange(shape[0]) / VIDEO_FPS)
    if shape[3:] == (3,):
        return info, (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in array)
    return info, iter(array.reshape(shape[:3]))


def _open_face_video(
    clip: Clip, find_mouths: MouthFinder, stack: ExitStack
) -> tuple[VideoInfo, Iterator[np.ndarray]]:
    """Return the size, times and grey pictures of the speaker's mouth, at 25 frames a second."""
    video: Any = clip.video
    with ExitStack() as sounds:
        sound = None if clip.audio is None else _open_audio(clip.audio, clip.sample_rate, sounds)
        if _is_path(video):
            if sound is None:  # it tells who speaks, even if the model is not to hear it
                sound = AudioStream(sounds.enter_context(closing(stream_soundtrack(video, RATE))))
            mouths = find_mouths(FaceVideo(video), sound, video)
        else:
            array = _frames_of(video)
            size = array.shape[:3]
            bgr = np.broadcast_to(array.reshape(*size, -1)[..., ::-1], (*size, 3))
            mouths = find_mouths(bgr, sound, _VIDEO_ARRAY)
    frames, crops = len(mouths.is_repeated), stack.enter_context(closing(iter(mouths)))
    info = VideoInfo(frames, CROP_SIZE, CROP_SIZE, np.arange(frames) / VIDEO_FPS)
    return info, (cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in crops)


def _frames_of(video: Any) -> np.ndarray:
    array = _as_array(video, "video")
    shape = array.shape
    if array.dtype != np.uint8 or len(shape) < 3 or shape[3:] not in ((), (1,), (3,)) or 0 in shape:
        raise DataError(
            f"{_VIDEO_ARRAY} is {array.dtype} {list(shape)}, expected uint8 frames: grey "
            "[T, H, W] or RGB [T, H, W, 3]",
            fix="Give several clips as a list, and scaled frames to extract_features.",
        )
    return array
