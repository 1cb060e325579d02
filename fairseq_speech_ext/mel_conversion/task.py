"""The task `mel_conversion`."""

from __future__ import annotations

import dataclasses
import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.tasks import register_task
from torch import Tensor

from ..api import Batch, Clip, GanTask, Network, absolute_path, read_checkpoint
from ..formats.digests import file_digest
from ..problems import ConfigError, DataError
from .config import MEAN, STD, MelConversionConfig
from .data.dataset import MelConversionDataset
from .data.features import synthesise
from .data.lists import SPEAKER_NAMES, ClipList, list_path, read_speaker_names
from .model.stargan import StarGANv2VC, StarGANv2VCConfig
from .model.weights import count_speakers, load_frozen_networks
from .tools.checks import MelConversionInspector
from .tools.commands import COMMANDS
from .tools.pictures import MelConversionPictures

logger = logging.getLogger(__name__)

# The original declares a first beta of 0, but its scheduler moves it from 0.85 to 0.95 over the
# run: 150 epochs of 545 batches.
_PUBLISHED = Network(
    "generator",
    1e-4,
    adam_betas=(0.85, 0.99),
    adam_eps=1e-9,
    weight_decay=1e-4,
    beta1_rise=0.1,
    beta1_rise_updates=150 * 545,
)


