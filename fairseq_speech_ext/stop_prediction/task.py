"""The task `stop_prediction`."""

from __future__ import annotations

from pathlib import Path

from fairseq.tasks import register_task

from ..api import SpeechTask
from .config import StopPredictionTaskConfig
from .data.dataset import StopPredictionDataset
from .tools.checks import StopPredictionInspector
from .tools.commands import COMMANDS
from .tools.pictures import StopPredictionPictures


@register_task("stop_prediction", dataclass=StopPredictionTaskConfig)
class StopPredictionTask(SpeechTask):
    config_class = StopPredictionTaskConfig
    inspector = StopPredictionInspector
    pictures = StopPredictionPictures
    commands = COMMANDS
    cfg: StopPredictionTaskConfig

    def build_dataset(self, split: str, *, training: bool) -> StopPredictionDataset:
        return StopPredictionDataset(self.cfg, split, training=training, problems=self.problems)

    def find_splits(self) -> list[str]:
        return sorted(path.name for path in Path(self.cfg.data).glob("[!.]*") if path.is_dir())
