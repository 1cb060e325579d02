"""Video files in any container and codec."""

from fractions import Fraction

import av
import cv2
import numpy as np


def colours(count=12, height=32, width=48):
    """Smooth RGB pictures, all different."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 256, (count, 5, 5, 3), np.uint8)
    return np.stack([cv2.resize(picture, (width, height)) for picture in coarse])


def encode(path, pictures, codec="libx264", pixels="yuv420p", *, muxing=None, **tags):
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, 25, pix_fmt=pixels)
        stream.codec_context.height, stream.codec_context.width = pictures.shape[1:3]
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


FLASHES = (0.4, 1.2)
"""Seconds from the first frame. Each lasts 0.2 s, and a beep sounds meanwhile."""


def is_lit(seconds):
    seconds = np.asarray(seconds) + 1e-6
    return np.any([(start <= seconds) & (seconds < start + 0.2) for start in FLASHES], axis=0)


def steady(fps, seconds=1.6):
    return [number / Fraction(fps) for number in range(round(seconds * fps))]


def flash_and_beep(
    path, times=None, codecs=("mpeg4", "alac"), *, rate=16000, start=0, sound=((0, 1.6),), side=32
):
    """Frames at `times` and sound in the spans `sound`, on a clock that begins at `start`."""
    times = times or steady(25)
    fps = 1 / (times[1] - times[0])
    tick = 1 / fps if all((time * fps).denominator == 1 for time in times) else Fraction(1, 600)
    with av.open(str(path), "w") as container:
        video = container.add_stream(codecs[0], fps, width=side, height=side)
        video.codec_context.time_base = tick
        audio = container.add_stream(codecs[1], rate, layout="mono")
        container.start_encoding()
        packets = []
        for time in times:
            picture = np.full((side, side), 255 * is_lit(float(time)), np.uint8)
            frame = av.VideoFrame.from_ndarray(picture, "gray")
            frame.pts, frame.time_base = round((start + time) / tick), tick
            packets += video.encode(frame)
        size = audio.codec_context.frame_size or 320
        for begin, end in sound:
            for at in range(round(begin * rate), round(end * rate), size):
                seconds = (at + np.arange(size)) / rate
                beep = 16000 * np.sin(2 * np.pi * 1000 * seconds) * is_lit(seconds)
                frame = av.AudioFrame.from_ndarray(beep.astype(np.int16)[None], "s16", "mono")
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts = round(start * rate) + at
                packets += audio.encode(frame)
        packets += [*video.encode(), *audio.encode()]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
