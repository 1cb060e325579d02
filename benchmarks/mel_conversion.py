"""Items of three clips, plus collation: `python -m benchmarks.mel_conversion CORPUS`.

CORPUS is first joined and cut into 24 kHz pieces of equal length, as in the published recipe.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.core.recordings import list_recordings
from fairseq_speech_ext.formats.atomic import write_lines
from fairseq_speech_ext.formats.audio import read_audio, write_wav
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig

from . import mel_conversion_baseline as baseline
from .timing import compare

_RATE = 24000
_MOST_CLIPS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of audio")
    parser.add_argument("--seconds", type=float, default=5, help="of each piece (default: 5)")
    args = parser.parse_args()
    speech = np.concatenate([read_audio(each.path, _RATE) for each in list_recordings(args.corpus)])
    length = int(args.seconds * _RATE)
    if len(speech) < length:
        parser.error(f"the corpus is shorter than {args.seconds} s")
    with tempfile.TemporaryDirectory() as data:
        count = min(len(speech) // length, _MOST_CLIPS)
        rows = [(f"{data}/{index}.wav", index % 4) for index in range(count)]
        for index, (path, _) in enumerate(rows):
            write_wav(path, speech[index * length : (index + 1) * length], _RATE)
        write_lines(f"{data}/train_list.txt", (f"{path}|{speaker}" for path, speaker in rows))
        _measure(data, rows)


def _measure(data: str, rows: list[tuple[str, int]]) -> None:
    loader = build_dataloader(load_dataset("mel_conversion", data, "train"), batch_size=5)
    batches = list(loader.batch_sampler or ())
    dataset = baseline.PlainDataset(rows, MelConversionConfig().analysis().filters())

    def plain() -> int:
        made = (baseline.collate([dataset.item(index) for index in batch]) for batch in batches)
        return sum(mels.shape[1] for mels, _ in made)

    def ours() -> int:
        return sum(len(batch["id"]) for batch in loader)

    compare({"plain baseline": plain, "ours, through a DataLoader": ours})


if __name__ == "__main__":
    main()
