"""`fairseq-speech bench`."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Optional

import torch

from ..kernels import kernels
from ..problems import ConfigError
from ..tools.bench import Loading, workers_needed
from ..tools.jobs.options import flag
from ..tools.parallel import available_cores
from ..tools.run_settings import DataOptions

_USUAL_BATCH_SIZE = 16


@dataclass
class Bench(DataOptions):
    """measure how fast your data loads, and where the time goes"""

    split: Optional[str] = flag(None, "what to read (default: the training split)", metavar="NAME")
    max_tokens: Optional[int] = flag(None, "as in training", minimum=1, metavar="N")
    batch_size: Optional[int] = flag(
        None,
        f"as in training (default: {_USUAL_BATCH_SIZE}, without any limit)",
        minimum=1,
        metavar="N",
    )
    workers: list[int] = flag([], "counts to try (default: 0, 1, and up to 8 cores)", minimum=0)
    seconds: float = flag(4, "length of each measurement")
    step_ms: Optional[float] = flag(
        None, "your model's time for one batch: to learn how many workers it needs"
    )

    example = "fairseq-speech bench av_hubert_pretraining data --max-tokens 1000 --step-ms 200"

    def check(self) -> None:
        super().check()
        if not all(
            0 < time < math.inf for time in (self.seconds, self.step_ms) if time is not None
        ):
            raise ConfigError("expected a positive --seconds and --step-ms")

    def run(self) -> None:
        torch.set_num_threads(1)  # as in a worker
        task, started = self.settings.set_up(), time.perf_counter()
        dataset = self.settings.open_split(task, self.split)
        packs = [part.source.pack for part in dataset.parts]
        source = " and ".join("its files" if pack is None else pack.folder for pack in packs)
        print(
            f"{len(dataset)} items from {source}, opened in {time.perf_counter() - started:.2f} s"
        )
        print(f"Kernels: {kernels.DESCRIPTION}")
        limits = self.settings.limits(dataset, self.max_tokens, self.batch_size)
        limits = limits if dataset.batch_budget else limits.or_size(_USUAL_BATCH_SIZE)
        loading, cores, rates = Loading(task, dataset, limits), available_cores(), {}

        print("\nThrough fairseq's iterator, by the wall clock:")
        print("  workers   items/s   audio hours/s   padding")
        for workers in sorted(
            {*(self.workers or (0, 1, min(cores, 8))), *[0] * bool(self.step_ms)}
        ):
            rate = rates[workers] = loading.rate(workers, self.seconds)
            hours = "unknown" if rate.hours_per_second is None else f"{rate.hours_per_second:.3g}"
            row = f"{workers:9d} {rate.items_per_second:9.0f} {hours:>15} {rate.padding_share:9.1%}"
            print(row, flush=True)

        stages = loading.stages(self.seconds)
        total = sum(stages.values())
        print(f"\nWhere the time goes, of {total:.2f} ms of CPU for an item:")
        for stage, milliseconds in stages.items():
            print(f"  {stage:<26}{milliseconds:7.2f} ms {milliseconds / total:5.0%}")

        if self.step_ms:
            needed = workers_needed(rates[0], self.step_ms / 1000)
            print(f"\nOne process loads a batch in {1000 * rates[0].batch_seconds:.1f} ms.")
            print(f"A step of {self.step_ms:g} ms needs --num-workers {needed}, on each GPU.")
            if needed > cores:
                hint = " A pack loads faster." * (None in packs)
                print(f"Each needs a core, and there are only {cores} here.{hint}")
            share = loading.waiting(tried := min(needed, cores), self.step_ms / 1000, self.seconds)
            print(f"With {tried}, a step that only sleeps waited {share:.1%} of the time.")
