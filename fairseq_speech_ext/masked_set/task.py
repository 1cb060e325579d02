"""The task `masked_set`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.tasks import register_task

from ..core.task import SpeechTask
from ..errors import DataError
from .config import MaskedSetTaskConfig
from .dataset import MaskedSetDataset
from .extraction import Settings, read_settings
from .index import find_utterances

_MOMENT_UTTERANCES = 200


@register_task("masked_set", dataclass=MaskedSetTaskConfig)
class MaskedSetTask(SpeechTask):
    """A model takes its input width from `feature_width`."""

    config_class = MaskedSetTaskConfig
    cfg: MaskedSetTaskConfig

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._width: int | None = None
        self.extraction: Settings | None = None
        self.is_restored = False

    @property
    def feature_width(self) -> int:
        """From the checkpoint, a loaded split, or the first training utterance."""
        if self._width is None:
            first = next(find_utterances(self.cfg.data, self.train_split))
            return self._adopt_data(first.layout.shape[1])
        return self._width

    def feature_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the spread of each scaled dimension, over sets from the training split."""
        dataset = self.build_dataset(self.train_split, training=False)
        indices = range(0, len(dataset), -(-len(dataset) // _MOMENT_UTTERANCES))
        frames = np.concatenate([dataset[index]["x"].numpy() for index in indices])
        return frames.mean(axis=0, dtype=np.float64), frames.std(axis=0, dtype=np.float64)

    def build_dataset(self, split: str, *, training: bool) -> MaskedSetDataset:
        dataset = MaskedSetDataset(self.cfg, split, training=training)
        if self._width is None:
            self._adopt_data(dataset.width)
        if dataset.width != self._width:
            raise DataError(
                f"its features are {dataset.width} wide, expected {self._width} as in the "
                "checkpoint or the first training utterance",
                path=os.path.join(self.cfg.data, split),
                fix="Extract all features with one encoder.",
            )
        return dataset

    def state_dict(self) -> dict[str, Any]:
        own = {"feature_width": self.feature_width, "extraction": self.extraction}
        return {**super().state_dict(), **own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._width, self.extraction = state_dict.get("feature_width"), state_dict.get("extraction")
        self.is_restored = True

    def _adopt_data(self, width: int) -> int:
        self._width, self.extraction = width, read_settings(Path(self.cfg.data))
        return width
