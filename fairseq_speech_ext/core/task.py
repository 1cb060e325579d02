"""The base task: config, splits, iterators, seeded steps and checkpoint state."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask

from ..errors import ConfigError, DataError
from . import compat
from .config import SpeechTaskConfig
from .dataset import Batch, SpeechDataset
from .draws import keyed_global_state

CHECKPOINT_FORMAT = 1


class SpeechTask(FairseqTask):
    """A subclass names its `config_class` and writes `build_dataset`.

    `cfg` is a plain, checked instance of that class. Set-up must not need the data folder, because
    a checkpoint is opened without it: what a model needs from the data goes in `state_dict`.
    """

    config_class: ClassVar[type[SpeechTaskConfig]]

    def __init__(self, cfg: Any) -> None:
        super().__init__(self.config_class.resolve(cfg))
        self.run_config = compat.run_config(cfg)
        self._model_criteria: tuple[str, ...] = ()
        if self.run_config is not None:
            compat.mend_run_config(self.run_config)

    @property
    def train_split(self) -> str:
        return "train" if self.run_config is None else self.run_config.dataset.train_subset

    def build_dataset(self, split: str, *, training: bool) -> SpeechDataset:
        raise NotImplementedError

    @classmethod
    def add_args(cls, parser: Any) -> None:
        cls.config_class.add_flags(parser)
        compat.set_flag_defaults(parser)

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> SpeechTask:
        return cls(cfg)

    @property
    def source_dictionary(self) -> None:
        return None

    @property
    def target_dictionary(self) -> Dictionary | None:
        return None

    def has_sharded_data(self, split: str) -> bool:
        # fairseq takes a colon in the path for shards, and would reload in every epoch.
        return False

    def load_dataset(
        self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any
    ) -> None:
        training = split.startswith("train")
        if task_cfg is not None:  # only fairseq-validate and fairseq-generate pass it
            training = False
        elif self.run_config is not None:
            splits = self.run_config.dataset
            if split == splits.train_subset:
                training = True
            elif split in splits.valid_subset.split(","):
                if splits.disable_validation:
                    return
                training = False
        self.datasets[split] = self.build_dataset(split, training=training)

    def get_batch_iterator(self, dataset: SpeechDataset, *args: Any, **kwargs: Any) -> Any:
        iterator = super().get_batch_iterator(dataset.at_epoch(dataset.epoch), *args, **kwargs)
        compat.mend_iterator(iterator)
        return iterator

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        compat.share_running_statistics(model)

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: SpeechDataset,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        if ignore_invalid_inputs:
            return dataset.without_oversized(indices, max_positions)
        kept, oversized = dataset.filter_indices_by_size(indices, max_positions)
        if oversized:
            raise DataError(
                f"its length is {dataset.size(oversized[0])}, the model's limit {max_positions}",
                item=dataset.utt_id(oversized[0]),
                fix="Shorten it, or pass --skip-invalid-size-inputs-valid-test.",
            )
        return kept

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        self._model_criteria = getattr(model, "criteria", ())
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        criteria = self._model_criteria
        # cross_entropy is what fairseq picks when the flag is left out.
        if criteria and cfg._name == "cross_entropy" and cfg._name not in criteria:
            raise ConfigError(
                "this model does not train with fairseq's default criterion, cross_entropy",
                fix=f"Pass --criterion {criteria[0]}.",
            )
        return super().build_criterion(cfg, *args, **kwargs)

    def step_state(self, sample: Batch, update_num: int = -1) -> Any:
        """Random state for a step. fairseq's is the same on all ranks and leaves NumPy out."""
        return keyed_global_state(self.cfg.seed, update_num, *sample["utt_id"])

    def train_step(
        self,
        sample: Batch,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Any, int, dict[str, Any]]:
        with self.step_state(sample, update_num):
            return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)

    def valid_step(
        self, sample: Batch, model: Any, criterion: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        if not sample:  # fairseq-validate passes a short shard's empty batch on
            return 0.0, 0, {}
        with self.step_state(sample):
            return super().valid_step(sample, model, criterion)

    def state_dict(self) -> dict[str, Any]:
        """Plain data and tensors only, so that torch's safe loading opens the checkpoint."""
        return {"format_version": CHECKPOINT_FORMAT}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        version = state_dict.get("format_version", CHECKPOINT_FORMAT)
        if version > CHECKPOINT_FORMAT:
            raise DataError(
                f"the checkpoint has format {version}; we read up to {CHECKPOINT_FORMAT}",
                fix="Upgrade fairseq_speech_ext.",
            )
