"""Mel-cepstral distortion and F0 correlation. docs/conversion.md states their conventions."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy

from ..dsp.mel import MelSpectrogram
from ..problems import DataError, import_extra

RATE = 16000

_MEL = MelSpectrogram(RATE, 1024, 160, 400, 80, 80, 7600, power=2)
_COEFFICIENTS = 13
_FLOOR_DB, _PAUSE_DB = 80, 40  # below the recording's loudest band, and its loudest frame
_PITCH_HERTZ = 60, 600
_SHORTEST_PITCH_SECONDS = 0.1
_FEWEST_VOICED_FRAMES = 10
_LONGEST_ALIGNED_SECONDS = 120  # the time that warping takes grows by the square

Alignment = tuple[np.ndarray, np.ndarray]
"""The frames of two recordings that belong together."""


class Speech:
    """A recording at 16 kHz and its analyses, which have a frame every 10 ms."""

    def __init__(self, samples: np.ndarray) -> None:
        self.samples, self.seconds = samples, len(samples) / RATE

    @cached_property
    def _energies(self) -> np.ndarray:
        energies = _MEL(self.samples).T.astype(np.float64)
        return np.maximum(energies / (energies.max() or 1), 10 ** (-_FLOOR_DB / 10))

    @cached_property
    def loud_frames(self) -> np.ndarray:
        levels = self._energies.sum(axis=1)
        return np.flatnonzero(levels >= levels.max() * 10 ** (-_PAUSE_DB / 10))

    @cached_property
    def cepstra(self) -> np.ndarray:
        """c1 to c13 of each frame, scaled as in SPTK: ln amplitude = c0 + sum of cm cos(mw)."""
        coefficients = scipy.fft.dct(np.log(self._energies) / 2) / _MEL.bands
        return coefficients[:, 1 : 1 + _COEFFICIENTS]

    @cached_property
    def f0(self) -> np.ndarray:
        """Praat's pitch of each frame in Hz, or 0 where it is not voiced."""
        times = np.arange(_MEL.frame_count(len(self.samples))) * _MEL.hop / RATE
        if self.seconds < _SHORTEST_PITCH_SECONDS:
            return np.zeros(len(times))
        sound = import_extra("parselmouth", "score").Sound(self.samples.astype(float), RATE)
        pitch = sound.to_pitch(_MEL.hop / RATE, *_PITCH_HERTZ)
        if (found := pitch.selected_array["frequency"]).any():
            # A search in the speaker's own range makes fewer octave errors.
            low, high = np.quantile(found[found > 0], [0.25, 0.75]) * [0.75, 1.5]
            pitch = sound.to_pitch(_MEL.hop / RATE, low, high)
        nearest = np.rint((times - pitch.x1) / pitch.dx).astype(int)
        return pitch.selected_array["frequency"].take(nearest, mode="clip")


def align(one: Speech, other: Speech) -> Alignment:
    """Pair the frames outside the pauses, by dynamic time warping of their cepstra."""
    if (seconds := max(one.seconds, other.seconds)) > _LONGEST_ALIGNED_SECONDS:
        raise DataError(
            f"lasts {seconds:.0f} s, and we align up to {_LONGEST_ALIGNED_SECONDS} s",
            fix="Score shorter clips.",
        )
    warp = import_extra("dtaidistance.dtw", "score").warping_path_fast
    cepstra = (each.cepstra[each.loud_frames] for each in (one, other))
    first, second = np.array(warp(*cepstra, use_lowmem=True)).T
    return one.loud_frames[first], other.loud_frames[second]


def frame_by_frame(one: Speech, other: Speech) -> Alignment:
    frames = np.arange(min(len(one.f0), len(other.f0)))
    return frames, frames


def mel_cepstral_distortion(one: Speech, other: Speech, alignment: Alignment) -> float:
    """Return the mean distance of the paired frames, in dB."""
    distances = np.linalg.norm(one.cepstra[alignment[0]] - other.cepstra[alignment[1]], axis=1)
    return float(10 / np.log(10) * np.sqrt(2) * distances.mean())


def f0_correlation(made: Speech, natural: Speech, alignment: Alignment) -> float | None:
    """Return Pearson's r of log F0 where both are voiced, or None if `natural` has no pitch.

    A result without pitch gets 0, because to leave it out would raise the mean.
    """
    if np.count_nonzero(natural.f0) < _FEWEST_VOICED_FRAMES:
        return None
    pairs = np.array([made.f0[alignment[0]], natural.f0[alignment[1]]])
    voiced = np.log(pairs[:, pairs.all(axis=0)])
    if voiced.shape[1] < _FEWEST_VOICED_FRAMES or not np.ptp(voiced, axis=1).all():
        return 0.0
    return float(np.corrcoef(voiced)[0, 1])
