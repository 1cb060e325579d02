"""The config that fairseq's own loader returns, from which scripts set up a second task."""

from __future__ import annotations

import dataclasses
import logging
import os
from typing import Any, NamedTuple

from fairseq.models import MODEL_DATACLASS_REGISTRY
from omegaconf import DictConfig, OmegaConf, open_dict

from ..training import fairseq_patches
from ..training.checkpoint import known_keys, resolve_references
from .config import AVHubertTaskConfig

logger = logging.getLogger(__name__)

TASK_NAME = "av_hubert_pretraining"
_ORIGIN = "_speech_ext_origin"
_LENGTH_KEYS = ("max_sample_size", "min_sample_size", "max_trim_sample_size")
_NOISE_KEYS = ("noise_wav", "noise_prob", "noise_snr", "noise_num")


class Origin(NamedTuple):
    """The task's keys and state as a checkpoint has them."""

    keys: dict[str, Any]
    task_state: dict[str, Any]

    def __deepcopy__(self, memo: Any) -> Origin:
        return self  # OmegaConf copies a node's parents whenever it merges

    @property
    def config(self) -> AVHubertTaskConfig:
        return AVHubertTaskConfig.resolve(self.keys)

    def for_decoding(self, config: AVHubertTaskConfig) -> AVHubertTaskConfig:
        """Without the length limits and the noise of training, unless the script has set them."""
        trained = self.config
        kept = {key for key, value in vars(trained).items() if getattr(config, key) == value}
        reset = [key for key in _LENGTH_KEYS if key in kept]
        if kept.issuperset(_NOISE_KEYS) and trained.noise_prob:
            logger.warning("decoding without the noise of training; for noise, set noise_snr")
            reset += _NOISE_KEYS
        defaults = {key: getattr(AVHubertTaskConfig, key) for key in reset}
        return dataclasses.replace(config, **defaults)


def origin_of(task_config: Any) -> Origin | None:
    """None unless this is the `task` node of a config that fairseq read from a checkpoint."""
    parent = task_config._get_parent() if isinstance(task_config, DictConfig) else None
    return None if parent is None else vars(parent).get(_ORIGIN)


def _upgrade(state: dict[str, Any]) -> None:
    """Give the task all of today's keys and no others, so that scripts can read and set them."""
    config = state.get("cfg")
    if not isinstance(config, DictConfig):
        return
    saved: Any = OmegaConf.to_container(config, enum_to_str=True)
    if not isinstance(saved.get("task"), dict) or saved["task"].get("_name") != TASK_NAME:
        return
    saved = resolve_references(saved)
    defaults = {**vars(AVHubertTaskConfig()), "data": os.curdir}
    keys = {**defaults, **known_keys(AVHubertTaskConfig, saved["task"])}
    model = saved.get("model")
    with open_dict(config):
        config.task = keys
        if isinstance(model, dict) and model.get("_name") in MODEL_DATACLASS_REGISTRY:
            config.model = known_keys(MODEL_DATACLASS_REGISTRY[model["_name"]], model)
    # On this one object and not among its keys: it is never saved, and no other file can share it.
    vars(config)[_ORIGIN] = Origin(keys, state.get("task_state") or {})


fairseq_patches.upgrade_checkpoints_with(_upgrade)
