"""`--finetune-from-model` with Phoneme Hallucinator's run folder, which fairseq cannot open."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import open_dict

from ...problems import ConfigError, DataError
from ...training.checkpoint import load_model, load_weights
from ..config import SetExpanderConfig
from .published import find_index

logger = logging.getLogger(__name__)


def take_run_folder(run: Any) -> str | None:
    """The folder that the run starts from. fairseq then only resumes, if it can."""
    folder = None if run is None else run.checkpoint.finetune_from_model
    if not (folder and find_index(Path(folder))):
        return None
    run.checkpoint.finetune_from_model = None
    return folder


def build_from(folder: str, task: Any, cfg: Any, build: Callable[[Any], Any]) -> Any:
    """The folder's sizes go into `cfg`, which the run's own checkpoints will hold."""
    start = load_model(folder)
    _require_data_fits(folder, start, task)
    given = SetExpanderConfig.resolve(cfg)
    kept = {"_name", "row_init_std"} | ({"min_std"} & set(given.changed_keys()))
    theirs = {key: value for key, value in vars(start.cfg).items() if key not in kept}
    if changed := [f"{key}={each}" for key, each in theirs.items() if getattr(given, key) != each]:
        logger.info("%s sets %s", folder, ", ".join(changed))
    with open_dict(cfg):
        cfg.update(theirs)
    model = build(cfg)
    load_weights(model, start.state_dict())
    return model


def _require_data_fits(folder: str, start: Any, task: Any) -> None:
    if start.feature_scale != task.cfg.feature_scale:
        problem = f"was trained with feature_scale={start.feature_scale:g}"
        raise ConfigError(problem, path=folder, fix="Give the task the same.")
    if start.width != task.feature_width:
        problem = f"takes frames of width {start.width}, and the data's is {task.feature_width}"
        raise DataError(problem, path=folder, fix="Prepare the data with the same encoder.")
    if task.extraction and task.extraction["normalize"]:
        logger.warning(
            "%s holds features of normalised audio, and Phoneme Hallucinator's published weights "
            "were not trained on such; prepare a new folder to match them",
            task.cfg.data,
        )
