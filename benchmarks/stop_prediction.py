"""Clips plus collation, beside the original method: `python -m benchmarks.stop_prediction DATA`."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.io import wavfile

from fairseq_speech_ext import StopPredictionDataset
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig

from .timing import compare

_CLIPS, _BATCH, _FRAMES = 16, 4, 2000


class Baseline:
    """The original's steps: the whole file convolved with a Fourier basis, and dense filters."""

    def __init__(self, config: StopPredictionTaskConfig) -> None:
        basis = np.fft.rfft(np.eye(1024)).T * config.mel.window()
        self.basis = torch.tensor(np.r_[basis.real, basis.imag][:, None], dtype=torch.float32)
        self.filters = torch.tensor(config.mel.filters(), dtype=torch.float32)

    def load(self, path: Path) -> dict[str, torch.Tensor]:
        stored = wavfile.read(path)[1]
        audio = torch.tensor(stored.astype(np.float32)) / (32768 if stored.dtype == np.int16 else 1)
        if audio.std() > 1:
            raise ValueError(f"{path} is too loud")
        padded = F.pad(audio.clamp(-1, 1)[None, None], (512, 512), mode="reflect")
        real, imaginary = F.conv1d(padded, self.basis, stride=256)[0].chunk(2)
        mel = self.filters @ torch.sqrt(real**2 + imaginary**2)
        item = {"mels": mel.clamp(min=1e-5).log()[:, :_FRAMES]}
        pair = torch.load(path.with_name(f"{path.stem}_se.pth"), weights_only=True)
        for key, offsets in zip(("labels_start", "labels_end"), pair):
            item[key] = torch.zeros(_FRAMES // 4, dtype=torch.int64)
            item[key][[offset // 1024 for offset in offsets if offset < _FRAMES * 256]] = 1
        return item


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as written by prepare stop_prediction")
    config = StopPredictionTaskConfig.resolve({"data": parser.parse_args().data})
    dataset, baseline = StopPredictionDataset(config, "train", training=True), Baseline(config)
    # The original cannot batch short clips.
    indices = np.flatnonzero(dataset.sizes == _FRAMES)[:_CLIPS].tolist()
    if not indices:
        parser.error(f"the split train has no clip of {_FRAMES} frames")
    paths = {index: Path(dataset.folder, f"{dataset.utt_id(index)}.wav") for index in indices}
    batches = [indices[first : first + _BATCH] for first in range(0, len(indices), _BATCH)]
    for index, path in paths.items():
        for key, expected in baseline.load(path).items():
            torch.testing.assert_close(dataset[index][key], expected, atol=1e-2, rtol=0)

    def plain() -> int:
        collate = torch.utils.data.default_collate
        return sum(len(collate([baseline.load(paths[i]) for i in b])["mels"]) for b in batches)

    def ours() -> int:
        return sum(len(dataset.collater([dataset[i] for i in batch])["id"]) for batch in batches)

    compare({"STFT by convolution": plain, "ours, dataset[i] and collater": ours})


if __name__ == "__main__":
    main()
