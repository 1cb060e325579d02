"""AV-HuBERT's audio features: python_speech_features' `logfbank`, stacked and normalised."""

from __future__ import annotations

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from python_speech_features import get_filterbanks

from ..kernels import kernels
from .bands import Bands

RATE = 16000
HOP = 160
BANDS = 26
_WINDOW = 400
_FFT_SIZE = 512
_PRE_EMPHASIS = np.float32(0.97)
_FILTERS = Bands(get_filterbanks(BANDS, _FFT_SIZE, RATE) / _FFT_SIZE, power=2)


def frame_count(samples: int) -> int:
    return 1 + max(0, -(-(samples - _WINDOW) // HOP))


def log_filterbank(samples: np.ndarray) -> np.ndarray:
    """Return log energies, float32 [frames, 26], of 16 kHz samples on the int16 scale."""
    count = frame_count(len(samples))
    emphasised = np.zeros((count - 1) * HOP + _WINDOW, np.float32)
    emphasised[: len(samples)] = samples
    emphasised[1 : len(samples)] -= _PRE_EMPHASIS * samples[:-1]
    frames = np.empty((count, _FFT_SIZE), np.float32)
    frames[:, :_WINDOW] = sliding_window_view(emphasised, _WINDOW)[::HOP]
    frames[:, _WINDOW:] = 0
    energies = np.empty((count, BANDS), np.float32)
    _FILTERS.write(energies.T, torch.fft.rfft(torch.from_numpy(frames)).numpy())
    energies[energies == 0] = 2.0**-52
    return np.log(energies, out=energies)


def stack_frames(features: np.ndarray, order: int) -> np.ndarray:
    """Join each `order` consecutive rows, after filling up with rows of zeros."""
    rows = -(-len(features) // order)
    return fit_length(features, rows * order).reshape(rows, -1)


def fit_length(features: np.ndarray, length: int) -> np.ndarray:
    """Cut rows off the end, or append rows of zeros."""
    if len(features) >= length:
        return features[:length]
    fitted = np.zeros((length, *features.shape[1:]), features.dtype)
    fitted[: len(features)] = features
    return fitted


def normalize_rows(features: np.ndarray) -> np.ndarray:
    """Give every row zero mean and unit variance. A row of zeros stays zero."""
    rows = np.array(features, np.float32, order="C")
    kernels.normalize_rows(rows)
    return rows
