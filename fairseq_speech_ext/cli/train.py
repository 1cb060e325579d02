"""`fairseq-speech train`: fairseq's hydra training, with a progress bar in place of its log."""

from __future__ import annotations

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass.utils import omegaconf_no_object_check
from fairseq.distributed.utils import call_main, is_master
from omegaconf import DictConfig, OmegaConf
from torch.multiprocessing import ProcessRaisedException

from ..problems import ConfigError, DataError
from ..tools.jobs.options import Command
from ..tools.presets import compose_preset, find_preset, parse_hydra_overrides
from ..tools.run_folder import run_folder
from .progress import TrainingProgress

LOG_FILE = "train.log"
_LOG_FORMAT = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"
_BAR_STEPS = 100


def _add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("preset", metavar="PRESET", help="one of ours, one in the user dir's conf/, or a .yaml")
    add("data", metavar="DATA", type=Path, help="the task's data folder")
    add("overrides", nargs="*", metavar="key=value", help="such as optimization.max_update=200")
    add("--out", type=Path, required=True, help=f"the folder for the checkpoints and {LOG_FILE}")
    switch: dict[str, Any] = {"action": "store_true"}
    add("--resume", **switch, help="go on from the checkpoint, although data or settings changed")
    add("--overwrite", **switch, help="move checkpoints that have no record to OUT/earlier")


def _run(args: Namespace) -> None:
    try:
        call_main(_run_config(args), _train_rank, resume=args.resume, overwrite=args.overwrite)
    except ProcessRaisedException as error:  # fairseq's launcher sends a rank's error as text
        _, found, message = str(error).rpartition(f"\n{DataError.__module__}.")
        if not found:
            raise
        raise DataError(message.partition(": ")[2].rstrip()) from error


def _run_config(args: Namespace) -> DictConfig:
    given = parse_hydra_overrides(args.overrides)
    fixed: dict[str, Any] = {
        "task.data": os.path.abspath(args.data),
        "checkpoint.save_dir": os.path.abspath(args.out),
        "common.log_format": "json",
    }
    for key in sorted(fixed.keys() & given.keys()):
        raise ConfigError(f"`train` sets {key} itself", fix="Leave it out.")
    if args.user_dir:
        given.setdefault("common.user_dir", args.user_dir)
    preset = find_preset(args.preset, given.get("common.user_dir"))
    config = compose_preset(preset, {**given, **fixed})
    if not args.data.is_dir():
        raise DataError("no such folder", path=args.data, fix="Name the output of `prepare`.")
    common, updates = config.common, config.optimization.max_update
    if updates and "common.log_interval" not in given:  # the bar moves when fairseq logs
        common.log_interval = min(common.log_interval, max(updates // _BAR_STEPS, 1))
    if common.cpu or not torch.cuda.is_available():
        config.distributed_training.distributed_backend = "gloo"
    with omegaconf_no_object_check():  # plain values, as fairseq-hydra-train stores them
        values = OmegaConf.to_container(config, resolve=True, enum_to_str=True)
        plain: Any = OmegaConf.create(values)
    OmegaConf.set_struct(plain, True)
    return plain


def _train_rank(config: DictConfig, *, resume: bool, overwrite: bool) -> None:
    from fairseq_cli.train import main  # it takes a second, and sets up logging

    def train() -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # until then, the checkpoint may be another run's
        main(config)

    if not is_master(config.distributed_training):
        train()
        return
    out = Path(config.checkpoint.save_dir)
    with (
        run_folder(config, resume=resume, overwrite=overwrite),
        _logging_to(out / LOG_FILE, config.optimization),
    ):
        train()
    print(f"The checkpoints and {LOG_FILE} are in {out}")


@contextmanager
def _logging_to(path: Path, limits: DictConfig) -> Iterator[None]:
    """Append the whole log to the file, and show only the progress."""
    path.parent.mkdir(parents=True, exist_ok=True)
    root, earlier = logging.getLogger(), logging.getLogger().handlers
    with (
        closing(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")) as file,
        closing(TrainingProgress(limits.max_update, limits.max_epoch)) as progress,
    ):
        file.setFormatter(logging.Formatter(_LOG_FORMAT, "%Y-%m-%d %H:%M:%S"))
        root.handlers = [file, progress]
        try:
            yield
        except Exception:
            root.handlers = [file]
            root.exception("training failed")
            raise
        finally:
            root.handlers = earlier


COMMAND = Command(
    "Train a preset, and show the progress. Run it again to resume.",
    "fairseq-speech train av_hubert_ctc_tiny data --out exp/ctc optimization.max_update=200",
    _add_arguments,
    _run,
)
