"""Masked sets beside a `tf.data` pipeline: `python -m benchmarks.masked_set --help`."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from fairseq_speech_ext import build_dataloader, load_dataset

from .timing import compare

_WIDTH = 1024
_FRAMES = (400, 830)  # LibriSpeech's train-clean-100 averages 12.7 s, or 634 frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tensorflow-python", default=sys.executable, help="an interpreter that has TensorFlow"
    )
    parser.add_argument("--utterances", type=int, default=300, help="5 MB of temporary files each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _write_random_features(Path(folder), args.utterances)
        _measure(Path(folder), args.tensorflow_python)


def _write_random_features(folder: Path, count: int) -> None:
    rng = np.random.default_rng(1)
    pool = rng.normal(0, 3, (_FRAMES[1], _WIDTH)).astype(np.float16)
    for kind in ("npy", "pt"):
        (folder / kind / "train").mkdir(parents=True)
    for number in range(count):
        frames = pool[: rng.integers(*_FRAMES)]
        np.save(folder / "npy" / "train" / f"{number}.npy", frames)
        torch.save(torch.tensor(frames), folder / "pt" / "train" / f"{number}.pt")


def _ours(data: Path) -> Callable[[], int]:
    started = time.process_time()
    dataset = load_dataset("masked_set", data, "train")
    each = 1000 * (time.process_time() - started) / len(dataset)
    print(f"indexing {data.name}, once for a run: {each:.2f} ms per item")
    return lambda: sum(len(batch["id"]) for batch in build_dataloader(dataset, batch_size=50))


def _measure(folder: Path, python: str) -> None:
    with subprocess.Popen(
        [python, str(Path(__file__).with_name("masked_set_baseline.py")), str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"},
    ) as process:
        requests, answers = process.stdin, process.stdout
        assert requests and answers
        if not (version := answers.readline().strip()):
            raise SystemExit(f"the baseline did not start; does {python} have TensorFlow?")
        baseline: list[float] = []
        shards = _ours(folder / "shards")

        def shards_after_baseline() -> int:
            # The other process times itself, and waiting for it costs this one no CPU time.
            print(file=requests, flush=True)
            items, seconds = map(float, answers.readline().split())
            baseline.append(1000 * seconds / items)
            return shards()

        loaders = {"ours, shards": shards_after_baseline}
        loaders |= {f"ours, float16 .{kind}": _ours(folder / kind) for kind in ("pt", "npy")}
        ours = compare(loaders)["ours, shards"]
    theirs = statistics.median(baseline[1:])
    print(f"tf.data {version}, shards: {theirs:.2f} ms per item; ours is {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
