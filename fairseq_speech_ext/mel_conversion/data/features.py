"""The normalised log-mels that the converter, its frozen networks and its vocoders share."""

from __future__ import annotations

import numpy as np

from ...dsp.griffin_lim import griffin_lim
from ...dsp.mel import MelSpectrogram
from ...kernels import kernels
from ..config import FLOOR, MEAN, STD


def normalise(energies: np.ndarray, gain: float = 1, out: np.ndarray | None = None) -> np.ndarray:
    """Return the normalised logarithm of float32 energies [bands, frames]."""
    out = np.empty(energies.shape, np.float32) if out is None else out
    kernels.scaled_log(out, np.asarray(energies, np.float32), gain, FLOOR, MEAN, STD)
    return out


def synthesise(mel: np.ndarray, analysis: MelSpectrogram, length: int) -> np.ndarray:
    """Return `length` samples whose normalised mel is close to `mel` [bands, frames]."""
    energies = np.maximum(np.exp(mel.astype(np.float64) * STD + MEAN) - FLOOR, 0)
    return griffin_lim(energies, analysis, length)


def with_unit_peak(samples: np.ndarray) -> np.ndarray:
    """Scale samples to a peak of 1. Silence stays silence."""
    return samples / (np.abs(samples).max(initial=0) or 1)
