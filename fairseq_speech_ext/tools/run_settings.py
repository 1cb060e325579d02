"""The settings of a training run, with which `check`, `show`, `pack` and `bench` read data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Optional

from fairseq import utils
from fairseq.dataclass.configs import DatasetConfig
from omegaconf import OmegaConf

from ..data.dataset import SpeechDataset
from ..problems import ConfigError, PathLike
from ..training.checkpoint import restore
from ..training.config import absolute_path, as_dict
from ..training.importers import read_checkpoint
from ..training.registry import task_class
from ..training.splits import is_for_training
from ..training.task import SpeechTask
from .commands import parse_overrides
from .jobs.options import REQUIRED, Options, flag
from .presets import compose_preset, find_preset, parse_hydra_overrides


class Limits(NamedTuple):
    """What cuts a split into batches. `positions` is the model's limit on an item's size."""

    max_tokens: int | None = None
    batch_size: int | None = None
    multiple: int = 1
    positions: Any = None

    def or_size(self, size: int) -> Limits:
        """Return these limits, or that batch size if there are none."""
        return self if self.max_tokens or self.batch_size else self._replace(batch_size=size)


class RunSettings:
    """The keys of a task and of fairseq's batching: the user's over a preset's or a checkpoint's.

    `given` has `data` and other keys of the task. `overrides` are hydra's words for the preset.
    """

    def __init__(
        self,
        task: str,
        given: Mapping[str, Any],
        *,
        preset: str | None = None,
        overrides: Sequence[str] = (),
        checkpoint: PathLike | None = None,
    ) -> None:
        self.name, self.task_class, self.given = task, task_class(task), given
        self.is_of_a_run, self._positions = bool(preset or checkpoint), None
        self._checkpoint, config = checkpoint, self.task_class.config_class
        self._state = read_checkpoint(checkpoint) if checkpoint else {}
        run = _compose(preset, overrides) if preset else self._state.get("cfg", {})
        keys = as_dict(run.get("task") or {})
        if (own := keys.pop("_name", task)) != task:
            raise ConfigError(f"is for the task {own!r}, not {task!r}", path=preset or checkpoint)
        self._seed = (run.get("common") or {}).get("seed")
        # A checkpoint may hold references, such as the default of `max_tokens_valid`.
        self.dataset = as_dict(OmegaConf.create({"dataset": run.get("dataset") or {}}).dataset)
        """fairseq's keys for splits and batches, if there is a run."""
        if checkpoint:
            moved = absolute_path(keys.get("data")) != absolute_path(given["data"])
            # Opening a checkpoint gives its task all keys but these.
            keys = {key: keys[key] for key in keys.keys() & config.RUN_KEYS if key != "pack_dir"}
            keys |= dict.fromkeys(config.FOLDER_KEYS if moved else ())
        self.keys = {**keys, **given} if self.is_of_a_run else config.for_reading(given)

    @property
    def train_split(self) -> str:
        return self.dataset.get("train_subset") or "train"

    def set_up(self, **forced: Any) -> SpeechTask:
        """Return a new task. That of a checkpoint has its dictionaries and other state."""
        keys = {**self.keys, **forced}
        if not self._checkpoint:
            return self.task_class(keys)
        for key in self.task_class.config_class.TRUSTED_KEYS:
            if keys.get(key) and key not in self.given:
                raise ConfigError(
                    f"was trained with {key}={keys[key]}, but a checkpoint may not run code",
                    path=self._checkpoint,
                    fix=f"Give {key}= yourself: this value if you trust it, or else turn it off.",
                )
        task, model = restore(self._state, self._checkpoint, keys)
        self._positions = model.max_positions()
        return task

    def used_splits(self, task: SpeechTask) -> list[str]:
        """Return the splits to train and validate on. `train` and `valid` count if they exist."""
        named = f"{self.train_split},{self.dataset.get('valid_subset') or 'valid'}".split(",")
        absent = {"train", "valid"}.difference(task.find_splits())
        return [name for name in dict.fromkeys(map(str.strip, named)) if name not in absent]

    def open_split(self, task: SpeechTask, split: str | None) -> SpeechDataset:
        split = split or self.train_split
        return task.open_dataset(
            split, training=split == self.train_split or is_for_training(split)
        )

    def limits(self, dataset: SpeechDataset, max_tokens: int | None, size: int | None) -> Limits:
        """Return the run's limits, but for those that are given here. There may be none."""
        keys, suffix = self.dataset, "" if dataset.training else "_valid"
        max_tokens = max_tokens or keys.get(f"max_tokens{suffix}")
        size = size or keys.get(f"batch_size{suffix}")
        multiple = self.dataset.get("required_batch_size_multiple") or 1
        return Limits(max_tokens, size, multiple, self._positions)

    def shuffling_seed(self, dataset: SpeechDataset, epoch: int) -> int:
        seed = dataset.seed if self._seed is None else self._seed
        return seed + epoch * bool(self.dataset.get("update_ordered_indices_seed"))


def batch_iterator(
    task: SpeechTask, dataset: SpeechDataset, limits: Limits, *, epoch: int, **more: Any
) -> Any:
    """Return fairseq's iterator, as its trainer asks for it on one device."""
    longest = limits.max_tokens if dataset.training else None
    return task.get_batch_iterator(
        dataset,
        max_tokens=limits.max_tokens,
        max_sentences=limits.batch_size,
        max_positions=utils.resolve_max_positions(task.max_positions(), limits.positions, longest),
        ignore_invalid_inputs=True,
        required_batch_size_multiple=limits.multiple,
        epoch=epoch,
        **{"seed": dataset.seed, **more},
    )


@dataclasses.dataclass
class DataOptions(Options):
    """The options of a command that reads a task's data folder."""

    task: str = flag(REQUIRED, "a task, such as stop_prediction", positional=True, metavar="TASK")
    data: str = flag(REQUIRED, "the task's data folder", positional=True, metavar="DATA")
    overrides: list[str] = flag([], "task config keys", positional=True, metavar="key=value")
    config_name: Optional[str] = flag(
        None, "read as training with this preset, or this .yaml file, does", metavar="PRESET"
    )
    checkpoint: Optional[Path] = flag(None, "read as this model's training did", metavar="FILE")

    def check(self) -> None:
        if self.checkpoint:
            self.refuse("beside --checkpoint", "config_name")

    @cached_property
    def settings(self) -> RunSettings:
        dotted = [pair for pair in self.overrides if "." in pair.partition("=")[0]]
        if dotted and not self.config_name:
            fix = "Give a key of the task, without its section."
            raise ConfigError(f"{dotted[0]} needs --config-name", fix=fix)
        plain = parse_overrides(pair for pair in self.overrides if pair not in dotted)
        run: Any = {"preset": self.config_name, "overrides": dotted, "checkpoint": self.checkpoint}
        return RunSettings(self.task, {"data": self.data, **plain}, **run)


def _compose(preset: str, words: Sequence[str]) -> Any:
    user_dirs = getattr(utils.import_user_module, "memo", ())  # those that fairseq has imported
    user_dir = next(
        (each for each in user_dirs if Path(each, "conf", f"{preset}.yaml").exists()), None
    )
    overrides = parse_hydra_overrides(words)
    run = compose_preset(find_preset(preset, user_dir), overrides)
    multiple = "required_batch_size_multiple"
    if f"dataset.{multiple}" not in overrides and run.dataset[multiple] == getattr(
        DatasetConfig, multiple
    ):
        run.dataset[multiple] = 1  # as `patch_run_config` has it
    return run
