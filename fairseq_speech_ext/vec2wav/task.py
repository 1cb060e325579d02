"""The task `vec2wav`."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from fairseq.tasks import register_task

from ..api import Batch, Clip, GanTask, Network
from ..formats.origin import Facts, Origin
from ..pretrained.speech_encoder import require_published_features
from ..problems import ConfigError, DataError
from .config import PATH_KEYS, Vec2WavTaskConfig
from .data.codebook import read_codebook
from .data.dataset import AudioMelSCPDataset
from .data.extractors import at_frame_rate, nearest_tokens, read_settings
from .data.features import FeatureScp
from .data.provenance import (
    FOREIGN_TOKENS,
    LIKE_FIX,
    Provenance,
    folder_origins,
    read_statistics,
    split_origins,
)
from .data.scp_dataset import MelSCPDataset
from .model.published import QUANTISER_FILE, require_codebook_fits
from .tools.checks import Vec2WavInspector
from .tools.commands import COMMANDS
from .tools.pictures import Vec2WavPictures

logger = logging.getLogger(__name__)

_MILESTONES = (200_000, 400_000, 600_000, 800_000)
_LEAST_SAME_TOKENS = 0.8  # an item is trimmed, which moves the mean that its tokens depend on


@register_task("vec2wav", dataclass=Vec2WavTaskConfig)
class Vec2WavTask(GanTask):
    """What the model needs of the data is read when first asked for, or from a checkpoint."""

    config_class = Vec2WavTaskConfig
    inspector = Vec2WavInspector
    pictures = Vec2WavPictures
    commands = COMMANDS
    origin_fix = LIKE_FIX
    cfg: Vec2WavTaskConfig
    networks = tuple(
        Network(name, 2e-4, adam_betas=(0.5, 0.9), lr_milestones=_MILESTONES)
        for name in ("generator", "discriminator")
    )

    @cached_property
    def codebook(self) -> np.ndarray:
        return read_codebook(self.cfg)

    @cached_property
    def prompt_width(self) -> int:
        if self.cfg.pack_dir is not None:  # the archives need not be here
            first = self.open_split(self.train_split).parts[0]
            return cast(AudioMelSCPDataset, first).prompts.width
        task, split = self.training_parts()[0]
        return FeatureScp(task.cfg, "prompt_scp", split).width

    @cached_property
    def feature_settings(self) -> dict[str, Any]:
        """How `prepare` made the tokens and prompts; empty for a folder from elsewhere."""
        settings = read_settings(self.cfg.data)
        if settings and not settings["vq_wav2vec"]:  # a quantiser is known by its codebook
            parts = self.open_split(self.train_split).parts
            if any(map(self._has_foreign_tokens, parts)):
                settings[FOREIGN_TOKENS] = True
        return settings

    def _has_foreign_tokens(self, dataset: Any) -> bool:
        """Return whether `prepare`'s k-means gives other tokens for the longest utterance."""
        for index in np.argsort(-dataset.sizes, kind="stable").tolist():
            try:
                item = dataset.load_item(index)
                stored = item["vqidx"].numpy()
                made = nearest_tokens(item["prompt"].numpy(), self.codebook)
            except ConfigError:  # the codebook does not fit the prompts
                return True
            except DataError:  # training reports it
                continue
            made = at_frame_rate(made, self.cfg.sampling_rate, self.cfg.hop_size)[: len(stored)]
            return bool(np.mean(made == stored[: len(made)]) < _LEAST_SAME_TOKENS)
        return False

    @cached_property
    def statistics(self) -> np.ndarray | None:
        """What `prepare` normalised the mels by."""
        return read_statistics(self.cfg.data)

    def build_dataset(self, split: str, *, training: bool) -> AudioMelSCPDataset | MelSCPDataset:
        """Build a split. Outside fairseq, a held-out one without mels is one to decode."""
        has_mels = self.cfg.mel_scp or os.path.lexists(self.cfg.file("mel_scp", split))
        if has_mels or training or self.run_config is not None or self.saved_task:
            return AudioMelSCPDataset(
                self.cfg, split, training=training, codebook=self.codebook, problems=self.problems
            )
        return MelSCPDataset(self.cfg, split, codebook=self.codebook, problems=self.problems)

    def origins_of(self, split: str) -> list[Origin]:
        return split_origins(self.cfg, split, mels=os.path.lexists(self.cfg.file("mel_scp", split)))

    def stored_origin(self, state: Mapping[str, Any]) -> Facts:
        return {**Provenance.of_state(state, "").origin.facts, **super().stored_origin(state)}

    def require_folder_fits(self, cfg: Any) -> None:
        """Raise unless another folder has our origin. One without a codebook takes ours."""
        self.codebook = self.codebook  # read now, so that the other folder's task inherits it
        self.require_origins(*folder_origins(self.cfg), *folder_origins(cfg))

    def find_splits(self) -> list[str]:
        data = Path(self.cfg.data)
        folders = [*data.glob("[!.]*"), *data.glob("data/[!.]*")]
        names = {"train", "valid", *(path.name for path in folders)}
        return sorted(name for name in names if os.path.isfile(self.cfg.file("vqidx_scp", name)))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.state_dict()  # a bad file should stop the run now, and not at its first checkpoint
        if not from_checkpoint:  # before weights of another size fail to load
            self.require_origins(*folder_origins(self.cfg))
        return super().build_model(cfg, from_checkpoint)

    def require_fits_original(self, original: Mapping[str, Any]) -> None:
        path, state = original["original"], original["task_state"]
        for key in "sampling_rate", "hop_size", "num_mels":
            if (ours := getattr(self.cfg, key)) != (theirs := original["cfg"]["task"][key]):
                raise ConfigError(
                    f"was trained with {key}={theirs}, and the task has {ours}",
                    path=path,
                    fix="Make the data with the model's settings, and give them to the task.",
                )
        if state["codebook"] is None:
            require_codebook_fits(self.codebook, state, self.cfg.file("vq_codebook"))
            logger.warning(
                "cannot check that the data's tokens are those of %s: no %s lies beside it",
                *(path, QUANTISER_FILE),
            )
        self.require_origins(Provenance.of_state(state, path).origin)
        if self.prompt_width != (width := state["prompt_width"]):
            problem = f"takes prompts {width} wide, and the data's are {self.prompt_width}"
            raise DataError(problem, path=path, fix=LIKE_FIX)
        if self.feature_settings and not self.cfg.allow_other_features:
            require_published_features(self.feature_settings, path)
            if state["codebook"] is None and not self.feature_settings["vq_wav2vec"]:
                problem = "was trained on vq-wav2vec's tokens, and the data has k-means tokens"
                raise DataError(problem, path=path, fix=LIKE_FIX)

    def example_inputs(self, batch: Batch) -> Mapping[str, Clip]:
        return {"real": Clip.of_audio(batch["audio"][0].numpy(), self.cfg.sampling_rate)}

    def example_outputs(self, model: Any, batch: Batch) -> Mapping[str, Clip]:
        audio = model.synthesize(batch["net_input"]["vqidx"][0], batch["net_input"]["prompt"][0])
        return {"generated": Clip.of_audio(audio.numpy(), self.cfg.sampling_rate)}

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "codebook": torch.from_numpy(self.codebook),
            "prompt_width": self.prompt_width,
            "feature_settings": self.feature_settings,
            # The saved config has them as they were typed, from a working directory that is lost.
            "paths": {key: getattr(self.cfg, key) for key in ("data", *PATH_KEYS)},
            "statistics": None if self.statistics is None else torch.from_numpy(self.statistics),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.codebook = state_dict["codebook"].numpy().copy()
        self.prompt_width = state_dict["prompt_width"]
        self.feature_settings = state_dict["feature_settings"]
        self.statistics = Provenance.of_state(state_dict, "").statistics
