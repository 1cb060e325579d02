"""A miniature data folder for each task, with the settings that load it and train on it.

The fixture `miniature` runs a test once for each task, and `miniatures(task)` gives one of them.
Those folders last for the whole test run: a test that changes files calls `write_miniature`.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.formats.video.frames import write_grey_video
from tests.archives import append_matrix

COUNTS = {"train": 20, "valid": 5}
_ADAM = "--optimizer adam --lr 0.002"


class Size(NamedTuple):
    longer: int
    width: int


class Miniature(NamedTuple):
    task: str
    data: Path
    config: dict
    """Keywords of `load_dataset`."""
    training: str
    """The flags for a tiny model, its criterion and its optimiser."""
    media: list
    """For each training item, in order, a file that no other item needs."""

    def load(self, split="train", **config):
        return load_dataset(self.task, self.data, split, **{**self.config, **config})

    @property
    def pairs(self):
        """`config` as the `key=value` arguments of `fairseq-speech`."""
        return [f"{key}={value}" for key, value in self.config.items()]

    @property
    def flags(self):
        """For `tests.support.fairseq_train`. An epoch is seven batches, the last of two items."""
        flags = ["--task", self.task, "--batch-size", "3", *self.training.split()]
        for key, value in self.config.items():
            flag = f"--{key.replace('_', '-')}"
            flags += [flag] if value is True else [flag, str(value)]
        return flags


def write_miniature(task, folder, full_size=False):
    """Always the same random data. Manifests may hold absolute paths, so do not copy the folder.

    With `full_size` the items are as long and as wide as real ones.
    """
    folder.mkdir(parents=True, exist_ok=True)
    write_split, config, training = _TASKS[task]
    rng = np.random.default_rng(1)
    size = Size(longer=15, width=1024) if full_size else Size(longer=1, width=6)
    media = {
        split: write_split(folder, split, [f"{split}{n:02d}" for n in range(count)], rng, size)
        for split, count in COUNTS.items()
    }
    return Miniature(task, folder, dict(config), training, media["train"])


def pytest_configure(config):
    config.addinivalue_line("markers", "integration: what `make test-matrix` runs on every stack")
    config.addinivalue_line("markers", "gpu: what `make test-gpu` runs on a real GPU")
    config.addinivalue_line("markers", "slow: left out of `make test-fast`")


@pytest.fixture(scope="session")
def miniatures(tmp_path_factory):
    return functools.cache(
        lambda task: write_miniature(task, tmp_path_factory.mktemp(task) / "my data: one")
    )


def _write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def _write_noise(path, samples, rate, rng):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, rng.uniform(-0.3, 0.3, samples), rate, "PCM_16")
    return path


def _av_hubert(folder, split, names, rng, size):
    rows, labels, media = [folder], [], []
    (folder / "video").mkdir(exist_ok=True)
    for name in names:
        frames, video = size.longer * int(rng.integers(12, 20)), folder / "video" / f"{name}.mp4"
        media.append(_write_noise(folder / "audio" / f"{name}.wav", 640 * frames, 16000, rng))
        blocks = rng.integers(0, 256, (frames, 12, 12), np.uint8)
        write_grey_video(video, blocks.repeat(8, axis=1).repeat(8, axis=2), 25)
        rows.append(f"{name}\t{video}\t{media[-1]}\t{frames}\t{640 * frames}")
        labels.append(" ".join(map(str, rng.integers(0, 5, frames))))
    _write_lines(folder / f"{split}.tsv", rows)
    _write_lines(folder / f"{split}.km", labels)
    _write_lines(folder / "dict.km.txt", (f"{cluster} 1" for cluster in range(5)))
    return media


def _masked_set(folder, split, names, rng, size):
    (folder / split).mkdir()
    media = [folder / split / f"{name}.npy" for name in names]
    for path in media:
        shape = size.longer * rng.integers(20, 40), size.width
        np.save(path, rng.normal(0, 5, shape).astype(np.float32))
    return media


def _mel_conversion(folder, split, names, rng, size):
    media = [folder / "audio" / f"{name}.wav" for name in names]
    for path in media:
        _write_noise(path, size.longer * rng.integers(4000, 9000), 24000, rng)
    # The listed path is the id, which seeds a step's noise: it must not hold a temporary folder.
    rows = (f"{path.relative_to(folder)}|{n % 2}" for n, path in enumerate(media))
    _write_lines(folder / f"{split}_list.txt", rows)
    return media


def _stop_prediction(folder, split, names, rng, size):
    media = [folder / split / f"{name}.wav" for name in names]
    for path in media:
        _write_noise(path, 256 * size.longer * rng.integers(40, 70), 22050, rng)
        start, end = int(rng.integers(500, 3000)), int(rng.integers(6000, 9000))
        torch.save(([start], [end]), path.with_name(f"{path.stem}_se.pth"))
    return media


def _vec2wav(folder, split, names, rng, size):
    media = [folder / split / f"{name}.wav" for name in names]
    lengths = size.longer * rng.integers(40, 60, len(names))
    for path, frames in zip(media, lengths):
        _write_noise(path, (frames - 1) * 240 + 697, 24000, rng)
    _write_lines(folder / split / "wav.scp", (f"{path.stem} {path}" for path in media))
    features = {
        "mel": lambda frames: rng.normal(-4, 1, (frames, 80)),
        "vqidx": lambda frames: rng.integers(0, 8, (frames, 2)),
        "prompt": lambda frames: rng.normal(size=(frames // 2 + 1, size.width)),
    }
    for kind, make in features.items():
        ark, rows = folder / split / f"{kind}.ark", []
        with open(ark, "wb") as stream:
            for name, frames in zip(names, lengths):
                offset = append_matrix(stream, name, make(frames).astype(np.float32))
                rows.append(f"{name} {ark}:{offset}")
        _write_lines(ark.with_suffix(".scp"), rows)
    np.save(folder / "codebook.npy", rng.normal(size=(2, 8, 4)).astype(np.float32))
    return media


_TASKS = {
    "av_hubert_pretraining": (
        _av_hubert,
        {"labels": "km", "label_rate": 25, "sample_rate": 25, "stack_order_audio": 4}
        | {"normalize": True, "image_aug": True},
        f"--arch av_hubert_tiny --criterion av_hubert {_ADAM} --resnet-input-pool 4 "
        "--encoder-embed-dim 32 --encoder-ffn-embed-dim 32 --encoder-layerdrop 0.3",
    ),
    "masked_set": (
        _masked_set,
        {"set_size": 16},
        f"--arch set_expander_tiny --criterion set_elbo {_ADAM}",
    ),
    "mel_conversion": (
        _mel_conversion,
        {"num_domains": 2, "max_mel_length": 16},
        "--arch stargan_v2_vc_tiny --criterion stargan_v2_vc "
        "--dim-in 2 --max-conv-dim 8 --style-dim 4 --valid-examples 0",
    ),
    "stop_prediction": (
        _stop_prediction,
        {"max_mel_frames": 80},
        f"--arch stop_predictor_tiny --criterion stop_prediction {_ADAM}",
    ),
    "vec2wav": (
        _vec2wav,
        {},
        "--arch vec2wav_tiny --criterion vec2wav --crop-max-frames 8 --frontend-dropout 0.1 "
        "--valid-examples 0",
    ),
}
TASKS = tuple(_TASKS)


@pytest.fixture(scope="session", params=TASKS)
def miniature(request, miniatures):
    return miniatures(request.param)
