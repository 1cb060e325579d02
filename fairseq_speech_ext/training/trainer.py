"""What fairseq's trainer does differently for our tasks."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from typing import Any

import torch
from fairseq import utils
from fairseq.trainer import Trainer

from ..data.devices import to_device
from ..data.wrappers import unwrap
from ..problems import ConfigError, DataError
from .adam import fuse_adam
from .importers import read_contents
from .precision import in_precision

logger = logging.getLogger(__name__)

_NO_MEMORY = "out of memory|can't allocate memory"  # torch's words for a GPU and for the CPU
_BATCHING_KEYS = (
    ("distributed_training", "distributed_world_size"),
    ("dataset", "max_tokens"),
    ("dataset", "batch_size"),
    ("optimization", "update_freq"),
)


class SpeechTrainer(Trainer):
    _validation_digests: list[str] | None = None

    def load_checkpoint(
        self,
        filename: str,
        reset_optimizer: bool = False,
        reset_lr_scheduler: bool = False,
        optimizer_overrides: Any = None,
        reset_meters: bool = False,
    ) -> Any:
        # fairseq's own restoring of the average fails on a checkpoint that holds none.
        averages, self.cfg.ema.store_ema = self.cfg.ema.store_ema, False
        try:
            extra_state = super().load_checkpoint(
                filename, reset_optimizer, reset_lr_scheduler, optimizer_overrides, reset_meters
            )
        except Exception:
            if os.path.isfile(filename):
                read_contents(filename)  # which says what is wrong with an unreadable file
            raise
        finally:
            self.cfg.ema.store_ema = averages
        if averages and extra_state and "ema" in extra_state:
            self.ema.restore(extra_state["ema"])
            if self.cfg.ema.ema_fp32:
                self.ema.build_fp32_params(extra_state.get("ema_fp32_params"))
        self._validation_digests = [
            _digest(dataset)
            for name in self.cfg.dataset.valid_subset.split(",")
            if (dataset := unwrap(self.task.datasets.get(name))) is not None
        ]
        if extra_state and not (reset_optimizer or reset_meters):
            self._require_same_validation(extra_state, filename)
        saving = self.cfg.checkpoint
        if extra_state and not saving.reset_dataloader and filename != saving.finetune_from_model:
            self._prepare_position(extra_state["train_iterator"], filename)
        # fairseq checks `max_update` after an update, so each restart of a finished run adds one.
        limits, done = self.cfg.optimization, self.get_num_updates()
        if 0 < limits.max_update <= done:
            logger.info(
                "nothing is left to train: %d updates are done; raise max_update for more", done
            )
            limits.max_epoch = -1
        return extra_state

    def _prepare_position(self, position: dict[str, Any], filename: str) -> None:
        """Give the iterator `update_freq`, and refuse a count of batches that no longer holds."""
        by_epoch = self.cfg.optimization.update_freq
        position["update_freq"] = by_epoch[min(position["epoch"], len(by_epoch)) - 1]
        if "seen" in position or not position.get("iterations_in_epoch"):
            return
        saved = read_contents(filename)["cfg"]
        for group, key in _BATCHING_KEYS:
            if (earlier := saved[group][key]) != self.cfg[group][key]:
                raise ConfigError(
                    f"was saved in mid-epoch with {key}={earlier}, and does not say which items "
                    "that epoch has seen",
                    path=filename,
                    fix="Resume with that value until the next checkpoint, or pass "
                    "--reset-dataloader to count from epoch 1 again.",
                )

    def _build_optimizer(self) -> None:
        super()._build_optimizer()
        if not getattr(self.cfg.optimizer, "use_old_adam", False):
            fuse_adam(self._optimizer)

    def _build_ema(self) -> None:
        """Let the average copy integers, such as a batch norm's count, on which fairseq's fails."""
        super()._build_ema()
        if self._ema is not None:
            state = self._ema.get_model().state_dict()
            self._ema.skip_keys = {name for name in state if not state[name].is_floating_point()}

    def _require_same_validation(self, extra_state: dict[str, Any], filename: str) -> None:
        earlier = extra_state.get("validation_digests") or []
        self._validation_digests = self._validation_digests or earlier
        if all(then == now for then, now in zip(earlier, self._validation_digests)):
            return
        if not self.task.cfg.allow_new_validation:
            raise DataError(
                f"was validated on other items than {self.cfg.dataset.valid_subset!r} has now. "
                "Its scores cannot be compared, and it may have trained on the new ones",
                path=filename,
                fix="Put the earlier split back, train into a new folder, or set "
                "allow_new_validation (--allow-new-validation).",
            )
        extra_state.pop("best", None)

    def save_checkpoint(self, filename: str, extra_state: dict[str, Any]) -> Any:
        digests = {"validation_digests": self._validation_digests}
        return super().save_checkpoint(filename, {**extra_state, **digests})

    def train_step(self, samples: Any, raise_oom: bool = False) -> Any:
        """Stop all ranks if one runs out of memory: by skipping it would fall out of step."""
        distributed = self.cfg.distributed_training
        if distributed.distributed_world_size == 1:
            return super().train_step(samples, raise_oom)
        # If a rank's last batch is empty, fairseq leaves all its items out of the divisor.
        samples = sorted(samples, key=bool)
        try:
            return super().train_step(samples, raise_oom=True)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
                raise
            raise MemoryError(
                f"rank {distributed.distributed_rank} ran out of memory in update "
                f"{self.get_num_updates() + 1}, so all ranks stop. Lower --max-tokens or "
                "--batch-size, and raise --update-freq to keep the size of an update."
            ) from error

    def _prepare_sample(self, sample: Any, is_dummy: bool = False) -> Any:
        # fairseq's own move has the CPU write every broadcast mask out, and sends all of that.
        if self.cuda and not self.pipeline_model_parallel:
            if sample and self.cfg.common.on_cpu_convert_precision:
                sample = self._fp_convert_sample(sample)
            sample = utils.apply_to_sample(lambda tensor: to_device(tensor, "cuda"), sample)
        return super()._prepare_sample(sample, is_dummy)

    def _fp_convert_sample(self, sample: Any) -> Any:
        common, criterion = self.cfg.common, self.get_criterion()
        if not (getattr(criterion, "float32_keys", ()) and (common.fp16 or common.bf16)):
            return super()._fp_convert_sample(sample)
        return in_precision(torch.float16 if common.fp16 else torch.bfloat16, criterion, sample)


def _digest(dataset: Any) -> str:
    """Identify a split by its items' ids and lengths, in whatever order they are listed."""
    items = sorted((dataset.utt_id(index), int(size)) for index, size in enumerate(dataset.sizes))
    return hashlib.sha256(repr(items).encode()).hexdigest()
