"""Starting a run from the files of an original."""

from __future__ import annotations

import logging
import os
from typing import Any

from fairseq.models import MODEL_REGISTRY
from omegaconf import open_dict

from ..problems import ConfigError
from .config import as_dict
from .importers import import_original, read_checkpoint

logger = logging.getLogger(__name__)


def take_original(task: Any, cfg: Any) -> dict[str, Any] | None:
    """Read the original that the run fine-tunes, if any, and give the model's `cfg` its sizes.

    fairseq never sees that path. It still resumes from the run's last checkpoint.
    """
    saving = task.run_config.checkpoint
    resumed = None if saving.restore_file == "checkpoint_last.pt" else saving.restore_file
    if not (path := resumed or saving.finetune_from_model):
        return None
    read = read_checkpoint if os.path.isdir(path) else import_original
    if not ((state := read(path, training=True)) and state.get("original")):
        return None
    if resumed:
        cause = "was written by the original, so fairseq cannot resume from it"
        raise ConfigError(cause, path=path, fix="Name it with --finetune-from-model.")
    keys = dict(state["cfg"]["model"])
    name, model_class = keys.pop("_name"), MODEL_REGISTRY.get(cfg._name, object)
    if not issubclass(model_class, MODEL_REGISTRY[name]):
        raise ConfigError(f"holds the model {name}, and the run has {cfg._name}", path=path)
    saving.finetune_from_model = None
    if not task.checkpoint_to_continue:
        task.require_fits_original(state)
    given = model_class.config_class.resolve(cfg, ignore_unknown=True)
    for key in {*given.TUNABLE_KEYS} & {*given.changed_keys()}:
        keys.pop(key, None)
    before = as_dict(given)
    if changed := [f"{key}={value}" for key, value in keys.items() if before[key] != value]:
        logger.info("%s sets %s", path, ", ".join(changed))
    with open_dict(cfg):
        for key, value in keys.items():
            cfg[key] = value
    return state
