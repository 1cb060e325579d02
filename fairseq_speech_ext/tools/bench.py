"""How fast a dataset feeds fairseq's iterator, and where its time goes."""

from __future__ import annotations

import copy
import math
import signal
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from fairseq.dataclass.configs import DatasetConfig

from ..data.dataset import Batch, SpeechDataset
from ..formats.arrays.stored import StoredArray
from ..training.task import SpeechTask
from .check.inspector import Inspector
from .run_settings import Limits as Limits
from .run_settings import batch_iterator

_FEWEST_ITEMS_IN_AN_EPOCH = 50_000
_SAMPLE_SECONDS = 0.001
_HEADROOM = 1.25  # workers slow each other, and some batches take longer than others
# By the start of a module's name, innermost caller first.
_STAGES = {
    "formats.video": "decoding video",
    "formats.audio": "reading audio",
    "formats.kaldi.wav_scp": "reading audio",
    "formats.kaldi.matrix": "reading features",
    "formats.packs": "finding and testing records",
    "formats.arrays.stored": "reading arrays",
    "formats.arrays.tensors": "reading features",
    "masked_set.data.store": "reading features",
    "formats.text": "reading lists and labels",
    "av_hubert.data.labels": "reading lists and labels",
    "dsp.filterbank": "computing features",
    "dsp.mel": "computing features",
    "dsp.noise": "adding noise",
    "data.draws": "random draws",
}


class Rate(NamedTuple):
    """A loader's speed by the wall clock, once the first batch has come."""

    items_per_second: float
    hours_per_second: float | None
    padding_share: float
    batch_seconds: float


def epochs_of_batches(
    task: SpeechTask,
    dataset: SpeechDataset,
    limits: Limits,
    workers: int,
    buffer_size: int = DatasetConfig.data_buffer_size,
) -> Generator[Batch, None, None]:
    """Yield batches as fairseq-train gets them, epoch after epoch. Closing it ends the workers."""
    for epoch in range(1, 2**31):
        loading = {"num_workers": workers, "data_buffer_size": buffer_size}
        iterator = batch_iterator(task, dataset, limits, epoch=epoch, **loading)
        try:
            _ = iterator.first_batch  # the trainer's dummy
            for batch in iterator.next_epoch_itr():
                dataset.problems.count(batch.get("skipped", {}))
                yield batch
        except GeneratorExit:
            iterator.split.loader.close()
            raise


class Loading:
    """Measures a split. A small one is repeated, so that it stands for a large one of its kind."""

    def __init__(self, task: SpeechTask, dataset: SpeechDataset, limits: Limits) -> None:
        repeated: Any = copy.copy(dataset)
        repeated.repeats_without_epoch = False
        repeats = -(-_FEWEST_ITEMS_IN_AN_EPOCH // len(dataset))
        repeated.ordered_indices = partial(np.tile, dataset.ordered_indices(), repeats)
        self._batches = partial(epochs_of_batches, task, repeated, limits)
        self._count_frames = partial((task.inspector or Inspector).count_frames, task.cfg)
        self._sizes = dataset.sizes

    def rate(self, workers: int, seconds: float) -> Rate:
        with closing(self._batches(workers)) as batches:
            for _ in range(max(workers, 1)):  # they come together
                next(batches)
            started, count, items, speech, real, total = time.perf_counter(), 0, 0, 0.0, 0, 0
            for batch in batches:
                count, items = count + 1, items + len(batch["id"])
                frames = self._count_frames(batch, self._sizes[batch["id"].numpy()])
                real, total, speech = real + frames[0], total + frames[1], speech + frames[2]
                if (elapsed := time.perf_counter() - started) >= seconds:
                    break
        return Rate(
            items / elapsed, speech / 3600 / elapsed or None, 1 - real / total, elapsed / count
        )

    def waiting(self, workers: int, step_seconds: float, seconds: float) -> float:
        """Return the `waiting_share` of such a step, once the first batch has come."""
        with closing(self._batches(workers)) as batches:
            next(batches)
            time.sleep(step_seconds)
            steps = max(math.ceil(seconds / step_seconds), 2 * workers)
            return waiting_share(batches, step_seconds, steps)

    def stages(self, seconds: float) -> dict[str, float]:
        """Return the milliseconds of CPU for an item by stage, with the costliest first."""
        batches = self._batches(workers=0, buffer_size=0)
        next(batches)
        items, end = 0, time.perf_counter() + seconds
        with _sampling() as spent:
            while time.perf_counter() < end or not spent:
                items += len(next(batches)["id"])
        return {stage: 1000 * total / items for stage, total in spent.most_common()}


def workers_needed(alone: Rate, step_seconds: float) -> int:
    """Estimate from the rate without workers. It is never 0, since a thread slows the step."""
    return math.ceil(_HEADROOM * alone.batch_seconds / step_seconds)


def waiting_share(batches: Iterator[Batch], step_seconds: float, steps: int) -> float:
    """Return how much of its time a loop spends on getting batches, if its step only sleeps."""
    started, waited = time.perf_counter(), 0.0
    for _ in range(steps):
        asked = time.perf_counter()
        _ = next(batches)  # kept during the step
        waited += time.perf_counter() - asked
        time.sleep(step_seconds)
    return waited / (time.perf_counter() - started)


@contextmanager
def _sampling() -> Iterator[Counter[str]]:
    """Count CPU time by stage with a timer. A tracing profiler would inflate small calls."""
    spent: Counter[str] = Counter()
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        # A long call into C delays the signal, so each sample counts for all time since the last.
        before, last = last, time.process_time()
        spent[_stage(frame)] += last - before  # type: ignore[assignment]

    earlier = signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    try:
        yield spent
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)


def _stage(frame: FrameType | None) -> str:
    while frame is not None:
        if frame.f_code is StoredArray.feed.__code__:  # its own time is that of cropping
            return "writing the batch"
        module = frame.f_globals.get("__name__", "").partition(".")[2]
        if stage := next((_STAGES[start] for start in _STAGES if module.startswith(start)), None):
            return stage
        if frame.f_code.co_name == "collater":
            return "writing the batch"
        if frame.f_code.co_name == "__getitems__":
            return "other work on items"
        frame = frame.f_back
    return "fairseq's iterator"
