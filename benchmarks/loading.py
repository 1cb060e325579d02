"""One workload from its files and from a pack: CPU time beside its rivals, rates, waiting."""

from __future__ import annotations

import copy
import math
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.utils import apply_to_sample

from benchmarks.timing import Loader, compare
from benchmarks.workload import Batches, Workload
from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.tools.bench import Limits, Loading, epochs_of_batches, waiting_share
from fairseq_speech_ext.tools.pack.job import PackSplit
from fairseq_speech_ext.training.registry import task_class
from fairseq_speech_ext.training.task import SpeechTask

WORKERS = (0, 1, 2)
_STEP_SECONDS, _BATCHES_IN_AN_EPOCH = 0.05, 16


class Route(NamedTuple):
    """One way to load the workload."""

    task: SpeechTask
    dataset: SpeechDataset
    batches: torch.utils.data.DataLoader

    def one_pass(self) -> int:
        return sum(len(batch["id"]) for batch in self.batches)

    @property
    def indices(self) -> Batches:
        return list(self.batches.batch_sampler or ())


def open_route(name: str, config: dict[str, Any], limits: Limits) -> Route:
    task = task_class(name)(config)
    dataset = task.open_split("train")
    loader = build_dataloader(dataset, max_tokens=limits.max_tokens, batch_size=limits.batch_size)
    return Route(task, dataset, loader)


def open_routes(workload: Workload, pack: Path, **config: Any) -> dict[str, Route]:
    def route(**more: Any) -> Route:
        keys = {"data": workload.data, **workload.config, **config, **more}
        return open_route(workload.task, keys, workload.limits)

    routes = {"files": route()}
    PackSplit(routes["files"].dataset, out=pack).run()
    routes["pack"] = route(pack_dir=pack)
    if "video" in getattr(routes["files"].task.cfg, "modalities", ()):
        routes["pack, uint8"] = route(pack_dir=pack, uint8_video=True)
    return routes


def cpu_times(workload: Workload, routes: dict[str, Route], rounds: int) -> dict[str, float]:
    """Milliseconds per item: the rivals, each route, and `copy ROUTE`."""
    loaders = workload.rivals(routes["files"].dataset, routes["files"].indices)
    for name, route in routes.items():
        loaders |= {name: route.one_pass, f"copy {name}": _copier(route)}
    return compare(loaders, rounds)


def rates(workload: Workload, routes: dict[str, Route], seconds: float) -> dict[str, list[float]]:
    """Items per second for each count of `WORKERS`."""
    found = {}
    for name, (task, dataset, _) in routes.items():
        loading = Loading(task, dataset, workload.limits)
        found[name] = [loading.rate(count, seconds).items_per_second for count in WORKERS]
        print(f"  {name:<28} {np.round(found[name])} items per second", flush=True)
    return found


def waiting(workload: Workload, route: Route, share: float) -> list[float]:
    """The share of the time that a step waits after a first epoch, for each count of `WORKERS`."""
    short: Any = copy.copy(route.dataset)
    short.repeats_without_epoch = False
    short.batch_by_size = lambda *args, **kwargs: list(
        islice(cycle(route.dataset.batch_by_size(*args, **kwargs)), _BATCHES_IN_AN_EPOCH)
    )
    shares, steps = [], math.ceil(2 * share * _BATCHES_IN_AN_EPOCH)
    for count in WORKERS:
        with closing(epochs_of_batches(route.task, short, workload.limits, count)) as batches:
            waiting_share(batches, _STEP_SECONDS, _BATCHES_IN_AN_EPOCH)
            shares.append(waiting_share(batches, _STEP_SECONDS, steps))
    print(f"  {'waiting':<28} {np.round(shares, 3)} of the time", flush=True)
    return shares


def _copier(route: Route) -> Loader:
    """Copies as many bytes as the batches hold, from memory outside the caches."""
    sizes = [_bytes_of(batch) for batch in route.batches]
    source, target = np.ones(sum(sizes), np.uint8), np.ones(max(sizes), np.uint8)

    def copy_all() -> int:
        for end, size in zip(np.cumsum(sizes).tolist(), sizes):
            target[:size] = source[end - size : end]
        return len(route.dataset)

    return copy_all


def _bytes_of(batch: Any) -> int:
    sizes: list[int] = []
    apply_to_sample(lambda tensor: sizes.append(tensor.untyped_storage().nbytes()), batch)
    return sum(sizes)
