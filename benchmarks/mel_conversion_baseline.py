"""The pipeline as one would first write it: whole files, whole mels, and then a crop."""

from __future__ import annotations

import numpy as np
import soundfile
import torch

FRAMES = 192


class PlainDataset:
    def __init__(self, rows: list[tuple[str, int]], filters: np.ndarray) -> None:
        self.rows = rows
        self.filters = torch.from_numpy(filters).float()
        self.window = torch.hann_window(1200)
        self.rng = np.random.default_rng(1)
        self.by_speaker: dict[int, list[str]] = {}
        for path, speaker in rows:
            self.by_speaker.setdefault(speaker, []).append(path)

    def mel(self, path: str) -> torch.Tensor:
        wave = torch.from_numpy(soundfile.read(path)[0]).float() * self.rng.uniform(0.5, 1)
        spectrum = torch.stft(wave, 2048, 300, 1200, self.window, return_complex=True)
        mel = (torch.log(1e-5 + self.filters @ spectrum.abs() ** 2) + 4) / 4
        start = self.rng.integers(max(mel.shape[1] - FRAMES, 0) + 1)
        return mel[:, start : start + FRAMES]

    def item(self, index: int) -> list[torch.Tensor]:
        reference, target = self.rows[self.rng.integers(len(self.rows))]
        peers = self.by_speaker[target]
        paths = self.rows[index][0], reference, peers[self.rng.integers(len(peers))]
        return [self.mel(path) for path in paths]


def collate(items: list[list[torch.Tensor]]) -> tuple[torch.Tensor, torch.Tensor]:
    mels = torch.zeros(3, len(items), 1, 80, FRAMES)
    for row, item in enumerate(items):
        for kind, mel in enumerate(item):
            mels[kind, row, 0, :, : mel.shape[1]] = mel
    return mels, torch.randn(2, len(items), 16)
