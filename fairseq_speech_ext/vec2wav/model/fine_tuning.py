"""Fine-tuning from a checkpoint of the original."""

from __future__ import annotations

import logging
from typing import Any

from ...pretrained.speech_encoder import DEFAULT_LAYER
from ...problems import ConfigError, DataError
from ...training.fine_tuning import Start
from ..data.provenance import LIKE_FIX, Provenance
from .published import QUANTISER_FILE, PublishedFiles

logger = logging.getLogger(__name__)


def start_from(files: PublishedFiles, task: Any) -> Start:
    _require_data_fits(files, task)
    discriminators = files.discriminator_sizes()

    def load(model: Any) -> None:
        files.load_generator(model.generator)
        if discriminators:
            files.load_discriminator(model.discriminator)
        else:
            logger.warning(
                "%s holds no discriminators, so they start anew. A higher "
                "generator_train_start_steps lets them learn before the generator moves",
                files.path,
            )

    return Start({**files.sizes, **discriminators}, load)


def _require_data_fits(files: PublishedFiles, task: Any) -> None:
    for key in "sampling_rate", "hop_size", "num_mels":
        if (ours := getattr(task.cfg, key)) != (theirs := files.task_config[key]):
            raise ConfigError(
                f"was trained with {key}={theirs}, and the task has {ours}",
                path=files.path,
                fix="Make the data with the model's settings, and give them to the task.",
            )
    if (codebook := files.codebook()) is None:
        files.require_codebook_fits(task.codebook, task.cfg.file("vq_codebook"))
        logger.warning(
            "cannot check that the data's tokens are those of %s: no %s lies beside it",
            *(files.path, QUANTISER_FILE),
        )
    task.require_origins(Provenance(str(files.path), codebook, None, {}).origin)
    if task.prompt_width != files.prompt_width:
        problem = f"takes prompts {files.prompt_width} wide, and the data's are {task.prompt_width}"
        raise DataError(problem, path=files.path, fix=LIKE_FIX)
    if made := task.feature_settings:  # the original's files do not name their encoder
        encoder, layer = made["encoder"], made["layer"]
        if layer != DEFAULT_LAYER or "wavlm" not in encoder.lower():
            logger.warning(
                "the data's prompts are layer %d of %s, and the published model knows only layer "
                "%d of WavLM-Large",
                *(layer, encoder, DEFAULT_LAYER),
            )
