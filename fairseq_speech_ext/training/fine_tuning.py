"""`--finetune-from-model` with an original's files, which fairseq cannot open."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from omegaconf import open_dict

from ..problems import ConfigError
from .config import as_dict

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """How a run starts from an original's files. A task's `open_original` gives it."""

    model_keys: Mapping[str, Any]
    """They replace the user's, in the config that the run's own checkpoints will hold."""
    load: Callable[[Any], None] | None = None
    """Puts the weights into the new model, unless one of those keys sees to that."""


def take_start(run: Any, cfg: Any, open_original: Callable[..., Start | None]) -> Start | None:
    """Set the model's `cfg` for the original's files, if the run names any.

    fairseq never sees them. It still resumes from the run's last checkpoint, if there is one.
    """
    saving = run.checkpoint
    if saving.restore_file != "checkpoint_last.pt" and open_original(saving.restore_file, cfg):
        raise ConfigError(
            "was written by the original, so fairseq cannot resume from it",
            path=saving.restore_file,
            fix="Name it with --finetune-from-model.",
        )
    path = saving.finetune_from_model
    if not (path and (start := open_original(path, cfg))):
        return None
    saving.finetune_from_model = None
    given, keys = as_dict(cfg), start.model_keys.items()
    if changed := [f"{key}={value}" for key, value in keys if given.get(key) != value]:
        logger.info("%s sets %s", path, ", ".join(changed))
    with open_dict(cfg):
        for key, value in keys:
            cfg[key] = value
    return start
