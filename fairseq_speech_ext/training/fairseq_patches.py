"""Every patch of fairseq, hydra and torch, each with its reason.

Those that must be applied before fairseq is imported are in `_fairseq_speech_ext_startup`.
"""

from __future__ import annotations

import inspect
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import hydra
import torch
from fairseq import checkpoint_utils, utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.optim import OPTIMIZER_REGISTRY
from fairseq.trainer import Trainer
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from torch import Tensor

from ..data.devices import keeping_broadcast, to_device
from ..problems import ConfigError
from .iterators import KeptSplit, SplitIterator

logger = logging.getLogger(__name__)

CONFIG_ERRORS = (OmegaConfBaseException,)
_FAIRSEQ_BATCH_MULTIPLE = 8
_NO_MEMORY = "out of memory|can't allocate memory"  # torch's words for a GPU and for the CPU
_fairseq_load_checkpoint = checkpoint_utils.load_checkpoint
_fairseq_train_step = Trainer.train_step
_fairseq_convert_sample = Trainer._fp_convert_sample

# From Python 3.10 on, hydra 1.0 hides every error under a TypeError from shortening its traceback.
if HydraConfig.initialized() and hydra.__version__.startswith("1.0."):
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")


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


def upgrade_checkpoints_with(upgrade: Callable[[dict[str, Any]], None]) -> None:
    """Let `upgrade` edit each file that fairseq opens, before it refuses a retired task key."""
    earlier = checkpoint_utils._upgrade_state_dict

    def upgraded(state: dict[str, Any]) -> dict[str, Any]:
        upgrade(state := earlier(state))
        return state

    checkpoint_utils._upgrade_state_dict = upgraded


def is_on_command_line(key: str) -> bool:
    """A config does not tell a value that the user gave from one that it had anyway."""
    for word in sys.argv[1:]:
        name, equals, _ = word.replace("-", "_").partition("=")
        is_flag = (
            word.startswith("--") and len(name) > 2 and key.startswith(name[2:])
        )  # or its start
        if is_flag or (equals and name.lstrip("+") in (f"task.{key}", f"dataset.{key}")):
            return True
    return False


def is_from_the_user(task_config: Any, key: str) -> bool:
    """Whether a value cannot be a checkpoint's: fairseq sets a task up from either in one way.

    It is the user's if it stands on the command line, or in the config that `fairseq-train` runs.
    """
    typed = [word.split("=", 1)[-1].strip("'\"") for word in sys.argv[1:]]
    if is_on_command_line(key) and str(getattr(task_config, key, None)) in typed:
        return True
    run, frame = run_config(task_config), inspect.currentframe()
    while run is not None and frame is not None:
        if getattr(frame.f_globals.get("__spec__"), "name", None) == "fairseq_cli.train":
            return frame.f_locals.get("cfg") is run
        frame = frame.f_back
    return False


def set_flag_defaults(parser: Any) -> None:
    """Defaults that take effect before, or without, `patch_run_config`."""
    parser.set_defaults(required_batch_size_multiple=1)
    if not torch.cuda.is_available():
        parser.set_defaults(distributed_backend="gloo")


def patch_run_config(run: Any) -> None:
    """Replace those of fairseq's defaults that lose data or stop a run."""
    silence_repeated_warnings()
    utils.move_to_cuda = _move_to_cuda
    Trainer._fp_convert_sample = _convert_all_but_targets
    checkpoint_utils.PathManager = _WholeFiles
    checkpoint_utils.load_checkpoint = _load_checkpoint_and_stop_if_finished
    Trainer.train_step = _train_step_that_stops_without_memory
    dataset, distributed = run.dataset, run.distributed_training
    if dataset.get("combine_valid_subsets"):
        raise ConfigError(
            "validation subsets cannot be combined", fix="List them: --valid-subset valid,valid1"
        )
    # Otherwise a stray valid1.tsv in the data folder stops training.
    dataset.ignore_unused_valid_subsets = True

    # The default turns a batch size of 10 into 8. Under hydra only the command line tells it apart
    # from a deliberate 8.
    asked = is_on_command_line("required_batch_size_multiple")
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


def replace_adam(parser: Any, optimizer: str) -> None:
    """Make it the default of `--optimizer`, and what `--optimizer adam` means."""
    parser.add_argument_group(conflict_handler="resolve").add_argument(
        "--optimizer",
        type=lambda name: optimizer if name == "adam" else name,
        default=optimizer,
        choices=OPTIMIZER_REGISTRY,
    )


def patch_gan_config(run: Any) -> None:
    """What an update of several phases needs."""
    with open_dict(run):
        for key, name in (("optimizer", "gan"), ("lr_scheduler", "pass_through")):
            if run[key] is None or run[key]._name != name:
                del run[key]  # the node insists on its old type
                run[key] = {"_name": name}
    # torch's wrapper expects one forward call for each backward.
    run.distributed_training.ddp_backend = "legacy_ddp"
    run.common.fp16_no_flatten_grads = True  # one flat tensor cannot be split into networks


