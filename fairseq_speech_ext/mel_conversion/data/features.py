"""The normalised log-mels that the converter, its frozen networks and its vocoders share."""

from __future__ import annotations

import numpy as np

from ...dsp.griffin_lim import griffin_lim
from ...dsp.mel import MelSpectrogram
from ..config import FLOOR, MEAN, STD


def normalise(energies: np.ndarray) -> np.ndarray:
    """In place."""
    energies += FLOOR
    np.log(energies, out=energies)
    energies -= MEAN
    energies *= 1 / STD  # exact, and faster than dividing
    return energies


def synthesise(mel: np.ndarray, analysis: MelSpectrogram, length: int) -> np.ndarray:
    """`length` samples whose normalised mel is close to `mel` [bands, frames]."""
    energies = np.maximum(np.exp(mel.astype(np.float64) * STD + MEAN) - FLOOR, 0)
    return griffin_lim(energies, analysis, length)


def with_unit_peak(samples: np.ndarray) -> np.ndarray:
    """Silence stays silence."""
    return samples / (np.abs(samples).max(initial=0) or 1)
