"""Video files as grey frames."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter

from ...problems import DataError, PathLike
from .. import limits
from ..atomic import atomic_file
from ..binary import require_readable
from .container import ENCODE_AGAIN, open_video

# As OpenCV converts, so that grey levels are the original's. Threads cost more than they give.
_TO_BGR: dict[str, Any] = {"format": "bgr24", "interpolation": int(Interpolation.BICUBIC)}
_TO_BGR.update({"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {})
_BATCH_PIXELS = 250_000  # decoded in one go, which keeps the decoder in the cache


class VideoInfo(NamedTuple):
    frames: int
    height: int
    width: int


def video_info(path: PathLike) -> VideoInfo:
    """The shape that `read_grey_video` gives. Of an ordinary MP4 file, one frame is decoded."""
    with open_video(path) as container:
        decoder = _Decoder(container)
        first = next(iter(decoder))
        if count := decoder.promised():
            shape = _oriented(np.empty((0, first.height, first.width)), first).shape
            return VideoInfo(count, *shape[1:])
    return VideoInfo(*read_grey_video(path).shape)


def read_grey_video(path: PathLike) -> np.ndarray:
    """Every frame as uint8 [T, H, W], with OpenCV's RGB-to-grey weights."""
    with open_video(path) as container:
        frames, convert = iter(_Decoder(container)), VideoReformatter().reformat
        first = next(frames)
        height, width = first.height, first.width
        listed = min(container.streams.video[0].frames, (64 << 20) // (height * width))
        grey = np.empty((listed, height, width), np.uint8)
        for number, frame in enumerate(itertools.chain([first], frames)):
            if number == len(grey):
                require_readable((number + 1) * height * width)
                grey.resize((number + 1 + number // 8, height, width), refcheck=False)
            plane: Any = VideoPlane(convert(frame, width, height, **_TO_BGR), 0)
            colour = np.ndarray((height, width, 3), "u1", plane, 0, (plane.line_size, 3, 1))
            cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY, grey[number])
        return _oriented(grey[: number + 1], first)


def write_grey_video(path: PathLike, frames: np.ndarray, fps: int) -> None:
    """Write uint8 [T, H, W] as MPEG-4, which every build of FFmpeg can encode."""
    with atomic_file(path) as partial, av.open(partial, "w") as container:
        stream = container.add_stream("mpeg4", fps, {"qmax": "3"})
        stream.height, stream.width = frames.shape[1:]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


class _Decoder:
    """Iterates over the frames, of which there is at least one."""

    def __init__(self, container: InputContainer) -> None:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise DataError("no video frame could be decoded: it has no track in a known codec")
        self._stream, self._is_mp4 = container.streams.video[0], "mp4" in container.format.name
        self._packets, self._shown = container.demux(self._stream), 0

    def __iter__(self) -> Iterator[av.VideoFrame]:
        codec, count, has_failed, is_damaged = self._stream.codec_context, 0, False, False
        codec.thread_count = 1  # workers fill the cores
        while not is_damaged and (packets := self._take(_BATCH_PIXELS // _pixels(codec) or 1)):
            frames: list[av.VideoFrame] = []
            for packet in packets:
                try:
                    decoded = codec.decode(packet)
                except av.InvalidDataError:  # harmless before the first key frame and at the end
                    has_failed |= bool(count or frames or packet.is_keyframe)
                    continue
                if is_damaged := has_failed and bool(decoded):
                    break
                frames += decoded
            _pixels(codec)
            count += len(frames)
            yield from frames
        if not count:
            raise DataError("no video frame could be decoded", fix=ENCODE_AGAIN)
        if count < (promised := self.promised()) or is_damaged:
            total = f" of {promised}" if promised else ""
            problem = f"is damaged: decoding stops after frame {count}{total}"
            raise DataError(problem, fix=ENCODE_AGAIN)

    def promised(self) -> int:
        """Ends the decoding. The frames that an MP4 file lists, or 0 if an edit list hides some."""
        while self._is_mp4 and self._take(16):
            pass
        return self._shown if self._is_mp4 and self._shown == self._stream.frames else 0

    def _take(self, count: int) -> list[av.Packet]:
        packets = list(itertools.islice(self._packets, count))
        self._shown += len([None for packet in packets if packet.size and not packet.is_discard])
        return packets


def _pixels(codec: av.VideoCodecContext) -> int:
    if codec.height * codec.width > limits.MAX_FRAME_PIXELS:
        raise DataError(
            f"has frames of {codec.width}x{codec.height}, and the limit is "
            f"{limits.MAX_FRAME_PIXELS} pixels",
            fix="Crop it or scale it down.",
        )
    return codec.height * codec.width or limits.MAX_FRAME_PIXELS


def _oriented(pictures: np.ndarray, first: av.VideoFrame) -> np.ndarray:
    """[..., H, W] as a player turns and mirrors it."""
    # `first.side_data` would make a cycle, and keep the decoder's memory until it is collected.
    if (matrix := SideDataContainer(first).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
        return pictures
    across, x_to_y, _, y_to_x, down = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(x_to_y) > abs(across):
        pictures, across, down = pictures.swapaxes(-1, -2), y_to_x, x_to_y
    return pictures[..., :: -1 if down < 0 else 1, :: -1 if across < 0 else 1].copy()
