"""A waveform from mel energies, with no trained model."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .mel import MelSpectrogram

_UNMIXING_STEPS = 30
_PHASE_STEPS = 48
_MOMENTUM = 0.99  # the fast variant of Perraudin, Balazs and Sondergaard
_TINY = 1e-20


def griffin_lim(energies: np.ndarray, analysis: MelSpectrogram, length: int) -> np.ndarray:
    """Rebuild float32 [length] from the mel energies of a centred `analysis`, repeatably."""
    spectrum = _unmix(torch.from_numpy(energies).double(), torch.from_numpy(analysis.filters()))
    magnitude = (spectrum ** (1 / analysis.power)).float()
    framing: dict[str, Any] = {
        "n_fft": analysis.fft_size,
        "hop_length": analysis.hop,
        "win_length": analysis.window_length,
        "window": torch.from_numpy(analysis.window()).float(),
    }
    turns = torch.rand(magnitude.shape, generator=torch.Generator().manual_seed(0))
    estimate = torch.polar(magnitude, 2 * torch.pi * turns)
    previous = torch.zeros_like(estimate)
    for _ in range(_PHASE_STEPS):
        samples = torch.istft(estimate, length=length, **framing)
        rebuilt = torch.stft(samples, pad_mode="constant", return_complex=True, **framing)
        estimate = magnitude * torch.sgn(rebuilt + _MOMENTUM * (rebuilt - previous))
        previous = rebuilt
    return torch.istft(estimate, length=length, **framing).numpy()


def _unmix(energies: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """Find a non-negative spectrum with these band energies, by Richardson-Lucy steps."""
    spread = (filters / filters.sum(0).clamp_min(_TINY)).T.to_sparse()
    mix = filters.to_sparse()
    spectrum = torch.ones(filters.shape[1], energies.shape[1], dtype=energies.dtype)
    for _ in range(_UNMIXING_STEPS):
        spectrum *= spread @ (energies / (mix @ spectrum).clamp_min(_TINY))
    return spectrum
