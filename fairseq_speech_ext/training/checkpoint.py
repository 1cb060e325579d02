"""Opening checkpoints without running their code or touching the paths that they name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY
from omegaconf import MISSING, OmegaConf
from torch import nn

from ..formats.arrays.tensors import read_torch_file
from ..problems import ConfigError, DataError, PathLike
from .fairseq_patches import CONFIG_ERRORS
from .registry import speech_tasks
from .task import SpeechTask

# A parameter takes at least a byte of the file for each value, even if it is built twice over, as
# under weight norm. The allowance covers parts that a model builds and then drops.
_EXTRA_VALUES = 1 << 23
_LEAST_PARAMETER_COST = 1 << 10


class Original(NamedTuple):
    """What a model class's optional `from_original(contents, path)` gives.

    That method returns None for what its original did not write. If `path` is a folder, `contents`
    is empty, and the method looks for its own files there.
    """

    task: str
    task_config: dict[str, Any]
    model: Any
    task_state: Mapping[str, Any] | None = None


def load_model(path: PathLike) -> Any:
    """The model in a checkpoint, on the CPU and in evaluation mode.

    It may be ours, which needs no other file, or the file or folder that an original wrote.
    """
    return load_task_and_model(path)[1]


def load_task_and_model(
    path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """The checkpoint's task, with some keys replaced, and its model in evaluation mode."""
    contents = {} if os.path.isdir(path) else _read(path)
    if original := _recognise_original(contents, path):
        return restore_original(original, path, task_overrides)
    if os.path.isdir(path):
        raise DataError("is a folder, and no checkpoint", path=path, fix="Name a file in it.")
    return restore(_checked_layout(contents, path), path, task_overrides)


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """A fairseq checkpoint's contents, on the CPU."""
    return _checked_layout(_read(path), path)


def restore(
    state: Mapping[str, Any], path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[SpeechTask, Any]:
    """`load_task_and_model` for what `read_checkpoint` gave."""
    saved_model = state["cfg"]["model"]
    if saved_model["_name"] not in MODEL_DATACLASS_REGISTRY:
        raise DataError(
            f"holds the model {saved_model['_name']!r}, which is not registered",
            path=path,
            fix="Import the package that defines it first.",
        )
    task = _set_up_task(state["cfg"]["task"], path, task_overrides)
    # A model that refuses its task's settings may be refusing the user's.
    with (
        citing_checkpoint(path, passthrough=(ConfigError,) if task_overrides else ()),
        size_limit(os.path.getsize(path)),
    ):
        task.load_state_dict(state.get("task_state") or {})
        model_config = known_keys(MODEL_DATACLASS_REGISTRY[saved_model["_name"]], saved_model)
        model = task.build_model(OmegaConf.create(model_config), from_checkpoint=True)
        load_weights(model.eval(), state["model"])
    return task, _ready(model, path)


def restore_original(
    original: Original, path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[SpeechTask, Any]:
    task = _set_up_task({"_name": original.task, **original.task_config}, path, task_overrides)
    if original.task_state is not None:
        task.load_state_dict(dict(original.task_state))
    return task, _ready(original.model, path)


def load_weights(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """Every weight must fit."""
    try:
        model.load_state_dict(dict(weights), strict=True)
    except RuntimeError as error:
        raise DataError(f"the weights do not fit the model: {error}") from error


def known_keys(config_class: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Older files hold keys that have since been retired, and keys that were never set."""
    fields = config_class.__dataclass_fields__
    unset = [key for key, value in saved.items() if isinstance(value, str) and value == MISSING]
    return {key: value for key, value in saved.items() if key in fields and key not in unset}


def resolve_references(config: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config whose task and model hold values in place of `${task.max_sample_size}`.

    A whole config within the model's, such as that of its pre-training, refers to itself.
    """
    sections = {name: dict(config[name]) for name in ("task", "model") if _is_dict(config, name)}
    task_class = speech_tasks().get(sections.get("task", {}).get("_name", ""))
    defaults = vars(task_class.config_class()) if task_class else {}
    root = None
    for name, section in sections.items():
        for key, value in section.items():
            if _is_dict(value, "task") and _is_dict(value, "model"):
                section[key] = resolve_references(value)
            elif isinstance(value, (str, list)) and "${" in str(value):
                if root is None:
                    task = {**defaults, **sections.get("task", {})}
                    root = OmegaConf.create({**config, "task": task})
                # What leads nowhere stays as text, for the key's own check to refuse.
                with suppress(KeyError, RecursionError, *CONFIG_ERRORS):
                    found = root[name][key]
                    is_node = OmegaConf.is_config(found)
                    section[key] = OmegaConf.to_container(found, resolve=True) if is_node else found
    return {**config, **sections}


def _is_dict(parent: Any, key: str) -> bool:
    return isinstance(parent, Mapping) and isinstance(parent.get(key), Mapping)


@contextmanager
def citing_checkpoint(
    path: PathLike, passthrough: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Whatever fails in the block, but for `passthrough`, is the fault of this checkpoint."""
    try:
        yield
    except passthrough:
        raise
    except DataError as error:
        if error.path == os.fspath(path):
            raise
        cited = error.at(path)  # even a bad setting is the file's fault, and not the user's
        raise DataError(cited.cause, path=path, item=cited.item, fix=cited.fix) from error
    except Exception as error:  # odd contents can trip fairseq and torch in nearly any way
        raise DataError(
            f"its contents make no sense ({type(error).__name__}: {error})",
            path=path,
            fix="Copy the file again, or use another checkpoint.",
        ) from error


def _read(path: PathLike) -> Any:
    if not os.path.isfile(path):
        raise DataError("no such checkpoint", path=path, fix="Correct the path.")
    return read_torch_file(path, mapped=True)


def _checked_layout(contents: Any, path: PathLike) -> dict[str, Any]:
    def require(parent: Any, name: str, kind: type) -> Any:
        value = parent.get(name.rpartition(".")[2]) if isinstance(parent, dict) else None
        if not isinstance(value, kind):
            raise DataError(
                f"is not a fairseq checkpoint: it lacks {name!r}",
                path=path,
                fix="Use a checkpoint written by fairseq-train.",
            )
        return value

    require(contents, "model", dict)
    config = require(contents, "cfg", dict)
    for section in ("cfg.task", "cfg.model"):
        require(require(config, section, dict), f"{section}._name", str)
    with citing_checkpoint(path):
        return {**contents, "cfg": resolve_references(config)}


def _recognise_original(contents: Any, path: PathLike) -> Original | None:
    if not isinstance(contents, dict) or "cfg" in contents:
        return None
    for model_class in MODEL_REGISTRY.values():
        if "from_original" in vars(model_class):  # presets only inherit it
            with citing_checkpoint(path):
                if original := model_class.from_original(contents, path):
                    return original
    return None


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
def size_limit(stored_values: int) -> Iterator[None]:
    """Stop building a model that outgrows its file, before the memory is touched."""
    left = 2 * stored_values + _EXTRA_VALUES

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal left
        left -= max(parameter.numel(), _LEAST_PARAMETER_COST)
        if left < 0:
            raise DataError("its config describes a far larger model than its weights can fill")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _ready(model: nn.Module, path: PathLike) -> nn.Module:
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise DataError(
                f"the weight {name} holds NaN or infinite values",
                path=path,
                fix="Use a checkpoint from before the training diverged.",
            )
    return model.eval()
