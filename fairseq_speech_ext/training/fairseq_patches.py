"""Every patch of fairseq, each with its reason. None changes what other people's tasks do.

Those that must be applied before fairseq is imported are in `_fairseq_speech_ext_startup`.
"""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils, utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.optim import OPTIMIZER_REGISTRY
from fairseq.trainer import Trainer
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from ..formats.urls import hide_credentials
from ..problems import ConfigError
from .iterators import KeptSplit, SplitIterator
from .trainer import SpeechTrainer

logger = logging.getLogger(__name__)

_FAIRSEQ_BATCH_MULTIPLE = 8
_SAVED_TASK = "_speech_ext_saved_task"
_COMMANDS_WITH_THE_USERS_CONFIG = ("fairseq_cli.train", "fairseq_cli.generate")


class SavedTask(NamedTuple):
    """A task's keys and state, as fairseq's loader has read them from a checkpoint."""

    keys: dict[str, Any]
    state: dict[str, Any]

    def __deepcopy__(self, memo: Any) -> SavedTask:
        return self  # OmegaConf copies a node's parents whenever it merges


class ValidationLog(dict):
    """The log of one of our validation steps, which may be gathered at any size."""


def launch_directory() -> str:
    """Return the folder where the command was started; hydra may have changed directory since."""
    return HydraConfig.get().runtime.cwd if HydraConfig.initialized() else os.getcwd()


def run_config(task_config: Any) -> Any:
    """Return the whole run's config, or None outside fairseq's commands and for a saved config.

    fairseq hands a task only its own node, but that node still knows its parent.
    """
    root = task_config._get_parent() if isinstance(task_config, DictConfig) else None
    if root is None or _SAVED_TASK in vars(root) or is_nested(task_config):
        return None
    return root if "dataset" in root and "checkpoint" in root else None


def is_nested(section: Any) -> bool:
    """Say whether a task's or model's node belongs to a config inside another, as `w2v_args` is."""
    parent = section._get_parent() if isinstance(section, DictConfig) else None
    return parent is not None and parent._get_parent() is not None


def mark_as_saved(config: DictConfig, keys: dict[str, Any], state: dict[str, Any]) -> None:
    # On this one object and not among its keys: it is never saved, and no file can forge it.
    vars(config)[_SAVED_TASK] = SavedTask(keys, state)


def saved_task(task_config: Any) -> SavedTask | None:
    """Return what `mark_as_saved` recorded, if this is the `task` node of such a config."""
    parent = task_config._get_parent() if isinstance(task_config, DictConfig) else None
    return None if parent is None else vars(parent).get(_SAVED_TASK)


def is_from_the_user(task_config: Any) -> bool:
    """Say whether it is certain that no checkpoint has set the keys that run code.

    fairseq never hands a task a plain dict, and our loader drops those keys from a saved config.
    Any other config may have been read from a file, unless one of fairseq's commands is running it.
    """
    if isinstance(task_config, dict) or saved_task(task_config):
        return True
    run, frame = run_config(task_config), inspect.currentframe()
    while run is not None and frame is not None:
        module = getattr(frame.f_globals.get("__spec__"), "name", None)
        if module in _COMMANDS_WITH_THE_USERS_CONFIG:
            return frame.f_locals.get("cfg") is run
        frame = frame.f_back
    return False


def checkpoint_to_generate_from(run: Any) -> str | None:
    """Return the file that `fairseq-generate` will open once it has set up its task."""
    if run is None or OmegaConf.select(run, "optimizer") is not None:
        return None
    paths = OmegaConf.select(run, "common_eval.path")
    return paths.split(os.pathsep)[0] if paths else None


def checkpoint_to_continue(run: Any) -> str | None:
    """Return the file whose weights `fairseq-train` will restore, without the task's state."""
    if run is None:
        return None
    saving = run.checkpoint
    last = os.path.join(saving.save_dir, f"checkpoint_last{saving.checkpoint_suffix}.pt")
    candidates = [saving.restore_file]
    if saving.restore_file == "checkpoint_last.pt":
        candidates = [last, saving.get("continue_once"), saving.finetune_from_model]
    return next((path for path in candidates if path and os.path.isfile(path)), None)


def wrap_checkpoint_loader(wrapper: Callable[..., Any]) -> None:
    """Let every file that fairseq opens pass `wrapper`, which gets fairseq's function first."""
    _wrap(checkpoint_utils, "load_checkpoint_to_cpu", wrapper)


def hide_logged_credentials() -> None:
    """Filter the config that fairseq logs before our task can refuse a `pack_dir` with a secret."""

    def hide(record: logging.LogRecord) -> bool:
        if isinstance(record.msg, DictConfig) and "'pack_dir'" in (text := str(record.msg)):
            record.msg = hide_credentials(text)
        return True

    for name in _COMMANDS_WITH_THE_USERS_CONFIG:
        logging.getLogger(name).addFilter(hide)


