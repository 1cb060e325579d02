"""CPU time per item, on one thread, for loaders that are compared in one run."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Union

import torch
from threadpoolctl import threadpool_limits


class TimedElsewhere(NamedTuple):
    """A pass that another process made, with its CPU seconds."""

    items: float
    seconds: float


Loader = Callable[[], Union[int, TimedElsewhere]]
"""Makes one pass, and returns how many items that was."""


def compare(loaders: Mapping[str, Loader], rounds: int, turn: float = 0.2) -> dict[str, float]:
    """The median milliseconds per item. A turn is whole passes, for at least `turn` seconds.

    Loaders take turns, so a busy machine slows them alike. The median leaves out what only the
    first round pays for.
    """
    torch.set_num_threads(1)
    times: dict[str, list[float]] = {name: [] for name in loaders}
    with threadpool_limits(1):
        for _ in range(rounds):
            for name, loader in loaders.items():
                times[name].append(_turn(loader, turn))
    medians = {name: statistics.median(values) for name, values in times.items()}
    for name, median in medians.items():
        print(f"  {name:<28} {median:8.3f} ms per item", flush=True)
    return medians


def _turn(loader: Loader, shortest: float) -> float:
    started, items = time.process_time(), 0
    while (seconds := time.process_time() - started) < shortest:
        done = loader()
        if isinstance(done, TimedElsewhere):
            return 1000 * done.seconds / done.items
        items += done
    return 1000 * seconds / items
