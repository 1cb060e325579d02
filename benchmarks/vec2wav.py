"""vec2wav: utterances of 6 to 13 s, in batches of 3600 frames as published.

The audio is stored as the original wants it: 16-bit wav at 24 kHz, compressed mels, float64
tokens and prompts 1024 wide. Tokens and prompts are random, which costs the same to read.
"""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.timing import Loader
from benchmarks.workload import Batches, Sources, Workload
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.formats.kaldi.wav_scp import write_wav_scp
from fairseq_speech_ext.tools.bench import Limits
from fairseq_speech_ext.vec2wav.data.extractors import target_mel

_RATE, _HOP, _LEAD, _MARGIN = 24000, 240, 228, 100


@contextmanager
def workload(sources: Sources, data: Path) -> Iterator[Workload]:
    _write_data(sources, data)
    kinds = ("wav", "vqidx", "mel", "prompt")
    scps = [kaldiio.load_scp(f"{data}/train/{kind}.scp") for kind in kinds]

    def rivals(dataset: SpeechDataset, batches: Batches) -> dict[str, Loader]:
        def plain() -> int:
            items = ([_plain_item(scps, dataset.utt_id(i)) for i in batch] for batch in batches)
            return sum(len(_plain_collate(batch)[0]) for batch in items)

        return {"baseline": plain}

    yield Workload("vec2wav", data, {"batch_frames": 3600}, Limits(batch_size=64), rivals)


def _write_data(sources: Sources, data: Path) -> None:
    lengths = np.random.default_rng(0).integers(6 * _RATE, 13 * _RATE, sources.count(200)).tolist()
    spoken = {f"utt{index:05d}": each for index, each in enumerate(sources.pieces(_RATE, lengths))}
    wavs = {key: data / f"train/{key}.wav" for key in spoken}
    for key, samples in spoken.items():
        write_wav(wavs[key], samples, _RATE)
    write_wav_scp(data / "train/wav.scp", wavs.items())
    write_features(data, spoken.items())


def write_features(data: Path, utterances: Iterable[tuple[str, np.ndarray]]) -> None:
    """All of the split `train` but its audio, from each utterance's key and samples."""
    rng, folder = np.random.default_rng(0), data / "train"
    folder.mkdir(exist_ok=True)
    mels, tokens, prompts = {}, {}, {}
    for key, samples in utterances:
        mels[key] = target_mel(samples)
        tokens[key] = rng.integers(320, size=(len(mels[key]), 2)).astype(np.float64)
        prompts[key] = rng.standard_normal((len(mels[key]) // 2 + 1, 1024), np.float32)
    for kind, arrays, method in (
        ("mel", mels, 2),
        ("vqidx", tokens, None),
        ("prompt", prompts, None),
    ):
        ark, scp = (f"{folder / kind}.{suffix}" for suffix in ("ark", "scp"))
        kaldiio.save_ark(ark, arrays, scp, compression_method=method)
    np.save(data / "codebook.npy", np.zeros((2, 320, 256), np.float32))


def _plain_item(scps: list[Any], key: str) -> list[np.ndarray]:
    (_, audio), tokens, mel, prompt = (scp[key] for scp in scps)
    frames = min(len(mel), len(tokens), 2 * len(prompt))
    return [audio.astype(np.float32) / 32768, tokens[:frames], mel[:frames], prompt[: frames // 2]]


def _plain_collate(items: list[list[np.ndarray]]) -> list[torch.Tensor]:
    rows = []
    for audio, tokens, mel, prompt in items:
        frames = len(mel)
        size = random.randint(frames // 6, frames // 4)
        if random.random() < 0.5:
            start = random.randint(0, _MARGIN // 2)
            first, last = 2 * (start + size), frames
        else:
            start = random.randint((frames - _MARGIN) // 2, frames // 2) - size
            first, last = 0, 2 * start
        rows.append(
            (
                torch.tensor(audio[_LEAD + first * _HOP : _LEAD + last * _HOP]),
                torch.tensor(tokens[first:last]).long(),
                torch.tensor(mel[first:last]),
                torch.tensor(prompt[start : start + size]),
            )
        )
    return [pad_sequence(list(column), batch_first=True) for column in zip(*rows)]
