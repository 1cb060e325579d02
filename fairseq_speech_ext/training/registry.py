"""Tasks and their datasets by name."""

from __future__ import annotations

from typing import Any

from fairseq.tasks import TASK_REGISTRY

from ..data.dataset import SpeechDataset
from ..problems import ConfigError, PathLike, nearest_hint
from .task import SpeechTask


def speech_tasks() -> dict[str, type[SpeechTask]]:
    return {name: cls for name, cls in TASK_REGISTRY.items() if issubclass(cls, SpeechTask)}


def task_class(name: str) -> type[SpeechTask]:
    tasks = speech_tasks()
    if name not in tasks:
        raise ConfigError(f"unknown task {name!r}", fix=nearest_hint(name, tasks))
    return tasks[name]


def load_dataset(task: str, data: PathLike, split: str, **config: Any) -> SpeechDataset:
    """Return the dataset that training would use; `config` takes any key of the task.

    A split whose name starts with `train` is augmented, and draws anew in each epoch.
    `train,../vox2/train` is a mixture of two splits, whose paths start at `data`.
    """
    return task_class(task)({"data": data, **config}).open_split(split)
