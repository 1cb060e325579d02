"""Time and memory to open and order a large corpus: `python -m benchmarks.scale`.

The corpora are generated in a temporary folder (1.2 GB at the default size). Their lists are full
size, but all rows lead to the same few media files. Each start is a new process that has imported
the package; the file cache is warm, and the index cache is empty at the first start. Linux only.

    wall_s, cpu_s   `load_dataset` and `ordered_indices`; CPU time includes child processes
    peak_mb         the peak of resident memory meanwhile (VmHWM), less that before
    worker_mb       how much a forked worker's private dirty memory (smaps_rollup) grows while it
                    asks for every item's id and size in the epoch's order
    loading_mb      that growth after it has also loaded 200 items of all lengths, and so holds
                    the buffers of decoding

A worker is measured at the second start only. `original_s` is the CPU time of the original
AV-HuBERT's way to open the same lists.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np

from benchmarks import av_hubert_baseline
from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.formats.atomic import write_lines
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.formats.cache import CACHE_VARIABLE
from fairseq_speech_ext.formats.video.frames import write_grey_video
from fairseq_speech_ext.stop_prediction.data.labels import write_offsets

SIZES = (1_000_000, 100_000)
"""The usual `rows` and `files`."""

_LOADED_ITEMS = 200
_LINKS_PER_FILE = 50_000  # ext4 allows 65,000

Config = dict[str, Any]


def measure(rows: int, files: int, tasks: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """One row for each task and start: task, rows, start (1 or 2) and the figures above.

    A corpus has `rows` lines where a task reads lists, and `files` items in a folder.
    """
    for task in tasks or _CORPORA:
        write, is_folder = _CORPORA[task]
        count = files if is_folder else rows
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "data")
            (data / "train").mkdir(parents=True)
            start = partial(_in_new_process, task, data, write(data, count))
            row = {"task": task, "rows": count}
            yield {**row, "start": 1, **start()}
            row |= {"start": 2, **start(with_worker=True)}
            if write is _av_hubert:
                started = time.process_time()
                av_hubert_baseline.open_split(f"{data}/train.tsv", f"{data}/train.km")
                row["original_s"] = time.process_time() - started
            yield row


def _in_new_process(*arguments: Any, **options: Any) -> dict[str, float]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairseq_speech_ext", "benchmarks.scale"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_start, *arguments, **options).result()


def _start(task: str, data: Path, config: Config, with_worker: bool = False) -> dict[str, float]:
    os.environ[CACHE_VARIABLE] = str(data.with_name("cache"))
    logging.disable(logging.WARNING)
    memory, cpu, wall = megabytes("status", "VmRSS"), sum(os.times()[:4]), time.perf_counter()
    dataset = load_dataset(task, data, "train", **config)
    order = dataset.ordered_indices()
    return {
        "wall_s": time.perf_counter() - wall,
        "cpu_s": sum(os.times()[:4]) - cpu,
        "peak_mb": megabytes("status", "VmHWM") - memory,
        **(_worker_growth(dataset, order) if with_worker else {}),
    }


def _worker_growth(dataset: SpeechDataset, order: np.ndarray) -> dict[str, float]:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def epoch() -> None:
        before = megabytes("smaps_rollup", "Private_Dirty")
        for index in order:
            dataset.utt_id(index), dataset.size(index)
        indexed = megabytes("smaps_rollup", "Private_Dirty")
        for index in order[:: max(1, len(order) // _LOADED_ITEMS)]:
            dataset[index]
        loaded = megabytes("smaps_rollup", "Private_Dirty")
        results.put({"worker_mb": indexed - before, "loading_mb": loaded - before})

    worker = context.Process(target=epoch)
    worker.start()
    worker.join()
    if worker.exitcode:
        raise RuntimeError("the worker failed")
    return results.get()


def megabytes(file: str, field: str) -> float:
    text = Path("/proc/self", file).read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", text)[0]) * 1024 / 1e6


def _names(count: int) -> Iterator[str]:
    return (f"speaker{row // 50:05d}_{row:08d}" for row in range(count))


def _lengths(count: int, choices: Sequence[int]) -> list[int]:
    return np.random.default_rng(1).choice(choices, count).tolist()


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).uniform(0, 0.5, shape).astype(np.float32)


def _link(source: Path, paths: Iterable[Path]) -> None:
    for number, path in enumerate(paths):
        if number % _LINKS_PER_FILE:
            os.link(source, path)
        else:
            source = shutil.copyfile(source, path)


def _av_hubert(data: Path, count: int) -> Config:
    """127 bytes for each row of the manifest, and 665 for its labels."""
    rng, labels, cells = np.random.default_rng(1), {}, {}
    for frames in range(26, 327, 20):
        video = f"video_seg24s_mouth_crops_96x96_grey_{frames:04d}.mp4"
        audio = f"audio_seg24s_mono_16000_hertz_pcm_s16le_{frames:04d}.wav"
        write_grey_video(data / video, np.zeros((frames, 96, 96), np.uint8), 25)
        write_wav(data / audio, _noise(640 * frames), 16000)
        cells[frames] = f"{video}\t{audio}\t{frames}\t{640 * frames}"
        labels[frames] = " ".join(map(str, rng.integers(500, size=frames)))
    lengths = _lengths(count, list(labels))
    rows = (f"{name}\t{cells[frames]}" for name, frames in zip(_names(count), lengths))
    write_lines(data / "train.tsv", [str(data), *rows])
    write_lines(data / "train.km", map(labels.__getitem__, lengths))
    write_lines(data / "dict.km.txt", (f"{cluster} 1" for cluster in range(500)))
    return {"labels": "km", "label_rate": 25, "sample_rate": 25, "stack_order_audio": 4}


def _masked_set(data: Path, count: int) -> Config:
    np.save(data / "features.npy", _noise(250, 16))
    _link(data / "features.npy", (data / f"train/{name}.npy" for name in _names(count)))
    return {}


def _mel_conversion(data: Path, count: int) -> Config:
    write_wav(data / "clip.wav", _noise(72_000), 24000)
    write_lines(data / "train_list.txt", (f"{data}/clip.wav|{row % 20}" for row in range(count)))
    return {}


def _stop_prediction(data: Path, count: int) -> Config:
    write_wav(data / "clip.wav", _noise(22050), 22050)
    write_offsets(data / "clip_se.pth", np.array([2000]), np.array([20_000]))
    for suffix in (".wav", "_se.pth"):
        _link(data / f"clip{suffix}", (data / f"train/{name}{suffix}" for name in _names(count)))
    return {}


def _vec2wav(data: Path, count: int) -> Config:
    """Four scp files and `utt2num_frames`."""
    choices = range(100, 900, 50)
    values: dict[str, dict[int, object]] = {"wav.scp": {}, "utt2num_frames": {}}
    with open(data / "feats.ark", "wb") as ark:
        for frames in choices:
            values["utt2num_frames"][frames] = frames
            values["wav.scp"][frames] = data / f"{frames}.wav"
            write_wav(data / f"{frames}.wav", _noise(240 * frames), 24000)
            shapes = {"mel": (frames, 80), "vqidx": (frames, 2), "prompt": (frames // 2, 16)}
            for kind, shape in shapes.items():
                offset = ark.tell()
                kaldiio.save_mat(ark, np.ones(shape, np.float32))
                values.setdefault(f"{kind}.scp", {})[frames] = f"{ark.name}:{offset}"
    lengths, names = _lengths(count, choices), list(_names(count))
    for file, by_length in values.items():
        texts = {frames: f" {value}" for frames, value in by_length.items()}
        rows = (name + texts[frames] for name, frames in zip(names, lengths))
        write_lines(data / "train" / file, rows)
    np.save(data / "codebook.npy", _noise(2, 8, 4))
    return {}


_CORPORA: dict[str, tuple[Callable[[Path, int], Config], bool]] = {
    "av_hubert_pretraining": (_av_hubert, False),
    "masked_set": (_masked_set, True),
    "mel_conversion": (_mel_conversion, False),
    "stop_prediction": (_stop_prediction, True),
    "vec2wav": (_vec2wav, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=SIZES[0], help="for tasks with lists")
    parser.add_argument("--files", type=int, default=SIZES[1], help="for tasks with folders")
    parser.add_argument("--tasks", nargs="+", default=(), choices=list(_CORPORA))
    for row in measure(**vars(parser.parse_args())):
        rounded = {key: round(v, 2) if isinstance(v, float) else v for key, v in row.items()}
        print(*(f"{key}={value}" for key, value in rounded.items()), flush=True)


if __name__ == "__main__":
    main()
