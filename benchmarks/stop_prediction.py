"""Stop prediction: clips of 2000 frames (23 s), in batches of 8."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.io import wavfile

from benchmarks.timing import Loader
from benchmarks.workload import Batches, Sources, Workload, bare_transforms
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig
from fairseq_speech_ext.stop_prediction.data.labels import label_path, write_offsets
from fairseq_speech_ext.tools.bench import Limits

_RATE, _FRAMES = 22050, 2000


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


@contextmanager
def workload(sources: Sources, data: Path) -> Iterator[Workload]:
    paths = [data / "train" / f"{index:04d}.wav" for index in range(sources.count(160))]
    for path, samples in zip(paths, sources.pieces(_RATE, [_FRAMES * 256] * len(paths))):
        write_wav(path, samples, _RATE)
        write_offsets(label_path(path), _RATE * np.arange(1, 20, 5), _RATE * np.arange(5, 24, 5))
    baseline = Baseline(StopPredictionTaskConfig())

    def rivals(dataset: SpeechDataset, batches: Batches) -> dict[str, Loader]:
        for key, expected in baseline.load(paths[0]).items():
            torch.testing.assert_close(dataset[0][key], expected, atol=1e-2, rtol=0)

        def plain() -> int:
            items = ([baseline.load(paths[index]) for index in batch] for batch in batches[:3])
            return sum(len(torch.utils.data.default_collate(batch)["mels"]) for batch in items)

        return {"baseline": plain, "floor": bare_transforms(_FRAMES, 1024)}

    yield Workload("stop_prediction", data, {}, Limits(batch_size=8), rivals)
