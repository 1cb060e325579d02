"""Kaldi items plus collation, against kaldiio: `python -m benchmarks.vec2wav AUDIO_FOLDER`.

The audio is stored as the original wants it: 16-bit wav at 24 kHz, compressed mels, float64
tokens and prompts 1024 wide. Tokens and prompts are random, which costs the same to read.
"""

from __future__ import annotations

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.core.recordings import list_recordings
from fairseq_speech_ext.formats.audio import read_audio, write_wav
from fairseq_speech_ext.formats.kaldi_audio import write_wav_scp
from fairseq_speech_ext.vec2wav.extractors import target_mel

from .timing import compare

_RATE, _HOP, _LEAD, _MARGIN = 24000, 240, 228, 100
_SHORTEST, _BATCH_FRAMES = 600, 3600  # as in the published recipe
_PASSES = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path, help="recordings; they are joined to last 6 s or more")
    audio = parser.parse_args().audio
    with tempfile.TemporaryDirectory() as data:
        _write_data(audio, Path(data))
        _measure(Path(data))


def _write_data(source: Path, data: Path) -> None:
    rng, folder = np.random.default_rng(0), data / "train"
    wavs, pending = {}, np.zeros(0, np.float32)
    mels, tokens, prompts = {}, {}, {}
    for index, recording in enumerate(list_recordings(source)):
        pending = np.concatenate([pending, read_audio(recording.path, _RATE)])
        if len(mel := target_mel(pending)) >= _SHORTEST:
            key = f"utt{index:05d}"
            wavs[key] = folder / f"{key}.wav"
            write_wav(wavs[key], pending, _RATE)
            mels[key], pending = mel, pending[:0]
            tokens[key] = rng.integers(320, size=(len(mel), 2)).astype(np.float64)
            prompts[key] = rng.standard_normal((len(mel) // 2 + 1, 1024), np.float32)
    write_wav_scp(folder / "wav.scp", wavs.items())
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


def _measure(data: Path) -> None:
    dataset = load_dataset("vec2wav", data, "train", batch_frames=_BATCH_FRAMES)
    loader = build_dataloader(dataset, batch_size=len(dataset))
    batches = list(loader.batch_sampler or ()) * _PASSES
    kinds = ("wav", "vqidx", "mel", "prompt")
    scps = [kaldiio.load_scp(f"{data}/train/{kind}.scp") for kind in kinds]

    def plain() -> int:
        items = ([_plain_item(scps, dataset.utt_id(i)) for i in batch] for batch in batches)
        return sum(len(_plain_collate(batch)[0]) for batch in items)

    def through_loader() -> int:
        return sum(len(batch["id"]) for _ in range(_PASSES) for batch in loader)

    def whole_items() -> int:
        return sum(len(dataset.collater([dataset[i] for i in batch])["id"]) for batch in batches)

    print(f"{len(dataset)} utterances of {dataset.sizes.mean() / 100:.1f} s on average")
    compare(
        {
            "kaldiio and a plain collator": plain,
            "ours, through a DataLoader": through_loader,
            "ours, dataset[i] and collater": whole_items,
        }
    )


if __name__ == "__main__":
    main()
