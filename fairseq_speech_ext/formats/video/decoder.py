"""The frames of an open video file: their pixels, their times and their orientation."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer

from ...problems import DataError, PathLike
from .. import limits
from .container import ENCODE_AGAIN, open_video, picture_track
from .pixels import Converter

_BATCH_PIXELS = 250_000  # decoded in one go, which keeps the decoder in the cache
_BATCH_FRAMES = 32


class Decoder:
    """Iterates once over the frames. There is at least one, and each has a `pts`.

    `first` is the first of them, which sets the size and the orientation of all.
    """

    def __init__(self, container: InputContainer) -> None:
        track = picture_track(container)
        if track is None or track.codec_context is None or not track.time_base:
            raise DataError("no video frame could be decoded: it has no track in a known codec")
        self.track, self.tick = track, float(track.time_base)
        self._format, self._packets = container.format.name, container.demux(track)
        self._is_mp4 = "mp4" in self._format
        self._listed: deque[Any] = deque()  # the packets' times
        self._frames = self._decode()
        self.first = next(self._frames)
        self.height, self.width = self.first.height, self.first.width
        self.converter = Converter(self.height, self.width)  # its pictures are not yet oriented
        # `first.side_data` would make a cycle, which keeps the decoder's memory for a while.
        matrix = SideDataContainer(self.first).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        self._matrix = None if matrix is None else np.frombuffer(matrix, np.int32).tolist()

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain([self.first], self._frames)

    def close(self) -> None:
        """Free the codec's memory now, if frames are left."""
        self._frames.close()

    def oriented(self, pictures: np.ndarray) -> np.ndarray:
        """Turn and mirror pictures [T, H, W, ...] as a player would."""
        if self._matrix is None:
            return pictures
        across, x_to_y, _, y_to_x, down = self._matrix[:5]
        if abs(x_to_y) > abs(across):
            pictures, across, down = pictures.swapaxes(1, 2), y_to_x, x_to_y
        return pictures[:, :: -1 if down < 0 else 1, :: -1 if across < 0 else 1].copy()

    def listed_times(self) -> list[int]:
        """End the decoding, and return all `pts` if this is an MP4 file that shows all it lists."""
        if not self._is_mp4:
            return []
        while self._take(_BATCH_FRAMES):
            pass
        is_whole = len(self._listed) == self.track.frames and None not in self._listed
        return list(self._listed) if is_whole else []

    def _decode(self) -> Any:
        codec, count, has_failed, is_damaged = self.track.codec_context, 0, False, False
        codec.thread_count = 1  # workers fill the cores
        previous = None
        _require_size(codec)
        batch = 1  # until the first frame, which is all that some callers want
        while not is_damaged and (packets := self._take(batch)):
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
            count += len(frames)
            _require_size(codec)  # again, since a header can be wrong
            if frames:
                pixels = frames[-1].height * frames[-1].width
                batch = min(_BATCH_PIXELS // pixels or 1, _BATCH_FRAMES)
            if not self._is_mp4 or None in [frame.pts for frame in frames]:
                previous = self._set_times(frames, previous)
            yield from frames
        if not count:
            raise DataError("no video frame could be decoded", fix=ENCODE_AGAIN)
        if count < (promised := len(self.listed_times())) or is_damaged:
            total = f" of {promised}" if promised else ""
            problem = f"is damaged: decoding stops after frame {count}{total}"
            raise DataError(problem, fix=ENCODE_AGAIN)

    def _take(self, count: int) -> list[av.Packet]:
        packets: list[av.Packet] = []
        with suppress(IndexError):  # PyAV's, at the end of a file in which a track starts midway
            packets.extend(itertools.islice(self._packets, count))
        self._listed += [
            packet.pts if self._is_mp4 else packet.dts
            for packet in packets
            if packet.size and not packet.is_discard
        ]
        return packets

    def _set_times(self, frames: list[av.VideoFrame], previous: int | None) -> int | None:
        """Give each frame a `pts`, and return the last."""
        # These store only the times of decoding, and FFmpeg cannot guess these codecs' order.
        by_packet = self._format in ("avi", "asf") and self.track.name in ("h264", "hevc")
        for frame in frames:
            if by_packet and self._listed:
                frame.pts = self._listed.popleft()
            if frame.pts is None:
                step = round(1 / (self.track.guessed_rate or 25) / self.tick)
                frame.pts = 0 if previous is None else previous + step
            previous = frame.pts
        return previous


@contextmanager
def decoding(path: PathLike) -> Iterator[Decoder]:
    with open_video(path) as container, closing(Decoder(container)) as decoder:
        yield decoder


def _require_size(codec: av.VideoCodecContext) -> None:
    if codec.height * codec.width > limits.MAX_FRAME_PIXELS:
        raise DataError(
            f"has frames of {codec.width}x{codec.height}, and the limit is "
            f"{limits.MAX_FRAME_PIXELS} pixels",
            fix="Crop it or scale it down.",
        )
