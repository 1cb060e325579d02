"""The task `masked_set`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from fairseq.tasks import register_task

from ..api import SpeechTask
from ..formats.origin import ORIGIN_FILE, Facts, Origin, encoder_facts, read_origin
from ..pretrained.speech_encoder import require_published_features
from ..problems import ConfigError, DataError
from .config import MaskedSetTaskConfig
from .data.dataset import MaskedSetDataset
from .data.extraction import ORIGIN_FIX, Settings, folder_origin, read_settings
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
    origin_fix = ORIGIN_FIX
    cfg: MaskedSetTaskConfig

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._width: int | None = None
        self.extraction: Settings | None = None
        self.is_restored = False

    @property
    def feature_width(self) -> int:
        """The width of a frame, from the checkpoint, a loaded split, or the training split."""
        return (
            self._width or cast(MaskedSetDataset, self.open_split(self.train_split).parts[0]).width
        )

    def feature_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the spread of each scaled dimension in the training split."""
        dataset = self.open_split(self.train_split).at_epoch(0)  # the draws of a held-out split
        indices = range(0, len(dataset), -(-len(dataset) // _MOMENT_UTTERANCES))
        items = [dataset[index] for index in indices]
        frames = np.concatenate([item["x"].numpy() for item in items if "skipped" not in item])
        return frames.mean(axis=0, dtype=np.float64), frames.std(axis=0, dtype=np.float64)

    def require_fits_original(self, original: Mapping[str, Any]) -> None:
        path, width = original["original"], original["task_state"]["feature_width"]
        if self.cfg.feature_scale != (scale := MaskedSetTaskConfig.feature_scale):
            problem = f"was trained with feature_scale={scale:g}"
            raise ConfigError(problem, path=path, fix="Give the task the same.")
        if width != self.feature_width:
            problem = f"takes frames of width {width}, and the data's is {self.feature_width}"
            raise DataError(problem, path=path, fix="Prepare the data with the same encoder.")
        for task, _ in () if self.cfg.allow_other_features else self.training_parts():
            if settings := read_settings(Path(task.cfg.data)):
                require_published_features(settings, path)

    def build_dataset(self, split: str, *, training: bool) -> MaskedSetDataset:
        return MaskedSetDataset(self.cfg, split, training=training, problems=self.problems)

    def open_dataset(self, split: str, *, training: bool) -> Any:
        dataset = super().open_dataset(split, training=training)
        first = dataset.parts[0]
        if self._width is None:
            self._width, self.extraction = first.width, read_settings(Path(self.cfg.data))
        if first.width != self._width:
            raise DataError(
                f"its features are {first.width} wide, expected {self._width} as in the "
                "checkpoint or the training split",
                path=os.path.join(first.config.data, first.split),
                fix="Extract all features with one encoder.",
            )
        return dataset

    def origins_of(self, split: str) -> list[Origin]:
        data = Path(self.cfg.data)
        return [folder_origin(data), read_origin(data / split / ORIGIN_FILE)]

    def stored_origin(self, state: Mapping[str, Any]) -> Facts:
        return {**encoder_facts(state.get("extraction")), **super().stored_origin(state)}

    def require_folder_fits(self, cfg: Any) -> None:
        self.require_origins(*(folder_origin(Path(each.data)) for each in (self.cfg, cfg)))

    def find_splits(self) -> list[str]:
        return find_splits(self.cfg.data)

    def state_dict(self) -> dict[str, Any]:
        own = {"feature_width": self.feature_width, "extraction": self.extraction}
        return {**super().state_dict(), **own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._width, self.extraction = state_dict.get("feature_width"), state_dict.get("extraction")
        self.is_restored = True
