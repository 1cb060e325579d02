"""`fairseq-speech pack`."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_data_arguments,
    add_shard_argument,
    positive_int,
    task_for_reading,
)
from ..tools.pack import write_pack
from ..tools.parallel import available_cores
from ..training.config import list_of
from ..training.registry import task_class
from ..training.splits import locate_split, split_names


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the folder to write, and then pack_dir")
    add("--split", type=list_of(str), help="comma-separated (default: train and valid)")
    add_shard_argument(parser)
    add("--workers", type=positive_int, default=available_cores(), help="processes" + SHOW_DEFAULT)


def _run(args: argparse.Namespace) -> None:
    unset = dict.fromkeys(("pack_dir", "mix_weights", "mix_alpha"))
    task = task_for_reading(args, **unset, **task_class(args.task).config_class.WHEN_PACKING)
    splits = args.split or sorted({"train", "valid"}.intersection(task.find_splits()))
    names = split_names(",".join(dict.fromkeys(splits or ["train"])))
    datasets = [task.open_split(name) for name in names]
    folders = [locate_split(task.cfg.data, name).pack_folder for name in names]
    write_pack(
        datasets,
        args.out,
        folders=folders,
        part=args.shard[0],
        parts=args.shard[1],
        workers=args.workers,
    )


COMMAND = Command(
    "decode and extract once, so that training reads arrays by memory map",
    "fairseq-speech pack av_hubert_pretraining data --out packed",
    _add_arguments,
    _run,
)
