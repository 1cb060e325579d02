"""Quirks of fairseq, hydra and torch, each with its reason.

Those that must be mended before fairseq is imported are in `_fairseq_speech_ext_startup`.
"""

from __future__ import annotations

import logging
import os
import sys
import warnings
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import ConfigError

logger = logging.getLogger(__name__)

CONFIG_ERRORS = (OmegaConfBaseException,)
_FAIRSEQ_BATCH_MULTIPLE = 8


def launch_directory() -> str:
    """Where the command was started; hydra may have changed directory since."""
    return HydraConfig.get().runtime.cwd if HydraConfig.initialized() else os.getcwd()


def run_config(task_config: Any) -> Any:
    """The whole run's config, or None outside fairseq's commands.

    fairseq hands a task only its own node, but that node still knows its parent.
    """
    root = task_config._get_root() if isinstance(task_config, DictConfig) else None
    return root if root is not None and "dataset" in root and "checkpoint" in root else None


def checkpoint_to_generate_from(run: Any) -> str | None:
    """`fairseq-generate` sets its task up from flags alone, before it opens the checkpoint."""
    if run is None or OmegaConf.select(run, "optimizer") is not None:
        return None
    paths = OmegaConf.select(run, "common_eval.path")
    return paths.split(os.pathsep)[0] if paths else None


def checkpoint_to_continue(run: Any) -> str | None:
    """The file whose weights `fairseq-train` will restore. It ignores the task's state there."""
    if run is None:
        return None
    saving = run.checkpoint
    last = os.path.join(saving.save_dir, f"checkpoint_last{saving.checkpoint_suffix}.pt")
    candidates = [saving.restore_file]
    if saving.restore_file == "checkpoint_last.pt":
        candidates = [last, saving.get("continue_once"), saving.finetune_from_model]
    return next((path for path in candidates if path and os.path.isfile(path)), None)


def set_flag_defaults(parser: Any) -> None:
    """Defaults that take effect before, or without, `mend_run_config`."""
    parser.set_defaults(required_batch_size_multiple=1)
    if not torch.cuda.is_available():
        parser.set_defaults(distributed_backend="gloo")


def mend_run_config(run: Any) -> None:
    """Replace those of fairseq's defaults that lose data or stop a run."""
    _silence_repeated_warnings()
    dataset, distributed = run.dataset, run.distributed_training
    if dataset.get("combine_valid_subsets"):
        raise ConfigError(
            "validation subsets cannot be combined", fix="List them: --valid-subset valid,valid1"
        )
    # Otherwise a stray valid1.tsv in the data folder stops training.
    dataset.ignore_unused_valid_subsets = True

    # The default turns a batch size of 10 into 8. Under hydra only the command line tells it apart
    # from a deliberate 8.
    asked = any("required_batch_size_multiple" in word.replace("-", "_") for word in sys.argv)
    if dataset.required_batch_size_multiple == _FAIRSEQ_BATCH_MULTIPLE and not asked:
        logger.info("using required_batch_size_multiple=1; set it on the command line to keep 8")
        dataset.required_batch_size_multiple = 1

    # Broadcasting a checkpoint from rank 0 trips over torch's safe loading.
    run.checkpoint.load_checkpoint_on_all_dp_ranks = True
    if distributed.ddp_backend in ("pytorch_ddp", "c10d"):
        # Layer drop, frozen encoders and absent modalities leave parameters without gradients.
        distributed.find_unused_parameters = True
        if run.common.cpu or not torch.cuda.is_available():
            # fairseq passes device ids to torch's wrapper even for a model on the CPU.
            distributed.ddp_backend = "legacy_ddp"


def _silence_repeated_warnings() -> None:
    """fairseq provokes these at every update or epoch, and users can do nothing about them."""
    warnings.filterwarnings("ignore", "`torch.cuda.amp.autocast", FutureWarning, r"fairseq\.")
    warnings.filterwarnings("ignore", "'pin_memory' argument is set as true but no accelerator")
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
