"""The base task: config, splits, iterators, seeded steps and checkpoint state."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
import torch.distributed
from fairseq.data import Dictionary, FairseqDataset
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask

from ..data.batching import without_oversized
from ..data.dataset import Batch, SpeechDataset
from ..data.draws import keyed_global_state
from ..data.mixing import mix, require_weights_fit
from ..data.packs import is_packed
from ..data.wrappers import pass_epoch_on, unwrap
from ..formats.digests import array_digest
from ..formats.job_record import require_finished
from ..formats.origin import Facts, Origin
from ..formats.urls import is_url
from ..problems import ConfigError, DataError, Problems
from . import fairseq_patches
from .config import RegisteredConfig, SpeechTaskConfig
from .fine_tuning import take_original
from .importers import citing_checkpoint
from .iterators import KeptSplits
from .origins import OriginLedger
from .precision import in_precision
from .splits import is_for_training, locate_split, split_names

CHECKPOINT_FORMAT = 1

Step = tuple[Any, int, dict[str, Any]]


class SpeechTask(FairseqTask):
    """A subclass names its `config_class` and writes `build_dataset`.

    `cfg` is a plain, checked instance of that class. Set-up must not need the data folder, because
    a checkpoint is opened without it: what a model needs from the data goes in `state_dict`.
    """

    config_class: ClassVar[type[SpeechTaskConfig]] = cast(Any, RegisteredConfig())

    # What `fairseq-speech` offers for the task. A subclass inherits them.
    inspector: ClassVar[Any] = None
    """A subclass of `Inspector`, for `check`."""
    pictures: ClassVar[Any] = None
    """A subclass of `Pictures`, for `show`."""
    commands: ClassVar[Mapping[str, Any]] = {}
    """A `Command` under `prepare`, under `infer`, or under both."""

    origin_fix: ClassVar[str] = "Prepare all the data in one way."
    """What to do when two results of `origins_of` disagree."""

    def __init__(self, cfg: Any) -> None:
        super().__init__(self.config_class.resolve(cfg))
        self.run_config = fairseq_patches.run_config(cfg)
        self.saved_task = fairseq_patches.saved_task(cfg)
        # Such a task only serves to build a pre-trained part of another model again.
        self.is_nested = fairseq_patches.is_nested(cfg)
        self.problems = Problems(self.cfg.on_error, self.cfg.max_skipped)
        self._unshared_problems: dict[str, str] = {}
        self._splits = KeptSplits()
        self._model_criteria: tuple[str, ...] = ()
        self._distrusted: dict[str, Any] = {}
        guarded = [*self.cfg.TRUSTED_KEYS, *["pack_dir"] * is_url(self.cfg.pack_dir)]
        for key in () if fairseq_patches.is_from_the_user(cfg) else guarded:
            if (value := getattr(self.cfg, key)) and not callable(value):
                self._distrusted[key] = value
                setattr(self.cfg, key, getattr(self.config_class, key))
        self._origins = OriginLedger(self.run_config, self.stored_origin)
        if self.run_config is not None:
            fairseq_patches.patch_run_config(self.run_config)
        if self.run_config is not None or self.saved_task:
            fairseq_patches.patch_for(SpeechTask)
            fairseq_patches.silence_repeated_warnings()
            if self.cfg.deterministic:
                fairseq_patches.use_deterministic_kernels()

    @property
    def train_split(self) -> str:
        return "train" if self.run_config is None else self.run_config.dataset.train_subset

    @property
    def checkpoint_to_continue(self) -> str | None:
        """The file that `fairseq-train` will resume or fine-tune from, if any."""
        return fairseq_patches.checkpoint_to_continue(self.run_config)

    @property
    def checkpoint_to_generate_from(self) -> str | None:
        """The file that `fairseq-generate` will open, if that command has set the task up."""
        return fairseq_patches.checkpoint_to_generate_from(self.run_config)

    def training_parts(self) -> list[tuple[Any, str]]:
        """Return what `for_split` gives for each of the splits that training mixes."""
        return [self.for_split(name) for name in split_names(self.train_split)]

    def build_dataset(self, split: str, *, training: bool) -> SpeechDataset:
        """Return a new dataset, which hands its bad items to `self.problems`."""
        raise NotImplementedError

    def find_splits(self) -> list[str]:
        """Return the splits that the data folder holds, as far as the task can tell."""
        return ["train"]

    def open_split(self, split: str) -> SpeechDataset:
        if split not in self.datasets:
            self.load_dataset(split)
        return self.datasets[split]

    def require_folder_fits(self, cfg: Any) -> None:
        """Raise `DataError` if the labels, say, of the folder `cfg.data` mean something else."""

    def origins_of(self, split: str) -> list[Origin]:
        """Return what the files of a split in `cfg.data` say of what made them."""
        return []

    def stored_origin(self, state: Mapping[str, Any]) -> Facts:
        """Return what a checkpoint's `state_dict` says of the data that it was trained on."""
        return dict(state.get("origin", {}))

    def require_origins(self, *origins: Origin) -> None:
        """Raise unless the origins agree with the checkpoint and with all data opened before."""
        self._origins.add(origins, self.origin_fix)

    def for_split(self, name: str) -> tuple[Any, str]:
        """Return the task that reads this one split, and the split's name in its folder."""
        folder, split, pack_folder = locate_split(self.cfg.data, name)
        if not pack_folder:
            return self, split
        if not os.path.isdir(folder):
            fix = f"A split's path starts at the data folder, {self.cfg.data}."
            raise DataError(f"no such folder, for the split {name!r}", path=folder, fix=fix)
        packs = self.cfg.pack_dir and os.path.join(self.cfg.pack_dir, pack_folder)
        unset = dict.fromkeys(self.cfg.FOLDER_KEYS)
        cfg = dataclasses.replace(self.cfg, data=folder, pack_dir=packs, **unset)
        self.require_folder_fits(cfg)
        return self._with_config(cfg), split

    def open_dataset(self, split: str, *, training: bool) -> Any:
        """Return one split or a mixture of several, with the sources opened and verified."""
        names, cfg = split_names(split), self.cfg
        weights, alpha = (cfg.mix_weights, cfg.mix_alpha) if training else ([], None)
        require_weights_fit(weights, alpha, names)
        for key, value in self._distrusted.items():
            if training and not getattr(cfg, key):
                risk = "is a URL" if key == "pack_dir" else "can run code"
                raise ConfigError(
                    f"{key}={value} {risk}, and a checkpoint may have set it",
                    fix=f"If you trust it, assign it to task.cfg.{key}. If not, unset it.",
                )
        places = [self.for_split(name) for name in names]
        packed = [task.cfg.pack_dir and is_packed(task.cfg.pack_dir, own) for task, own in places]
        parts = []
        for name, (task, own), has_pack in zip(names, places, packed):
            if cfg.pack_dir and not has_pack and (any(packed) if training else task is not self):
                self.problems.warn(f"{cfg.pack_dir} has no split {name!r}: reading its files")
                task = task._with_config(dataclasses.replace(task.cfg, pack_dir=None))
            parts.append(task._open_part(own, training))
        if len(parts) == 1 and weights in ([], [1]):
            return parts[0]
        mixture = mix(parts, names, weights=weights, alpha=alpha)
        mixture.log_shares()
        return mixture

    def _with_config(self, cfg: Any) -> SpeechTask:
        other = object.__new__(type(self))
        other.__dict__ = {**vars(self), "cfg": cfg}
        return other

    def _open_part(self, split: str, training: bool) -> SpeechDataset:
        for folder in filter(None, (self.cfg.data, self.cfg.pack_dir)):
            require_finished(folder)
        with self.problems.rejecting():
            self.require_origins(*self.origins_of(split))
        earlier = len(self.problems.findings)
        dataset = self.build_dataset(split, training=training)
        dataset.source.verify(dataset.rows, dataset.utt_id)
        if dataset.problems is not self.problems:  # it made its own: keep one count for the run
            self.problems.findings += dataset.problems.findings
            self.problems.skipped.update(dataset.problems.skipped)
            dataset.problems = self.problems
        found = self.problems.findings[earlier:]
        dataset.left_out = list(
            dict.fromkeys(str(error) for kind, error in found if kind == "item")
        )
        return dataset

    @classmethod
    def add_args(cls, parser: Any) -> None:
        cls.config_class.add_flags(parser)
        fairseq_patches.set_flag_defaults(parser)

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
        training = is_for_training(split)
        if task_cfg is not None:  # only fairseq-validate and fairseq-generate pass it
            training = False
        elif self.run_config is not None:
            splits = self.run_config.dataset
            if split == splits.train_subset:
                training = True
                if split in self.datasets and self.datasets[split].training:
                    return  # the model needed it, or fairseq validates on it too
            elif split in splits.valid_subset.split(","):
                if splits.disable_validation:
                    return
                training = False
        dataset = self.open_dataset(split, training=training)
        if self.run_config is not None and torch.distributed.is_initialized():
            for part in dataset.parts:
                _require_same_on_all_ranks(part)
        self.datasets[split] = dataset

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if (own := unwrap(dataset)) is None and isinstance(dataset, FairseqDataset):
            pass_epoch_on(dataset, kwargs.get("epoch", 1))  # a mixture's sizes depend on it
        view = dataset if own is None else own.at_epoch(own.epoch)
        iterator = super().get_batch_iterator(view, *args, **kwargs)
        names = [name for name, loaded in self.datasets.items() if loaded is dataset]
        name = names[0] if names else (getattr(own, "split", None),)  # one that the caller made
        fairseq_patches.patch_iterator(iterator, self._splits.find(name, dataset, iterator))
        return iterator

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        fairseq_patches.share_running_statistics(model)

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: SpeechDataset,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        if not isinstance(dataset, SpeechDataset):
            return super().filter_indices_by_size(
                indices, dataset, max_positions, ignore_invalid_inputs
            )
        if ignore_invalid_inputs:
            return without_oversized(dataset, indices, max_positions)
        kept, oversized = dataset.filter_indices_by_size(indices, max_positions)
        if oversized:
            raise DataError(
                f"its length is {dataset.size(oversized[0])}, the model's limit {max_positions}",
                item=dataset.utt_id(oversized[0]),
                fix="Shorten it, or pass --skip-invalid-size-inputs-valid-test.",
            )
        return kept

    @classmethod
    def derived_model_keys(cls, model: Mapping[str, Any], task: Mapping[str, Any]) -> Any:
        """Return the keys of a saved model config that scripts expect to follow the task's."""
        return {}

    def require_fits_original(self, original: Mapping[str, Any]) -> None:
        """Raise `DataError` unless the data suits an imported checkpoint that is fine-tuned."""

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        original = None if from_checkpoint or self.run_config is None else take_original(self, cfg)
        model = super().build_model(cfg, from_checkpoint)
        if original:
            with citing_checkpoint(original["original"]):
                model.load_original(original["model"], original["original"])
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
        """Seed a step's random choices. fairseq seeds all ranks alike, and leaves NumPy out."""
        return keyed_global_state(self.cfg.seed, update_num, *sample["utt_id"])

    def train_step(
        self,
        sample: Batch,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Step:
        with self.step_state(sample, update_num):
            step = super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad)
        if ignore_grad and torch.distributed.is_initialized():  # a dummy's items do not count
            step = step[0], 0, {key: value * 0 for key, value in step[2].items()}
        return self.with_skipped(sample, step)

    def valid_step(self, sample: Batch, model: Any, criterion: Any) -> Step:
        if not sample:  # fairseq-validate passes a short shard's empty batch on
            return 0.0, 0, fairseq_patches.ValidationLog()
        dtype = next(model.parameters()).dtype
        batch = {**in_precision(dtype, criterion, sample), "stand_in": False}
        with self.step_state(sample):
            loss, size, log = self.score_batch(batch, model, criterion)
        if sample.get("stand_in"):  # it ran only so that all ranks log the same keys
            loss, size, log = loss * 0, 0, {key: value * 0 for key, value in log.items()}
        if self.problems.skips:
            log["scored_batches"] = int(not sample.get("stand_in"))
        return self.with_skipped(sample, (loss, size, fairseq_patches.ValidationLog(log)))

    def score_batch(self, sample: Batch, model: Any, criterion: Any) -> Step:
        """Return the validation loss, its sample size, and a log of sums."""
        return super().valid_step(sample, model, criterion)

    def inference_step(self, generator: Any, models: Any, sample: Batch, **kwargs: Any) -> Any:
        if not torch.distributed.is_initialized():  # or validation is counting them
            self.problems.count(sample.get("skipped", {}))
        if sample.get("stand_in"):
            sample["id"] = sample["id"][:0]  # fairseq-generate prints one result for each
            return []
        return super().inference_step(generator, models, sample, **kwargs)

    def with_skipped(self, sample: Batch, step: Step) -> Step:
        """Tell all ranks, through the step's log, whether this one has met new bad items."""
        if self.problems.skips:
            for key, problem in sample.get("skipped", {}).items():
                if key not in self.problems.skipped:
                    self._unshared_problems[key] = problem
            step[2]["unshared_problems"] = len(self._unshared_problems)
        return step

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        if logging_outputs and not any(log.get("scored_batches", 1) for log in logging_outputs):
            metrics.log_scalar("loss", 0, weight=0, round=3)  # criterions would divide by zero
        else:
            super().reduce_metrics(logging_outputs, criterion)
        if not self.problems.skips:
            return
        # Every rank sees the same sum, so all of them meet here, and all stop together.
        if any(log.get("unshared_problems", 0) for log in logging_outputs):
            by_rank, self._unshared_problems = [self._unshared_problems], {}
            if torch.distributed.is_initialized() and not self._ranks_log_alone:
                by_rank = fairseq_patches.gather(by_rank[0])
            for problems in by_rank:
                self.problems.count(problems)
        metrics.log_scalar("skipped", len(self.problems.skipped), weight=0, priority=450)

    @property
    def _ranks_log_alone(self) -> bool:
        return self.run_config is not None and self.run_config.optimization.use_bmuf

    def state_dict(self) -> dict[str, Any]:
        """Return plain data and tensors only, so that torch's safe loading opens the file."""
        origin = self._origins.facts()
        return {"format_version": CHECKPOINT_FORMAT, **({"origin": origin} if origin else {})}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        version = state_dict.get("format_version", CHECKPOINT_FORMAT)
        if version > CHECKPOINT_FORMAT:
            raise DataError(
                f"the checkpoint has format {version}; we read up to {CHECKPOINT_FORMAT}",
                fix="Upgrade fairseq_speech_ext.",
            )
        self._origins.restore(state_dict)


def _require_same_on_all_ranks(dataset: SpeechDataset) -> None:
    """Raise if the ranks found different items: they would wait for each other for ever."""
    columns = dataset.sizes, dataset.rows, *dataset.source.index.values()
    by_rank = fairseq_patches.gather(
        (list(map(array_digest, columns)), len(dataset), dataset.left_out)
    )
    for rank, (digests, count, left_out) in enumerate(by_rank):
        if digests != by_rank[0][0]:
            example = min({*left_out} ^ {*by_rank[0][2]}, default=None)
            raise DataError(
                f"ranks 0 and {rank} found different items in {dataset.split!r} "
                f"({by_rank[0][1]} and {count})" + (f", because of {example}" if example else ""),
                fix="Give all ranks the same files, and start again.",
            )


fairseq_patches.hide_logged_credentials()
