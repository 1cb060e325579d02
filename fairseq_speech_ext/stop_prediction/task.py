"""The task `stop_prediction`."""

from __future__ import annotations

from pathlib import Path

from fairseq.tasks import register_task

from ..training.task import SpeechTask
from .config import StopPredictionTaskConfig
from .data.dataset import StopPredictionDataset


@register_task("stop_prediction", dataclass=StopPredictionTaskConfig)
class StopPredictionTask(SpeechTask):
    config_class = StopPredictionTaskConfig
    cfg: StopPredictionTaskConfig

    def build_dataset(self, split: str, *, training: bool) -> StopPredictionDataset:
        return StopPredictionDataset(self.cfg, split, training=training)

    def find_splits(self) -> list[str]:
        return sorted(path.name for path in Path(self.cfg.data).glob("[!.]*") if path.is_dir())
