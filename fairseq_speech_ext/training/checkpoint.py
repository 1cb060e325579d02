"""Building a checkpoint's task and model, for our own calls and for fairseq's loader."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fairseq import checkpoint_utils
from fairseq.dataclass.utils import overwrite_args_by_name
from fairseq.models import MODEL_DATACLASS_REGISTRY
from omegaconf import DictConfig, OmegaConf, open_dict
from torch import nn

from ..problems import ConfigError, DataError, PathLike
from . import fairseq_patches
from .averaging import read_average
from .config import known_keys
from .importers import (
    citing_checkpoint,
    import_original,
    load_weights,
    resolve_references,
)
from .registry import speech_tasks
from .task import SpeechTask

# A parameter takes at least a byte of the file for each value, even if it is built twice over, as
# under weight norm. The allowance covers parts that a model builds and then drops.
_EXTRA_VALUES = 1 << 23
_LEAST_PARAMETER_COST = 1 << 10


def load_model(path: PathLike | Sequence[PathLike]) -> Any:
    """Return the model in a checkpoint, on the CPU and in evaluation mode.

    It may be ours, which needs no other file, or the file or folder that an original wrote. A list
    of checkpoints from one run gives the mean of their weights.
    """
    return load_task_and_model(path)[1]


def load_task_and_model(
    path: PathLike | Sequence[PathLike],
    task_overrides: Mapping[str, Any] | None = None,
    **files: Any,
) -> tuple[Any, Any]:
    """Return a checkpoint's task, with some keys replaced, and its model in evaluation mode.

    `files` go to an original's importer: `F0_path`, `vq_wav2vec` or `codebook_path`.
    """
    return restore(*read_average(path, **files), task_overrides)


def restore(
    state: Mapping[str, Any], path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """Build the task and the model from what `read_checkpoint` returned."""
    saved_model, weights, original = state["cfg"]["model"], state["model"], state.get("original")
    if saved_model["_name"] not in MODEL_DATACLASS_REGISTRY:
        raise DataError(
            f"holds the model {saved_model['_name']!r}, which is not registered",
            path=path,
            fix="Import the package that defines it first.",
        )
    path = original or path
    task = _set_up_task(state["cfg"]["task"], path, task_overrides)
    # A model that refuses its task's settings may be refusing the user's.
    with citing_checkpoint(path, passthrough=(ConfigError,) if task_overrides else ()):
        size = sum(each.nbytes for each in weights.values()) if original else os.path.getsize(path)
        task.load_state_dict(state.get("task_state") or {})
        model_config = known_keys(MODEL_DATACLASS_REGISTRY[saved_model["_name"]], saved_model)
        with _size_limit(size):
            model = task.build_model(OmegaConf.create(model_config), from_checkpoint=True).eval()
        if original:
            model.load_original(weights, path)
        else:
            load_weights(model, weights)
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise DataError(
                f"the weight {name} holds NaN or infinite values",
                path=path,
                fix="Use a checkpoint from before the training diverged.",
            )
    return task, model


def _set_up_task(
    saved: Mapping[str, Any], path: PathLike, overrides: Mapping[str, Any] | None
) -> SpeechTask:
    cls = speech_tasks().get(saved["_name"])
    if cls is None:
        raise DataError(
            f"was trained on the task {saved['_name']!r}, which is not a speech task known here",
            path=path,
            fix="Import the package that defines it first, or open the file with fairseq.",
        )
    config = {"data": os.curdir, **known_keys(cls.config_class, saved)}
    for key in cls.config_class.RUN_KEYS:
        config.pop(key, None)
    try:
        return cls({**config, **(overrides or {})})
    except Exception:
        with citing_checkpoint(path):  # if the file's own keys pass, the overrides are at fault
            cls(config)
        raise


@contextmanager
def _size_limit(stored_bytes: int) -> Iterator[None]:
    """Stop building a model that outgrows its file, before the memory is touched."""
    left = 2 * stored_bytes + _EXTRA_VALUES

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal left
        left -= max(parameter.numel(), _LEAST_PARAMETER_COST)
        if left < 0:
            raise DataError("its config describes a far larger model than its weights can fill")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _load_for_fairseq(
    load: Callable[..., Any], path: PathLike, arg_overrides: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Stand in for fairseq's `load_checkpoint_to_cpu`. Other tasks' files pass unchanged."""
    if (state := import_original(path)) is None:
        state = load(path, arg_overrides, *args, **kwargs)
    else:
        if state.get("original"):
            state = _as_fairseq_saves(state, path)
        state["cfg"] = OmegaConf.create(state["cfg"])
        OmegaConf.set_struct(state["cfg"], True)
        overwrite_args_by_name(state["cfg"], arg_overrides or {})
        state = checkpoint_utils._upgrade_state_dict(state)
    if isinstance(state.get("cfg"), DictConfig):
        _update_saved_config(state, arg_overrides or {})
    return state


def _as_fairseq_saves(state: Mapping[str, Any], path: PathLike) -> dict[str, Any]:
    _, model = restore(state, path)
    return {
        "cfg": {**state["cfg"], "criterion": {"_name": model.criteria[0]}},
        "model": model.state_dict(),
        "task_state": state["task_state"],
        "optimizer_history": [{"lr_scheduler_state": {}}],
        "extra_state": {},
    }


def _update_saved_config(state: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Give task and model all of today's keys and no others, for scripts to read and set."""
    config = state["cfg"]
    saved: Any = OmegaConf.to_container(config, enum_to_str=True)
    name = saved["task"].get("_name") if isinstance(saved.get("task"), dict) else None
    if (cls := speech_tasks().get(str(name))) is None:
        return
    saved, config_class = resolve_references(saved), cls.config_class
    inherited = known_keys(config_class, saved["task"])
    for key in config_class.RUN_KEYS:
        inherited.pop(key, None)
    nested = overrides["task"] if isinstance(overrides.get("task"), dict) else {}
    given = known_keys(config_class, {**overrides, **nested})
    keys = {**vars(config_class()), "data": os.curdir, **inherited, **given}
    model = saved.get("model")
    with open_dict(config):
        config.task = keys
        if isinstance(model, dict) and model.get("_name") in MODEL_DATACLASS_REGISTRY:
            model_class = MODEL_DATACLASS_REGISTRY[model["_name"]]
            model = {**vars(model_class()), **known_keys(model_class, model)}
            config.model = {**model, **cls.derived_model_keys(model, keys)}
    fairseq_patches.mark_as_saved(config, keys, state.get("task_state") or {})


fairseq_patches.wrap_checkpoint_loader(_load_for_fairseq)