@register_task("mel_conversion", dataclass=MelConversionConfig)
class MelConversionTask(GanTask):
    config_class = MelConversionConfig
    inspector = MelConversionInspector
    pictures = MelConversionPictures
    commands = COMMANDS
    networks = (
        _PUBLISHED,
        dataclasses.replace(_PUBLISHED, name="mapping_network", network_lr=2e-6),
        dataclasses.replace(_PUBLISHED, name="style_encoder"),
        dataclasses.replace(_PUBLISHED, name="discriminator"),
    )

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.epoch = 1
        self.speaker_names: list[str] = []
        self._list_digests: list[str] = []

    def build_dataset(self, split: str, *, training: bool) -> MelConversionDataset:
        numbers = _model_numbers(self.speaker_names, self.cfg.data)
        return MelConversionDataset(
            self.cfg, split, training=training, problems=self.problems, speaker_numbers=numbers
        )

    def require_folder_fits(self, cfg: Any) -> None:
        """Raise unless a speaker's number stands for one person in both folders."""
        ours, theirs = read_speaker_names(self.cfg.data), read_speaker_names(cfg.data)
        fix = (
            f"Give both folders one {SPEAKER_NAMES} that names all speakers, and number them by it."
        )
        if not (ours and theirs):
            problem = f"has no {SPEAKER_NAMES}, so its speakers cannot be told from the others"
            raise DataError(problem, path=cfg.data if ours else self.cfg.data, fix=fix)
        if theirs != ours[: len(theirs)]:
            number = next(n for n, name in enumerate(theirs) if ours[n : n + 1] != [name])
            other = repr(ours[number]) if number < len(ours) else "nobody"
            problem = f"speaker {number} is {theirs[number]!r} here, and {other} in {self.cfg.data}"
            raise DataError(problem, path=Path(cfg.data, SPEAKER_NAMES), fix=fix)

    def find_splits(self) -> list[str]:
        lists = Path(self.cfg.data).glob("[!.]*_list.txt")
        names = {path.name.removesuffix("_list.txt") for path in lists}
        return sorted(names if "valid" in names else {"valid" if n == "val" else n for n in names})

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if from_checkpoint:
            return super().build_model(cfg, from_checkpoint)
        pretrained = absolute_path(getattr(cfg, "pretrained_model", None))
        saving = self.run_config and self.run_config.checkpoint
        tuned = saving and saving.finetune_from_model
        start = self.checkpoint_to_continue or pretrained or tuned
        state = read_checkpoint(start, training=True) if start else {}
        known = count_speakers(state.get("model", {}))
        is_resumed = self.checkpoint_to_continue not in (None, tuned)
        adds = StarGANv2VCConfig.resolve(cfg, ignore_unknown=True).add_speakers
        self._number_speakers(state, known, adds=adds, is_resumed=is_resumed)
        model = super().build_model(cfg)
        if isinstance(model, StarGANv2VC):
            if (
                start == tuned
                and tuned
                and saving.finetune_from_model
                and known < model.num_domains
            ):
                pretrained, saving.finetune_from_model = tuned, None  # fairseq cannot add speakers
            if pretrained and not is_resumed:
                model.load_original(read_checkpoint(pretrained, training=True)["model"], pretrained)
            load_frozen_networks(model)
        return model

    def _number_speakers(
        self, start: Mapping[str, Any], known: int, *, adds: bool, is_resumed: bool
    ) -> None:
        """Set `speaker_names` and `num_domains`. The checkpoint `start` has `known` speakers."""
        names = self.speaker_names = read_speaker_names(self.cfg.data)
        earlier = (start.get("task_state") or {}).get("speaker_names", [])
        self._list_digests = [file_digest(p) for p in self._training_lists() if os.path.isfile(p)]
        if not self.cfg.num_domains:
            self.cfg.num_domains = max(known, 1 + int(self._training_speakers().max()))
        if is_resumed:
            self.speaker_names = names if names[: len(earlier)] == earlier else earlier
            self.cfg.num_domains = max(self.cfg.num_domains, known)
        elif known and adds and names and (earlier or self._training_speakers().min() < known):
            earlier = [*earlier[:known], *(f"#{number}" for number in range(len(earlier), known))]
            self.speaker_names = list(dict.fromkeys([*earlier, *names]))
            self.cfg.num_domains = max(self.cfg.num_domains, len(self.speaker_names))
            logger.info("added %d speakers to %d", len(self.speaker_names) - known, known)
        elif known and adds and not names and self._training_speakers().min() < known:
            self._require_trained_on_our_lists(start, known)
        logger.info("the model has %d speakers", self.cfg.num_domains)

    def _require_trained_on_our_lists(self, start: Mapping[str, Any], known: int) -> None:
        if digests := (start.get("task_state") or {}).get("list_digests"):
            is_same = digests == self._list_digests
        else:  # an earlier release saved only the folder's path
            is_same = absolute_path(start["cfg"]["task"].get("data")) == self.cfg.data
        if not is_same:
            raise DataError(
                f"has no {SPEAKER_NAMES}, so its numbers below {known} would train the "
                "checkpoint's own speakers",
                path=self.cfg.data,
                fix=f"To add your speakers, name them in {SPEAKER_NAMES}. To train the "
                "checkpoint's by number, set add_speakers=false.",
            )

    def _training_lists(self) -> list[Any]:
        return [list_path(task.cfg.data, split) for task, split in self.training_parts()]

    def _training_speakers(self) -> np.ndarray:
        return np.concatenate([ClipList(path).speakers for path in self._training_lists()])

    def require_fits_original(self, original: Mapping[str, Any]) -> None:
        if self.run_config.model.get("pretrained_model"):
            problem, path = "is named beside pretrained_model", original["original"]
            raise ConfigError(problem, path=path, fix="Keep one of them.")

    def begin_epoch(self, epoch: int, model: Any) -> None:
        self.epoch = epoch

    def after_update(self, model: Any, update_num: int) -> None:
        model.update_averages()

    def example_inputs(self, batch: Batch) -> Mapping[str, Clip]:
        source, reference = _unpadded_mels(batch)
        return {"source": self._clip(source), "reference": self._clip(reference)}

    def example_outputs(self, model: Any, batch: Batch) -> Mapping[str, Clip]:
        source, reference = _unpadded_mels(batch)
        speaker = int(batch["net_input"]["ref_label"])
        return {"generated": self._clip(model.convert(source, speaker, reference=reference))}

    def _clip(self, mel: Tensor) -> Clip:
        """Make a mel audible by Griffin-Lim, so that real ones sound no better than results."""
        values = mel.float().cpu().numpy()
        length = values.shape[1] * self.cfg.hop_length - 1  # the most samples with as many frames
        samples = synthesise(values, self.cfg.analysis(), length)
        return Clip(samples, self.cfg.sr, (values * STD + MEAN) * 10 / math.log(10))

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "epoch": self.epoch,
            "num_domains": self.cfg.num_domains,
            "speaker_names": self.speaker_names,
            "list_digests": self._list_digests,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.epoch = state_dict.get("epoch", self.epoch)
        self.cfg.num_domains = state_dict.get("num_domains", self.cfg.num_domains)
        self.speaker_names = state_dict.get("speaker_names", [])
        self._list_digests = state_dict.get("list_digests", [])


def _model_numbers(trained: list[str], data: str) -> list[int] | None:
    """Return the model's number for each of the folder's, or None if they are the same."""
    names = read_speaker_names(data)
    if all(then == now for then, now in zip(trained, names)):
        return None
    if unknown := [name for name in names if name not in trained]:
        raise DataError(
            f"names the speaker {unknown[0]!r}, whom the checkpoint does not know",
            path=Path(data, SPEAKER_NAMES),
            fix="To add speakers, start a new run with finetune_from_model.",
        )
    return list(map(trained.index, names))


def _unpadded_mels(batch: Batch) -> list[Tensor]:
    inputs = batch["net_input"]
    return [inputs[key][0, 0, :, : inputs[f"{key}_lengths"][0]] for key in ("mel", "ref_mel")]
