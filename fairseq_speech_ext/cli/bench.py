"""`fairseq-speech bench`."""

from __future__ import annotations

import argparse
import time

import torch

from ..problems import ConfigError
from ..tools.bench import Limits, measure_rate, measure_stages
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


def _run(args: argparse.Namespace) -> None:
    if min(args.workers, default=0) < 0 or not 0 < args.seconds < float("inf"):
        raise ConfigError("expected a positive --seconds, and --workers from 0")
    fairseq_patches.silence_repeated_warnings()
    torch.set_num_threads(1)  # as in a worker
    started, task = time.perf_counter(), task_for_reading(args)
    dataset = task.open_split(args.split)
    source = " and ".join("its files" if p.pack is None else p.pack.folder for p in dataset.parts)
    print(f"{len(dataset)} items from {source}, opened in {time.perf_counter() - started:.2f} s")
    limits = Limits(args.max_tokens, args.batch_size)
    if not (any(limits) or dataset.batch_budget):
        limits = Limits(batch_size=_USUAL_BATCH_SIZE)

    print("\nThrough fairseq's iterator, by the wall clock:")
    print("  workers   items/s   audio hours/s   padding")
    for workers in args.workers:
        rate = measure_rate(task, dataset, limits, workers=workers, seconds=args.seconds)
        hours = "unknown" if rate.hours_per_second is None else f"{rate.hours_per_second:.3g}"
        row = f"{workers:9d} {rate.items_per_second:9.0f} {hours:>15} {rate.padding_share:9.1%}"
        print(row, flush=True)

    stages = measure_stages(task, dataset, limits, seconds=args.seconds)
    total = sum(stages.values())
    print(f"\nWhere the time goes, of {total:.2f} ms of CPU for an item:")
    for stage, milliseconds in stages.items():
        print(f"  {stage:<26}{milliseconds:7.2f} ms {milliseconds / total:5.0%}")


COMMAND = Command(
    "measure how fast your data loads, and where the time goes",
    "fairseq-speech bench av_hubert_pretraining data --max-tokens 1000 pack_dir=packed",
    _add_arguments,
    _run,
)
