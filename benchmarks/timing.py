"""CPU time per item, on one thread, for loaders that are compared in one run."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

import torch
from threadpoolctl import threadpool_limits


def compare(loaders: Mapping[str, Callable[[], int]], rounds: int = 5) -> dict[str, float]:
    """Print and return the median milliseconds per item; the first loader is the baseline.

    A loader makes one pass and returns its item count. Loaders take turns, so a busy machine
    slows them alike, and a first round that warms the file cache is left out.
    """
    torch.set_num_threads(1)
    times: dict[str, list[float]] = {name: [] for name in loaders}
    with threadpool_limits(1):
        for _ in range(rounds + 1):
            for name, loader in loaders.items():
                started = time.process_time()
                items = loader()
                times[name].append(1000 * (time.process_time() - started) / items)
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    baseline = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"{name:<32} {median:7.2f} ms per item {baseline / median:6.2f}x")
    return medians
