"""Small good files, for tests that damage them."""

import io
import struct

import numpy as np
import soundfile

_NOISE = np.random.default_rng(0)
SPEECH = 0.3 * np.sin(0.1 * np.arange(40000)) + 0.05 * _NOISE.standard_normal(40000)
FRAMES = _NOISE.integers(0, 256, (30, 32, 48), np.uint8)


def sound_bytes(container, subtype, samples=SPEECH, rate=16000):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, subtype, format=container)
    return content.getvalue()


def with_index_first(mp4):
    """What `ffmpeg -movflags faststart` does to a file of one chunk."""
    data, index = mp4.index(b"mdat") - 4, mp4.rindex(b"moov") - 4
    moov = bytearray(mp4[index:])
    at = moov.index(b"stco") + 12
    struct.pack_into(">I", moov, at, struct.unpack_from(">I", moov, at)[0] + len(moov))
    return mp4[:data] + moov + mp4[data:index]
