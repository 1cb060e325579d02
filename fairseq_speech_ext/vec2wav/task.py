"""The task `vec2wav`."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from fairseq.tasks import register_task

from ..problems import DataError
from ..training.gan.task import GanTask, Network
from ..training.splits import split_names
from .config import Vec2WavTaskConfig
from .data.codebook import CODEBOOK_FILE, read_codebook
from .data.dataset import AudioMelSCPDataset
from .data.extractors import read_settings
from .data.features import FeatureScp
from .data.scp_dataset import MelSCPDataset
from .tools.checks import Vec2WavInspector
from .tools.commands import COMMANDS
from .tools.pictures import Vec2WavPictures

_MILESTONES = (200_000, 400_000, 600_000, 800_000)


@register_task("vec2wav", dataclass=Vec2WavTaskConfig)
class Vec2WavTask(GanTask):
    """What the model needs of the data is read when first asked for, or from a checkpoint."""

    config_class = Vec2WavTaskConfig
    inspector = Vec2WavInspector
    pictures = Vec2WavPictures
    commands = COMMANDS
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
        task, split = self.for_split(split_names(self.train_split)[0])
        return FeatureScp(task.cfg, "prompt_scp", split).width

    @cached_property
    def feature_settings(self) -> dict[str, Any]:
        """How `prepare` made the tokens and prompts; empty for a folder from elsewhere."""
        return read_settings(self.cfg.data)

    def build_dataset(self, split: str, *, training: bool) -> AudioMelSCPDataset | MelSCPDataset:
        """Outside fairseq's commands, a held-out split without mels is one to decode."""
        has_mels = self.cfg.mel_scp or os.path.lexists(self.cfg.file("mel_scp", split))
        if has_mels or training or self.run_config is not None:
            return AudioMelSCPDataset(
                self.cfg, split, training=training, codebook=self.codebook, problems=self.problems
            )
        return MelSCPDataset(self.cfg, split, codebook=self.codebook, problems=self.problems)

    def require_folder_fits(self, cfg: Any) -> None:
        """A folder without a codebook takes ours."""
        ours, path = self.codebook, os.path.join(cfg.data, CODEBOOK_FILE)
        fix = f"Prepare it again with `fairseq-speech prepare vec2wav --like {self.cfg.data}`."
        if os.path.exists(path) and not np.array_equal(read_codebook(cfg), ours):
            raise DataError("is not the codebook that the model uses", path=path, fix=fix)
        theirs = read_settings(cfg.data)
        for key in sorted(theirs.keys() & self.feature_settings.keys() & {"encoder", "layer"}):
            if theirs[key] != (expected := self.feature_settings[key]):
                problem = f"its prompts have {key}={theirs[key]}, and the model's {expected}"
                raise DataError(problem, path=cfg.data, fix=fix)

    def find_splits(self) -> list[str]:
        names = {"train", "valid", *(path.name for path in Path(self.cfg.data).glob("[!.]*"))}
        return sorted(name for name in names if os.path.isfile(self.cfg.file("vqidx_scp", name)))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.state_dict()  # a bad file should stop the run now, and not at its first checkpoint
        return super().build_model(cfg, from_checkpoint)

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "codebook": torch.from_numpy(self.codebook),
            "prompt_width": self.prompt_width,
            "feature_settings": self.feature_settings,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.codebook = state_dict["codebook"].numpy().copy()
        self.prompt_width = state_dict["prompt_width"]
        self.feature_settings = state_dict["feature_settings"]
