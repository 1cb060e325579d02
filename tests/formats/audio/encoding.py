"""Compressed files as FFmpeg writes them, and what it decodes from them."""

import io
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np


def signal(seconds, rate):
    """A rising tone of changing loudness. It never repeats, so any shift shows."""
    time = np.arange(round(seconds * rate)) / rate
    fade = np.clip(20 * np.minimum(time, seconds - time), 0, 1)
    return fade * (0.3 + 0.1 * np.sin(7 * time)) * np.sin(2 * np.pi * (200 + 20 * time) * time)


def encode(
    samples, rate, container, codec, *, channels=1, start=0, piped=False, options=None, **settings
):
    out, layout = io.BytesIO(), {1: "mono", 2: "stereo", 8: "7.1"}[channels]
    target = SimpleNamespace(write=out.write) if piped else out
    with av.open(target, "w", container, container_options=options or {}) as file:
        track = file.add_stream(codec, rate, {"strict": "-2", **settings}, layout=layout)
        values = np.repeat(samples, channels).astype(np.float32)[None]
        frame = av.AudioFrame.from_ndarray(values, "flt", layout)
        frame.rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start * rate)
        file.start_encoding()  # the header comes first, when the length is not yet known
        file.mux([*track.encode(frame), *track.encode()])
    return out.getvalue()


def decode(path):
    """Mono samples, and their rate."""
    with av.open(str(path)) as file:
        planar = av.AudioResampler("fltp")
        frames = [each for frame in file.decode(audio=0) for each in planar.resample(frame)]
    return np.concatenate([frame.to_ndarray().mean(0) for frame in frames]), frames[0].rate