def patch_iterator(iterator: Any, split: KeptSplit) -> None:
    """fairseq either starts workers for every epoch, or keeps the first epoch's batches too."""
    iterator.__class__, iterator.split = SplitIterator, split


def share_running_statistics(model: torch.nn.Module) -> None:
    """Give all ranks the batch norms of the first, which are the ones that a checkpoint holds.

    fairseq lets them drift apart, so a validation score would be that of no saved model.
    """
    if distributed_utils.get_data_parallel_world_size() > 1:
        group = distributed_utils.get_data_parallel_group()
        first = torch.distributed.get_global_rank(group, 0)
        for module in model.modules():
            if getattr(module, "track_running_stats", False):
                for statistic in module.buffers(recurse=False):
                    torch.distributed.broadcast(statistic, first, group)


def use_deterministic_kernels() -> None:
    """fairseq seeds a GPU, but lets it add numbers in any order."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read when cuBLAS is first used
    torch.use_deterministic_algorithms(True)


def in_precision(dtype: torch.dtype, criterion: Any, sample: Any) -> Any:
    """The trainer would round targets too, and `fairseq-validate --fp16` nothing but the model."""
    if dtype not in (torch.float16, torch.bfloat16):
        return sample

    def rounded(x: Tensor) -> Tensor:
        return keeping_broadcast(lambda y: y.to(dtype), x) if x.dtype == torch.float32 else x

    def convert(key: str, value: Any) -> Any:
        if key in getattr(criterion, "float32_keys", ()):
            return value
        if key == "net_input" and type(value) is dict:
            return {name: convert(name, each) for name, each in value.items()}
        return utils.apply_to_sample(rounded, [value])[0]

    return {key: convert(key, value) for key, value in sample.items()}


def _convert_all_but_targets(trainer: Any, sample: Any) -> Any:
    common, criterion = trainer.cfg.common, trainer.get_criterion()
    if not (getattr(criterion, "float32_keys", ()) and (common.fp16 or common.bf16)):
        return _fairseq_convert_sample(trainer, sample)
    return in_precision(torch.float16 if common.fp16 else torch.bfloat16, criterion, sample)


def _move_to_cuda(sample: Any, device: Any = None) -> Any:
    """fairseq's own has the CPU write every broadcast mask out, and sends all of that."""
    return utils.apply_to_sample(lambda tensor: to_device(tensor, device or "cuda"), sample)


class _WholeFiles(PathManager):
    """fairseq copies checkpoint_last.pt over the old one, so a kill would leave neither."""

    @staticmethod
    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not (overwrite and PathManager.supports_rename(dst_path)):
            return PathManager.copy(src_path, dst_path, overwrite)
        partial = f"{dst_path}.tmp"  # as fairseq's own saving names it
        if not PathManager.copy(src_path, partial, overwrite=True):
            return False
        _WholeFiles.rename(partial, dst_path)
        return True

    @staticmethod
    def rename(src: str, dst: str) -> None:
        # Or a machine that goes down may keep the new name without the content.
        with open(src, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(src, dst)


def _load_checkpoint_and_stop_if_finished(cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    """fairseq checks `max_update` after an update, so each restart of a finished run adds one."""
    for path in cfg.finetune_from_model, cfg.restore_file:
        if path and os.path.isdir(path):  # fairseq would train from random weights
            fix = "Name a checkpoint in it, or give an original's folder as --finetune-from-model."
            raise ConfigError("is a folder, and no checkpoint", path=path, fix=fix)
    loaded = _fairseq_load_checkpoint(cfg, trainer, **kwargs)
    limits, done = trainer.cfg.optimization, trainer.get_num_updates()
    if 0 < limits.max_update <= done:
        logger.info(
            "nothing is left to train: %d updates are done; raise max_update for more", done
        )
        limits.max_epoch = -1
    return loaded


def _train_step_that_stops_without_memory(
    trainer: Any, samples: Any, raise_oom: bool = False
) -> Any:
    """One process can skip such a batch. A rank that does so falls out of step with the others."""
    distributed = trainer.cfg.distributed_training
    if distributed.distributed_world_size == 1:
        return _fairseq_train_step(trainer, samples, raise_oom)
    try:
        return _fairseq_train_step(trainer, samples, raise_oom=True)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
            raise
        raise MemoryError(
            f"rank {distributed.distributed_rank} ran out of memory in update "
            f"{trainer.get_num_updates() + 1}, so all ranks stop. Lower --max-tokens or "
            "--batch-size, and raise --update-freq to keep the size of an update."
        ) from error


def silence_repeated_warnings() -> None:
    """fairseq triggers these at every update or epoch, and users can do nothing about them."""
    warnings.filterwarnings("ignore", "`torch.cuda.amp.autocast", FutureWarning, r"fairseq\.")
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