@functools.cache
def patch_for(task_class: type) -> None:
    """Wrap three functions of fairseq, which act as before unless the task is of this class."""

    def build_trainer(build: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        build(trainer, *args, **kwargs)
        if isinstance(trainer.task, task_class) and not isinstance(trainer, SpeechTrainer):
            trainer.__class__ = type("Trainer", (SpeechTrainer, type(trainer)), {})

    _wrap(Trainer, "__init__", build_trainer)
    _wrap(checkpoint_utils, "save_checkpoint", _save_whole_files)
    _wrap(distributed_utils, "all_gather_list", _gather_validation_logs)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def set_flag_defaults(parser: Any) -> None:
    """Set the defaults that take effect before, or without, `patch_run_config`."""
    parser.set_defaults(required_batch_size_multiple=1)
    if not torch.cuda.is_available():
        parser.set_defaults(distributed_backend="gloo")


def patch_run_config(run: Any) -> None:
    """Replace those of fairseq's defaults that lose data or stop a run."""
    dataset, distributed = run.dataset, run.distributed_training
    if dataset.get("combine_valid_subsets"):
        raise ConfigError(
            "validation subsets cannot be combined", fix="List them: --valid-subset valid,valid1"
        )
    # Otherwise a stray valid1.tsv in the data folder stops training.
    dataset.ignore_unused_valid_subsets = True

    # The default turns a batch size of 10 into 8. Under hydra only the command line tells it apart
    # from a deliberate 8.
    asked = any("required_batch" in word.replace("-", "_") for word in sys.argv)
    if dataset.required_batch_size_multiple == _FAIRSEQ_BATCH_MULTIPLE and not asked:
        logger.info("using required_batch_size_multiple=1; set it on the command line to keep 8")
        dataset.required_batch_size_multiple = 1

    # A very short run would decay over no update at all, and fairseq divides by that number.
    scheduler, updates = run.get("lr_scheduler"), run.optimization.max_update
    if getattr(scheduler, "_name", None) == "tri_stage" and scheduler.get("phase_ratio"):
        warmup, hold, decay = (int(updates * share) for share in scheduler.phase_ratio)
        if updates and not decay:
            scheduler.warmup_steps, scheduler.hold_steps, scheduler.decay_steps = warmup, hold, 1
            scheduler.phase_ratio = None

    if OmegaConf.select(run, "ema.store_ema") and (run.common.fp16 or run.common.bf16):
        run.ema.ema_fp32 = True  # in half precision, the average's small steps are rounded away

    # Broadcasting a checkpoint from rank 0 trips over torch's safe loading.
    run.checkpoint.load_checkpoint_on_all_dp_ranks = True
    if distributed.ddp_backend in ("pytorch_ddp", "c10d"):
        # Layer drop, frozen encoders and absent modalities leave parameters without gradients.
        distributed.find_unused_parameters = True
        if run.common.cpu or not torch.cuda.is_available():
            # fairseq passes device ids to torch's wrapper even for a model on the CPU.
            distributed.ddp_backend = "legacy_ddp"


def replace_adam(parser: Any, optimizer: str) -> None:
    """Make `optimizer` the default of `--optimizer`, and what `--optimizer adam` means."""
    parser.add_argument_group(conflict_handler="resolve").add_argument(
        "--optimizer",
        type=lambda name: optimizer if name == "adam" else name,
        default=optimizer,
        choices=OPTIMIZER_REGISTRY,
    )


def patch_gan_config(run: Any) -> None:
    """Set what an update of several phases needs."""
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
    """Make a GPU add numbers in one order. fairseq only seeds it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # read when cuBLAS is first used
    torch.use_deterministic_algorithms(True)


def gather(own: Any, group: Any = None) -> list[Any]:
    """Return every rank's object, whatever its size and the backend."""
    by_rank = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(by_rank, own, group)
    return by_rank


def _gather_validation_logs(
    gather_list: Any, data: Any, group: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Gather the validation logs of all ranks, whatever their size.

    `fairseq-validate` sends the logs of all batches through a GPU buffer of 16 kB.
    """
    if not (isinstance(data, list) and data and isinstance(data[0], ValidationLog)):
        return gather_list(data, group, *args, **kwargs)
    return gather(utils.apply_to_sample(lambda x: x.cpu() if x.ndim else x.item(), data), group)


def _save_whole_files(save: Any, cfg: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    earlier = checkpoint_utils.PathManager
    if isinstance(trainer, SpeechTrainer):
        checkpoint_utils.PathManager = _WholeFiles
    try:
        return save(cfg, trainer, *args, **kwargs)
    finally:
        checkpoint_utils.PathManager = earlier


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


def silence_repeated_warnings() -> None:
    """Hide two warnings that fairseq triggers at every update, and that users cannot avoid."""
    warnings.filterwarnings("ignore", "`torch.cuda.amp.autocast", FutureWarning, r"fairseq\.")
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
