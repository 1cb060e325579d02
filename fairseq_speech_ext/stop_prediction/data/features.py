"""Tacotron 2's log-mels, the same in training and in inference."""

from __future__ import annotations

import math

import numpy as np

from ...problems import DataError, PathLike
from ..config import StopPredictionTaskConfig

_FLOOR = 1e-5
SILENCE = math.log(_FLOOR)


def within_full_scale(samples: np.ndarray, path: PathLike) -> np.ndarray:
    """Clip stray peaks to [-1, 1], but refuse audio on another scale."""
    if not len(samples) or max(samples.max(), -samples.min()) <= 1:
        return samples
    if (spread := samples.std(dtype=np.float64)) > 1:
        raise DataError(
            f"its samples have a standard deviation of {spread:.4g}, expected values in [-1, 1]",
            path=path,
            fix="Scale it down; floats on the 16-bit scale need dividing by 32768.",
        )
    return np.clip(samples, -1, 1)


def log_mel(samples: np.ndarray, config: StopPredictionTaskConfig) -> np.ndarray:
    """Return float32 [bands, frames], of at most the first `max_mel_frames` frames."""
    mel = config.mel(samples, 0, config.max_mel_frames)
    return np.log(np.maximum(mel, _FLOOR, out=mel), out=mel)
