"""The terms of vec2wav's losses, each a float32 mean."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.nn import functional

from ...dsp.mel import MelSpectrogram

Outputs = list[list[Tensor]]
"""For each discriminator, its hidden activations and then its scores."""

_FFT_SIZE, _HOP, _WINDOW = 2048, 300, 1200
_FLOOR = 1e-10


def waveform_mel_loss(fake: Tensor, real: Tensor, rate: int) -> Tensor:
    """Return the L1 distance of two waveforms' log-mels, which are not the frontend's mels."""
    with torch.autocast(fake.device.type, enabled=False):
        return functional.l1_loss(log_mel(fake.float(), rate), log_mel(real.float(), rate))


def log_mel(audio: Tensor, rate: int) -> Tensor:
    window, filters = _tables(rate, audio.device)
    # Mirroring the ends takes more than half a transform.
    audio = functional.pad(audio, (0, max(0, _FFT_SIZE // 2 + 1 - audio.shape[-1])))
    audio = mirror_ends(audio, _FFT_SIZE // 2, _FFT_SIZE // 2)
    spectrum = torch.stft(
        audio, _FFT_SIZE, _HOP, _WINDOW, window, center=False, return_complex=True
    )
    magnitude = (spectrum.real.square() + spectrum.imag.square()).clamp(min=_FLOOR).sqrt()
    return (filters @ magnitude).clamp(min=_FLOOR).log()


def mirror_ends(audio: Tensor, before: int, after: int) -> Tensor:
    """Pad as torch's `reflect` does, whose own gradient is not deterministic on a GPU."""
    last = audio.shape[-1] - 1
    places = torch.arange(-before, last + 1 + after, device=audio.device)
    return audio.index_select(-1, last - (last - places.abs()).abs())


def least_squares_loss(scores: list[Tensor], label: float) -> Tensor:
    return torch.stack([(each.float() - label).square().mean() for each in scores]).sum()


def feature_matching_loss(fake: Outputs, real: Outputs) -> Tensor:
    distances = [
        functional.l1_loss(fake_map.float(), real_map.detach().float())
        for fake_maps, real_maps in zip(fake, real)
        for fake_map, real_map in zip(fake_maps[:-1], real_maps)
    ]
    return torch.stack(distances).sum()


@functools.cache
def _tables(rate: int, device: torch.device) -> tuple[Tensor, Tensor]:
    # Not buffers of a module, which --fp16 would halve.
    mel = MelSpectrogram(rate, _FFT_SIZE, _HOP, _WINDOW, 80, 40, min(8000, rate / 2), power=1)
    with torch.inference_mode(False):
        window, filters = torch.tensor(mel.window()), torch.tensor(mel.filters())
        return window.to(device, torch.float32), filters.to(device, torch.float32)
