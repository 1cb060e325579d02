"""Reading checkpoints, ours and the originals', without running their code."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from fairseq.tasks import TASK_DATACLASS_REGISTRY
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from ..formats.arrays.tensors import read_torch_file
from ..formats.settings import require_bounded
from ..problems import DataError, PathLike

IMPORTERS: list[Importer] = []


class Importer:
    """Turns the files of an original into a checkpoint. Defining a subclass registers it."""

    allowed_classes: ClassVar[tuple[Any, ...]] = ()
    """What torch's safe loading must accept in its files. It does so for one load at a time."""

    def __init_subclass__(cls) -> None:
        IMPORTERS.append(cls())

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        """Say whether the original wrote `path`. A folder has empty `contents`."""
        raise NotImplementedError

    def read(
        self, path: Path, contents: Mapping[str, Any], *, training: bool, **files: Any
    ) -> dict[str, Any]:
        """Return the config and the weights, usually through `checkpoint`.

        With `training` they are wanted for fine-tuning. `files` are the paths of further files
        that the user has named.
        """
        raise NotImplementedError

    @staticmethod
    def checkpoint(
        path: Path,
        *,
        task: Mapping[str, Any],
        model: Mapping[str, Any],
        weights: Mapping[str, Any],
        task_state: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Lay the parts out as fairseq does. The model gets `weights` through `load_original`.

        `task` and `model` hold `_name` and the config keys that the files tell.
        """
        config = {"task": task, "model": model}
        state = dict(task_state or {})
        return {"cfg": config, "model": dict(weights), "task_state": state, "original": str(path)}


def read_checkpoint(path: PathLike, *, training: bool = False, **files: Any) -> dict[str, Any]:
    """Return a checkpoint in fairseq's layout, on the CPU, whoever wrote the file or folder.

    If an importer has made that layout, the entry `original` is the path of the weights.
    """
    contents = read_contents(path)
    if imported := import_original(path, contents, training=training, **files):
        return imported
    if os.path.isdir(path):
        raise DataError("is a folder, and no checkpoint", path=path, fix="Name a file in it.")
    return {**_checked_layout(contents, path), "original": None}


def read_contents(path: PathLike) -> Any:
    """Return what `torch.save` wrote, or nothing for a folder."""
    if os.path.isdir(path):
        return {}
    if not os.path.isfile(path):
        raise DataError("no such checkpoint", path=path, fix="Correct the path.")
    allowed = [cls for importer in IMPORTERS for cls in importer.allowed_classes]
    return read_torch_file(path, mapped=True, allowed=allowed)


def import_original(
    path: PathLike, contents: Any = None, *, training: bool = False, **files: Any
) -> dict[str, Any] | None:
    """Return what `read_checkpoint` does if an importer recognises `path`, or else None."""
    if contents is None:
        with suppress(DataError):  # the file may be another task's, which fairseq can open
            contents = read_contents(path)
    for importer in IMPORTERS if isinstance(contents, dict) else ():
        with citing_checkpoint(path):
            if importer.recognises(Path(path), contents):
                state = importer.read(Path(path), contents, training=training, **files)
                return _checked_layout(state, path)
    return None


def load_weights(model: nn.Module, weights: Mapping[str, Any], fix: str | None = None) -> None:
    """Load the weights, or raise `DataError` unless every one of them fits."""
    try:
        model.load_state_dict(dict(weights), strict=True)
    except RuntimeError as error:
        cause = textwrap.shorten(f"the weights do not fit the model: {error}", 600)
        raise DataError(cause, fix=fix) from error


def resolve_references(config: Mapping[str, Any]) -> dict[str, Any]:
    """Replace references such as `${task.max_sample_size}` in a saved task and model config.

    A whole config within the model's, such as that of its pre-training, refers to itself.
    """
    sections = {name: dict(config[name]) for name in ("task", "model") if _is_dict(config, name)}
    config_class = TASK_DATACLASS_REGISTRY.get(sections.get("task", {}).get("_name"))
    defaults = vars(config_class()) if config_class else {}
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
                with suppress(KeyError, RecursionError, OmegaConfBaseException):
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
    """Report whatever fails in the block, but for `passthrough`, as this checkpoint's fault."""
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
        require_bounded(config)
        return {**contents, "cfg": resolve_references(config)}
