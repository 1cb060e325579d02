"""Fine-tuning from Phoneme Hallucinator's run folder."""

from __future__ import annotations

import logging
from typing import Any

from ...problems import ConfigError, DataError
from ...training.checkpoint import load_model, load_weights
from ...training.fine_tuning import Start
from ..config import SetExpanderConfig

logger = logging.getLogger(__name__)


def start_from(folder: str, task: Any, cfg: Any) -> Start:
    start = load_model(folder)
    _require_data_fits(folder, start, task)
    given = SetExpanderConfig.resolve(cfg)
    kept = {"_name", "row_init_std"} | ({"min_std"} & set(given.changed_keys()))
    theirs = {key: value for key, value in vars(start.cfg).items() if key not in kept}
    return Start(theirs, lambda model: load_weights(model, start.state_dict()))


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
