"""How fast a dataset feeds fairseq's iterator, and where its time goes."""

from __future__ import annotations

import copy
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Batch, SpeechDataset
from ..training.fairseq_patches import closing_epoch
from ..training.task import SpeechTask

_FEWEST_ITEMS_IN_AN_EPOCH = 50_000
_SAMPLE_SECONDS = 0.001
# By the start of a module's name, innermost caller first.
_STAGES = {
    "formats.video": "decoding video",
    "formats.audio": "reading audio",
    "formats.kaldi.wav_scp": "reading audio",
    "formats.kaldi.matrix": "reading features",
    "formats.arrays.pack": "mapping the pack",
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
    """By the wall clock, once the first batch has come."""

    items_per_second: float
    hours_per_second: float | None
    padding_share: float


class Limits(NamedTuple):
    max_tokens: int | None = None
    batch_size: int | None = None


def epochs_of_batches(
    task: SpeechTask, dataset: SpeechDataset, limits: Limits, workers: int
) -> Iterator[Batch]:
    """As fairseq-train asks for them, epoch after epoch."""
    # A small corpus is repeated, or starting each epoch's workers would outweigh the rest.
    repeated: Any = copy.copy(dataset)
    repeated.repeats_without_epoch = False
    repeats = -(-_FEWEST_ITEMS_IN_AN_EPOCH // len(dataset))
    repeated.ordered_indices = partial(np.tile, dataset.ordered_indices(), repeats)
    for epoch in range(1, 2**31):
        iterator = task.get_batch_iterator(
            repeated,
            max_tokens=limits.max_tokens,
            max_sentences=limits.batch_size,
            max_positions=limits.max_tokens,
            ignore_invalid_inputs=True,
            seed=dataset.seed,
            num_workers=workers,
            epoch=epoch,
            data_buffer_size=0,  # its thread cannot be stopped, and would slow what follows
        )
        batches = iterator.next_epoch_itr()
        with closing_epoch(batches):
            for batch in batches:
                dataset.problems.count(batch.get("skipped", {}))
                yield batch


def measure_rate(
    task: SpeechTask, dataset: SpeechDataset, limits: Limits, *, workers: int, seconds: float
) -> Rate:
    batches = epochs_of_batches(task, dataset, limits, workers)
    next(batches)
    started, items, speech, real, total = time.perf_counter(), 0, 0.0, 0, 0
    for batch in batches:
        items += len(batch["id"])
        speech += dataset.seconds(batch) or 0
        frames = dataset.padding(batch)
        real, total = real + frames[0], total + frames[1]
        if (elapsed := time.perf_counter() - started) >= seconds:
            break
    return Rate(items / elapsed, speech / 3600 / elapsed or None, 1 - real / total)


def measure_stages(
    task: SpeechTask, dataset: SpeechDataset, limits: Limits, *, seconds: float
) -> dict[str, float]:
    """Milliseconds of CPU for each item, by stage, in this process. The costliest comes first."""
    batches = epochs_of_batches(task, dataset, limits, workers=0)
    next(batches)
    items, end = 0, time.perf_counter() + seconds
    with _sampling() as spent:
        while time.perf_counter() < end or not spent:
            items += len(next(batches)["id"])
    return {stage: 1000 * total / items for stage, total in spent.most_common()}


@contextmanager
def _sampling() -> Iterator[Counter[str]]:
    """Unlike a tracing profiler, a timer does not inflate the many small calls."""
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
        module = frame.f_globals.get("__name__", "").partition(".")[2]
        if stage := next((_STAGES[start] for start in _STAGES if module.startswith(start)), None):
            return stage
        if frame.f_code.co_name == "collater":
            return "writing the batch"
        if frame.f_code.co_name == "__getitems__":
            return "other work on items"
        frame = frame.f_back
    return "fairseq's iterator"
