"""Mel spectrograms by FFT, of a whole signal or of any range of its frames.

Each frame is transformed on its own and nothing uses BLAS, so a worker gets the same bits as the
main process.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Callable, Literal

import numpy as np
import torch

from ..kernels import kernels, reference
from .bands import Bands

Scale = Literal["htk", "slaney"]

_BLOCK_FRAMES = 64  # Each FFT call has a fixed cost, and a block should stay in the cache.
_SLANEY_STEP = np.log(6.4) / 27


def _to_mel(hertz: float, scale: Scale) -> float:
    if scale == "htk":
        return 2595 * np.log10(1 + hertz / 700)
    return 3 * hertz / 200 if hertz < 1000 else 15 + np.log(hertz / 1000) / _SLANEY_STEP


def _to_hertz(mels: np.ndarray, scale: Scale) -> np.ndarray:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < 15, 200 * mels / 3, 1000 * np.exp(_SLANEY_STEP * (mels - 15)))


@dataclass(frozen=True)
class MelSpectrogram:
    """Mel energies, float32 [bands, frames], with no logarithm: each system takes its own.

    The defaults are librosa's. torchaudio's are `scale="htk", unit_area=False`.
    """

    rate: int  # the rate that the filters assume, which need not be the audio's
    fft_size: int
    hop: int
    window_length: int
    bands: int
    low: float
    high: float
    power: Literal[1, 2]  # 1 for magnitudes, 2 for their squares
    scale: Scale = "slaney"
    unit_area: bool = True  # otherwise every triangle peaks at 1
    # Centred: frame t surrounds sample t * hop, and the signal is mirrored at its ends.
    # Otherwise frame t is the `window_length` samples from t * hop on, with no padding.
    centred: bool = True
    # float64 costs about half as much again, and keeps faint bands exact beside a pure tone.
    precision: Literal["float32", "float64"] = "float32"

    def window(self) -> np.ndarray:
        """Return the periodic Hann window, float64 [window_length]."""
        return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.window_length) / self.window_length)

    def filters(self) -> np.ndarray:
        """Return the triangular filters, float64 [bands, fft_size // 2 + 1]."""
        ends = _to_mel(self.low, self.scale), _to_mel(self.high, self.scale)
        edges = _to_hertz(np.linspace(*ends, self.bands + 2), self.scale)[:, None]
        lower, peak, upper = edges[:-2], edges[1:-1], edges[2:]
        hertz = np.arange(self.fft_size // 2 + 1) * self.rate / self.fft_size
        rising, falling = (hertz - lower) / (peak - lower), (upper - hertz) / (upper - peak)
        triangles = np.maximum(0, np.minimum(rising, falling))
        return triangles * 2 / (upper - lower) if self.unit_area else triangles

    def frame_count(self, length: int) -> int:
        """Return how many frames a signal of `length` samples has."""
        if self.centred:
            return 1 + length // self.hop if length else 0
        return max(0, 1 + (length - self.window_length) // self.hop)

    def __call__(self, samples: np.ndarray, first: int = 0, count: int | None = None) -> np.ndarray:
        """Return up to `count` frames of mono `samples`, from frame `first` on; by default, all."""
        return self.read(lambda start, stop: samples[start:stop], len(samples), first, count)

    def read(
        self,
        source: Callable[[int, int], np.ndarray],
        length: int,
        first: int = 0,
        count: int | None = None,
    ) -> np.ndarray:
        """Return up to `count` frames of a signal of `length` samples that is not in memory.

        `source(start, stop)` is called once, for just the samples that those frames need.
        """
        available = self.frame_count(length) - first
        count = max(0, available if count is None else min(count, available))
        energies = np.empty((self.bands, count), np.float32)
        if not count:
            return energies
        lead = self.fft_size // 2 - (self.fft_size - self.window_length) // 2 if self.centred else 0
        start = first * self.hop - lead
        signal = _mirrored(
            source, length, start, start + (count - 1) * self.hop + self.window_length
        )
        signal = np.require(signal, self.precision, ["C", "A"])
        window, filters = _tables(self)
        window_frames = (kernels if self.precision == "float32" else reference).window_frames
        block = min(count, _BLOCK_FRAMES)
        # Where the window lies among the zeros changes only the phase.
        padded = np.empty((block, self.fft_size), self.precision)
        padded[:, self.window_length :] = 0
        for begin in range(0, count, block):
            frames = padded[: count - begin]
            window_frames(frames, signal[begin * self.hop :], self.hop, window)
            out = energies[:, begin : begin + block]
            filters.write(out, torch.fft.rfft(torch.from_numpy(frames)).numpy())
        return energies


@lru_cache(maxsize=16)
def _tables(mel: MelSpectrogram) -> tuple[np.ndarray, Bands]:
    return mel.window().astype(mel.precision), Bands(mel.filters(), mel.power)


def _mirrored(
    source: Callable[[int, int], np.ndarray], length: int, start: int, stop: int
) -> np.ndarray:
    """Read samples [start, stop) of a signal that is reflected about its first and last sample."""
    if start >= 0 and stop <= length:
        return source(start, stop)
    before, after = max(0, -start), max(0, stop - length)
    # A reflection may reach further into the signal than the frames themselves do.
    low = max(0, min(start, length - 1 - after))
    high = min(length, max(stop, before + 1))
    padded = np.pad(source(low, high), (before, after), mode="reflect")
    return padded[start - low + before : stop - low + before]
