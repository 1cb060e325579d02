"""Video files as frames, turned and mirrored as a player shows them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np

from ...problems import DataError, PathLike
from .. import limits
from ..atomic import atomic_file
from ..binary import require_readable
from .container import ENCODE_AGAIN
from .decoder import Decoder, decoding
from .display import shown_frames, shown_width
from .pixels import Converter

_TRUSTED_BYTES = 64 << 20  # set aside on a header's word
_ROUNDING_SECONDS = 1e-6  # so that floats do not decide a tie


class VideoInfo(NamedTuple):
    frames: int
    height: int
    width: int
    seconds: np.ndarray
    """When each frame is shown, from the first."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames, self.height, self.width


class TimedFrame(NamedTuple):
    seconds: float
    """The time since the first frame, where `read_soundtrack` starts too."""
    duration: float
    """The seconds for which the file says to show it, or 0."""
    bgr: np.ndarray
    """The picture, as uint8 [H, W, 3]."""


def video_info(path: PathLike) -> VideoInfo:
    """Return a video's size and frame times. An ordinary MP4 file is not decoded to its end."""
    with decoding(path) as decoder:
        if times := decoder.listed_times():
            return _info(decoder, times)
    with decoding(path) as decoder:
        return _info(decoder, [frame.pts for frame in decoder])


def read_grey_clip(path: PathLike) -> tuple[np.ndarray, VideoInfo]:
    """Return every frame as uint8 [T, H, W], with OpenCV's RGB-to-grey weights."""
    with decoding(path) as decoder:
        size, pixels, times = (decoder.height, decoder.width), decoder.height * decoder.width, []
        require_readable(decoder.track.frames * pixels)  # before any of it is decoded
        grey = np.empty((min(decoder.track.frames, _TRUSTED_BYTES // pixels), *size), np.uint8)
        for number, frame in enumerate(decoder):
            require_readable((number + 1) * pixels)
            if number == len(grey):
                grey.resize((number + 1 + number // 8, *size), refcheck=False)
            decoder.converter.grey_into(grey[number], frame)
            times.append(frame.pts)
        return decoder.oriented(grey[: len(times)]), _info(decoder, times)


def read_grey_video(path: PathLike) -> np.ndarray:
    return read_grey_clip(path)[0]


def stream_frames(path: PathLike, *, as_shown: bool = False) -> Iterator[TimedFrame]:
    """Yield the frames of a file of any length, one at a time.

    With `as_shown` they are also deinterlaced, tone-mapped and given square pixels, as needed.
    """
    with decoding(path) as decoder:
        converter = Converter(decoder.height, shown_width(decoder) if as_shown else decoder.width)
        latest = 0.0
        for number, frame in enumerate(shown_frames(decoder) if as_shown else decoder):
            seconds = (frame.pts - decoder.first.pts) * decoder.tick
            if seconds < latest - 1:
                raise DataError(f"its frames jump back in time at {latest:.2f} s", fix=ENCODE_AGAIN)
            latest, duration = max(latest, seconds), (frame.duration or 0) * decoder.tick
            if latest + duration > number + limits.MAX_GAP_SECONDS:  # `at_rate` would fill it all
                problem = f"has only {number + 1} frames in {latest + duration:.0f} s"
                raise DataError(problem, fix=ENCODE_AGAIN)
            picture = converter.bgr(frame)
            yield TimedFrame(latest, duration, decoder.oriented(picture[None])[0])


def at_rate(frames: Iterable[TimedFrame], fps: float) -> Iterator[np.ndarray]:
    """Yield for each multiple of 1 / `fps` seconds the nearest frame, as FFmpeg's `fps` does.

    A frame stays until the next one is due. Repeats are the same array.
    """
    count, held, step = 0, None, 1 / fps
    for frame in frames:
        if held is not None:
            step = frame.seconds - held.seconds
            while count + 0.5 <= (frame.seconds + _ROUNDING_SECONDS) * fps:
                yield held.bgr
                count += 1
        held = frame
    if held is not None:
        end = held.seconds + (held.duration or step) + _ROUNDING_SECONDS
        yield from itertools.repeat(held.bgr, max(int(end * fps + 0.5), 1) - count)


def write_video(
    path: PathLike,
    pictures: Iterable[np.ndarray],
    fps: int,
    *,
    codec: str = "libx264",
    pixels: str = "yuv444p",
    quickly: bool = False,
) -> None:
    """Write grey [H, W] or BGR [H, W, 3] pictures as they come. The defaults are AV-HuBERT's.

    `quickly` makes H.264 with the same error in under half the time, but a larger file.
    """
    x264 = {"preset": "veryfast", "crf": "17.5"} if quickly else {"crf": "20"}
    x264["x264-params"] = "cpu-independent=1"  # or with AVX-512, values differ from run to run
    quality = x264 if codec == "libx264" else {"qmax": "3"}
    with atomic_file(path) as partial, av.open(partial, "w") as container:
        track: Any = None
        for picture in pictures:
            if track is None:
                track = container.add_stream(codec, fps, {**quality, "threads": "1"})
                encoder = track.codec_context
                (encoder.height, encoder.width), encoder.pix_fmt = picture.shape[:2], pixels
            frame = av.VideoFrame.from_ndarray(picture, "gray" if picture.ndim == 2 else "bgr24")
            container.mux(track.encode(frame))
        if track is None:
            raise DataError("would hold no frame", path=path)
        container.mux(track.encode())


def write_grey_video(path: PathLike, frames: np.ndarray, fps: int) -> None:
    """Write uint8 [T, H, W] as MPEG-4, which every build of FFmpeg can encode."""
    write_video(path, frames, fps, codec="mpeg4", pixels="yuv420p")


def _info(decoder: Decoder, times: list[int]) -> VideoInfo:
    _, height, width = decoder.oriented(np.empty((0, decoder.height, decoder.width))).shape
    times.sort()  # some writers stamp frames in the order of decoding
    return VideoInfo(len(times), height, width, (np.array(times, float) - times[0]) * decoder.tick)
