"""Mel conversion: crops of three 5 s clips at 24 kHz, in batches of 5 as published."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import mel_conversion_baseline as baseline
from benchmarks.timing import Loader
from benchmarks.workload import Batches, Sources, Workload, bare_transforms
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.formats.atomic import write_lines
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig
from fairseq_speech_ext.tools.bench import Limits

_RATE = 24000


@contextmanager
def workload(sources: Sources, data: Path) -> Iterator[Workload]:
    rows = write_list(data, [data / f"{index}.wav" for index in range(sources.count(300))])
    for (path, _), samples in zip(rows, sources.pieces(_RATE, [5 * _RATE] * len(rows))):
        write_wav(path, samples, _RATE)
    theirs = baseline.PlainDataset(rows, MelConversionConfig().analysis().filters())

    def rivals(_: SpeechDataset, batches: Batches) -> dict[str, Loader]:
        def plain() -> int:
            made = (baseline.collate([theirs.item(index) for index in b]) for b in batches[::3])
            return sum(mels.shape[1] for mels, _ in made)

        return {"baseline": plain, "floor": bare_transforms(3 * baseline.FRAMES, 2048)}

    yield Workload("mel_conversion", data, {}, Limits(batch_size=5), rivals)


def write_list(data: Path, audio: list[Path]) -> list[tuple[str, int]]:
    """Returns each line's path and speaker."""
    rows = [(str(path), index % 4) for index, path in enumerate(audio)]
    write_lines(data / "train_list.txt", (f"{path}|{speaker}" for path, speaker in rows))
    return rows
