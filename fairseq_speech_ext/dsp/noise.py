"""Additive noise on float32 samples of the int16 scale."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_LOWEST, _HIGHEST = -32768, 32767


def average_noises(noises: Sequence[np.ndarray]) -> np.ndarray:
    """Cut the recordings to the shortest, and floor their mean. A single one stays as it is."""
    if len(noises) == 1:
        return noises[0]
    length = min(map(len, noises))
    return np.floor(np.mean([noise[:length] for noise in noises], axis=0))


def add_noise(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Mix in the noise, repeated as needed, and truncate to whole numbers within int16.

    Silent noise leaves the speech as it is.
    """
    noise = np.resize(noise, len(speech))
    noise_level = _rms(noise)
    if noise_level == 0:
        return speech
    mixed = speech + noise * (_rms(speech) / np.float32(10 ** (snr_db / 20)) / noise_level)
    low, high = mixed.min(), mixed.max()
    if low < _LOWEST or high > _HIGHEST:
        mixed *= _HIGHEST / high if high >= -low else _LOWEST / low
    return np.clip(np.trunc(mixed), _LOWEST, _HIGHEST)


def _rms(samples: np.ndarray) -> np.float32:
    return np.sqrt(np.mean(np.square(samples)))
