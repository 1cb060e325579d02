"""Opening checkpoints without running their code or touching the paths that they name."""

from __future__ import annotations

import os
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE
from fairseq.models import MODEL_DATACLASS_REGISTRY
from omegaconf import OmegaConf

from ..errors import DataError, PathLike
from .loading import task_class
from .task import SpeechTask

# The only objects in the published AV-HuBERT files. Ours hold none. A recent SentencePiece
# also pickles its output type, int.
_KNOWN_CLASSES: list[Any] = [
    Dictionary,
    SentencepieceBPE,
    sentencepiece.SentencePieceProcessor,
    int,
]
# For the whole process, because fairseq's commands call torch.load themselves.
torch.serialization.add_safe_globals(_KNOWN_CLASSES)


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """A fairseq checkpoint's contents, on the CPU."""
    if not os.path.isfile(path):
        raise DataError("no such checkpoint", path=path, fix="Correct the path.")
    try:
        state = torch.load(
            path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)
        )
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise DataError(
            "is damaged, or holds Python objects that could run code",
            path=path,
            fix="Use a checkpoint written by fairseq-train.",
        ) from error
    if not (isinstance(state, dict) and "model" in state and isinstance(state.get("cfg"), dict)):
        raise DataError("is not a fairseq checkpoint: it lacks 'model' or 'cfg'", path=path)
    return state


def load_task_and_model(
    path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[SpeechTask, Any]:
    """The checkpoint's task, with some keys replaced, and its model in evaluation mode."""
    return restore(read_checkpoint(path), path, task_overrides)


def restore(
    state: Mapping[str, Any], path: PathLike, task_overrides: Mapping[str, Any] | None = None
) -> tuple[SpeechTask, Any]:
    """`load_task_and_model` for contents that were read from `path` already."""
    saved_task, saved_model = state["cfg"]["task"], state["cfg"]["model"]
    if saved_model["_name"] not in MODEL_DATACLASS_REGISTRY:
        raise DataError(
            f"holds the model {saved_model['_name']!r}, which is not registered",
            path=path,
            fix="Import the package that defines it first.",
        )
    cls = task_class(saved_task["_name"])
    task = cls({**known_keys(cls.config_class, saved_task), **(task_overrides or {})})
    task.load_state_dict(state.get("task_state") or {})
    model_config = known_keys(MODEL_DATACLASS_REGISTRY[saved_model["_name"]], saved_model)
    model = task.build_model(OmegaConf.create(model_config), from_checkpoint=True)
    try:
        model.load_state_dict(dict(state["model"]), strict=True)
    except RuntimeError as error:
        raise DataError(f"the weights do not fit the model: {error}", path=path) from error
    return task, model.eval()


def load_model(path: PathLike) -> Any:
    """The model in a checkpoint, on the CPU and in evaluation mode. No other file is needed."""
    return load_task_and_model(path)[1]


def known_keys(config_class: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Older files hold keys that have since been retired."""
    return {key: value for key, value in saved.items() if key in config_class.__dataclass_fields__}
