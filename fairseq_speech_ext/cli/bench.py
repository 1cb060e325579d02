"""`fairseq-speech bench`."""

from __future__ import annotations

import argparse
import time

import torch

from ..kernels import kernels
from ..problems import ConfigError
from ..tools.bench import (
    Limits,
    Rate,
    measure_rate,
    measure_stages,
    measure_waiting,
    workers_needed,
)
from ..tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_data_arguments,
    positive_int,
    task_for_reading,
)
from ..tools.parallel import available_cores
from ..training import fairseq_patches
from ..training.config import list_of

_USUAL_BATCH_SIZE = 16


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add, counts = parser.add_argument, sorted({0, 1, min(available_cores(), 8)})
    add("--split", default="train", help="what to read" + SHOW_DEFAULT)
    add("--max-tokens", type=positive_int, help="as in training")
    add("--batch-size", type=positive_int, help=f"(default: {_USUAL_BATCH_SIZE} without a limit)")
    add("--workers", type=list_of(int), default=counts, help="counts to try" + SHOW_DEFAULT)
    add("--seconds", type=float, default=4, help="of each measurement" + SHOW_DEFAULT)
    add(
        "--step-ms",
        type=float,
        help="your model's time for one batch: to learn how many workers it needs",
    )


def _run(args: argparse.Namespace) -> None:
    if min(args.workers, default=0) < 0 or not 0 < args.seconds < float("inf"):
        raise ConfigError("expected a positive --seconds, and --workers from 0")
    if args.step_ms is not None and not 0 < args.step_ms < float("inf"):
        raise ConfigError("expected a positive --step-ms")
    fairseq_patches.silence_repeated_warnings()
    torch.set_num_threads(1)  # as in a worker
    started, task = time.perf_counter(), task_for_reading(args)
    dataset = task.open_split(args.split)
    packs = [part.source.pack for part in dataset.parts]
    source = " and ".join("its files" if pack is None else pack.folder for pack in packs)
    print(f"{len(dataset)} items from {source}, opened in {time.perf_counter() - started:.2f} s")
    print(f"Kernels: {kernels.DESCRIPTION}")
    limits = Limits(args.max_tokens, args.batch_size)
    if not (any(limits) or dataset.batch_budget):
        limits = Limits(batch_size=_USUAL_BATCH_SIZE)

    print("\nThrough fairseq's iterator, by the wall clock:")
    print("  workers   items/s   audio hours/s   padding")
    rates: dict[int, Rate] = {}
    for workers in sorted({*args.workers, *([0] if args.step_ms else [])}):
        rate = rates[workers] = measure_rate(
            task, dataset, limits, workers=workers, seconds=args.seconds
        )
        hours = "unknown" if rate.hours_per_second is None else f"{rate.hours_per_second:.3g}"
        row = f"{workers:9d} {rate.items_per_second:9.0f} {hours:>15} {rate.padding_share:9.1%}"
        print(row, flush=True)

    stages = measure_stages(task, dataset, limits, seconds=args.seconds)
    total = sum(stages.values())
    print(f"\nWhere the time goes, of {total:.2f} ms of CPU for an item:")
    for stage, milliseconds in stages.items():
        print(f"  {stage:<26}{milliseconds:7.2f} ms {milliseconds / total:5.0%}")

    if args.step_ms:
        step, cores = args.step_ms / 1000, available_cores()
        needed = workers_needed(rates[0], step)
        print(f"\nOne process loads a batch in {1000 * rates[0].batch_seconds:.1f} ms.")
        print(
            f"A step of {args.step_ms:g} ms needs --num-workers {needed}, on each GPU.", flush=True
        )
        if needed > cores:
            hint = " A pack loads faster." * (None in packs)
            print(f"Each needs a core, and there are only {cores} here.{hint}")
        tried = min(needed, cores)
        share = measure_waiting(
            task, dataset, limits, workers=tried, step_seconds=step, seconds=args.seconds
        )
        print(f"With {tried}, a step that only sleeps waited {share:.1%} of the time.")


COMMAND = Command(
    "measure how fast your data loads, and where the time goes",
    "fairseq-speech bench av_hubert_pretraining data --max-tokens 1000 --step-ms 200",
    _add_arguments,
    _run,
)
