"""What a video's sound says about each of its frames: how loud it is, and whether it is speech."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ...dsp.filterbank import RATE
from ..config import VIDEO_FPS

SAMPLES_PER_FRAME = RATE // VIDEO_FPS
_BAND_EDGES = np.array([400, 900, 2000, 4000]) // VIDEO_FPS  # an open mouth makes these louder
_BLOCK_FRAMES = 250
_RANGE_DB = 30  # below the loud frames, all is silence
_STEADY_FRAMES = 39  # a sound that lasts this long without a dip is background
_ABOVE_BACKGROUND_DB = 6
_CLEAR_DB = 12, 20
_SHORTEST_PAUSE_FRAMES = 9


class Speech(NamedTuple):
    loudness: np.ndarray
    """float [T], in dB."""
    is_heard: np.ndarray
    """bool [T]. Silence and steady noise are not speech."""
    clarity: np.ndarray
    """float [T], from near 0 for sound that may be a crowd's babble to 1 for a clear voice."""


def measure_speech(sound: Any, frames: int) -> Speech:
    """Measure mono samples at 16 kHz: an array, an `AudioStream`, or None for no sound."""
    power = np.zeros((frames, len(_BAND_EDGES) - 1))
    for first in range(0, 0 if sound is None else frames, _BLOCK_FRAMES):
        end = min(first + _BLOCK_FRAMES, frames)
        block = sound[first * SAMPLES_PER_FRAME : end * SAMPLES_PER_FRAME]
        rows = np.pad(block, (0, -len(block) % SAMPLES_PER_FRAME)).reshape(-1, SAMPLES_PER_FRAME)
        spectra = abs(np.fft.rfft(rows * np.hanning(SAMPLES_PER_FRAME))) ** 2
        power[first : first + len(rows)] = np.add.reduceat(spectra, _BAND_EDGES, axis=1)[:, :-1]
    floor = np.percentile(power, 95, axis=0) * 10 ** (-_RANGE_DB / 10) + 1e-6
    levels = 10 * np.log10(power + floor).mean(axis=1)
    loudness = (
        levels + np.r_[levels[0], levels[:-1]]
    ) / 2  # a picture is taken as its sound begins
    above = ndimage.white_tophat(loudness, _STEADY_FRAMES)
    # Breaths and distant voices are much softer than the speech around them.
    needed = np.maximum(_ABOVE_BACKGROUND_DB, 0.4 * ndimage.maximum_filter1d(above, 2 * VIDEO_FPS))
    peaks = ndimage.maximum_filter1d(above, _SHORTEST_PAUSE_FRAMES)
    clarity = np.interp(peaks, _CLEAR_DB, [0.1, 1])
    return Speech(loudness, ndimage.grey_closing(above > needed, _SHORTEST_PAUSE_FRAMES), clarity)
