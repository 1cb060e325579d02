"""The task `masked_set`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, cast

import numpy as np
from fairseq.tasks import register_task

from ..problems import DataError
from ..training.task import SpeechTask
from .config import MaskedSetTaskConfig
from .data.dataset import MaskedSetDataset
from .data.extraction import Settings, read_settings
from .data.index import find_splits
from .tools.checks import MaskedSetInspector
from .tools.commands import COMMANDS
from .tools.pictures import MaskedSetPictures

_MOMENT_UTTERANCES = 200


@register_task("masked_set", dataclass=MaskedSetTaskConfig)
class MaskedSetTask(SpeechTask):
    """A model takes its input width from `feature_width`."""

    config_class = MaskedSetTaskConfig
    inspector = MaskedSetInspector
    pictures = MaskedSetPictures
    commands = COMMANDS
    cfg: MaskedSetTaskConfig

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._width: int | None = None
        self.extraction: Settings | None = None
        self.is_restored = False

    @property
    def feature_width(self) -> int:
        """From the checkpoint, a loaded split, or the training split."""
        return self._width or self._training_data().width

    def feature_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the spread of each scaled dimension, over sets from the training split."""
        dataset = self._training_data().at_epoch(0)  # the draws of a held-out split
        indices = range(0, len(dataset), -(-len(dataset) // _MOMENT_UTTERANCES))
        items = [dataset[index] for index in indices]
        frames = np.concatenate([item["x"].numpy() for item in items if "skipped" not in item])
        return frames.mean(axis=0, dtype=np.float64), frames.std(axis=0, dtype=np.float64)

    def build_dataset(self, split: str, *, training: bool) -> MaskedSetDataset:
        dataset = MaskedSetDataset(self.cfg, split, training=training, problems=self.problems)
        if self._width is None:
            self._width, self.extraction = dataset.width, read_settings(Path(self.cfg.data))
        if dataset.width != self._width:
            raise DataError(
                f"its features are {dataset.width} wide, expected {self._width} as in the "
                "checkpoint or the training split",
                path=os.path.join(self.cfg.data, split),
                fix="Extract all features with one encoder.",
            )
        return dataset

    def find_splits(self) -> list[str]:
        return find_splits(self.cfg.data)

    def state_dict(self) -> dict[str, Any]:
        own = {"feature_width": self.feature_width, "extraction": self.extraction}
        return {**super().state_dict(), **own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._width, self.extraction = state_dict.get("feature_width"), state_dict.get("extraction")
        self.is_restored = True

    def _training_data(self) -> MaskedSetDataset:
        return cast(MaskedSetDataset, self.open_split(self.train_split))
