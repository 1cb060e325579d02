"""Masked sets: 200 rows of 1024 from TFRecord shards of random features, in batches of 50."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.timing import TimedElsewhere
from benchmarks.workload import Sources, Workload
from fairseq_speech_ext.tools.bench import Limits

_WIDTH = 1024
_FRAMES = (400, 830)  # LibriSpeech's train-clean-100 averages 12.7 s, or 634 frames


@contextmanager
def workload(sources: Sources, folder: Path) -> Iterator[Workload]:
    rng, python = np.random.default_rng(1), sources.tensorflow_python
    pool = rng.normal(0, 3, (_FRAMES[1], _WIDTH)).astype(np.float32)
    (folder / "npy" / "train").mkdir(parents=True)
    for number in range(sources.count(300)):
        np.save(folder / "npy" / "train" / f"{number}.npy", pool[: rng.integers(*_FRAMES)])
    with subprocess.Popen(
        [python, str(Path(__file__).with_name("masked_set_baseline.py")), str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"},
    ) as process:
        requests, answers = process.stdin, process.stdout
        if not (requests and answers and answers.readline()):
            raise SystemExit(f"the baseline did not start; does {python} have TensorFlow?")
        shutil.rmtree(folder / "npy")

        def plain() -> TimedElsewhere:
            print(file=requests, flush=True)
            return TimedElsewhere(*map(float, answers.readline().split()))

        limits = Limits(batch_size=50)
        try:
            yield Workload(
                "masked_set", folder / "shards", {}, limits, lambda *_: {"baseline": plain}
            )
        finally:
            process.kill()  # forked workers may still hold its input open
