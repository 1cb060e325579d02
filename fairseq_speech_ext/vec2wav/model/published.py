"""The original's `generator.ckpt` and `config.yml`, in our names and settings."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...formats.arrays.tensors import read_torch_file
from ...pretrained.published import read_config, renamed, require_settings
from ...pretrained.wavlm import VARIANCE_FLOOR
from ...problems import DataError, PathLike
from ...training.checkpoint import citing_checkpoint, load_weights
from ..config import CODEBOOK_FILE, Vec2WavTaskConfig
from ..data.codebook import read_codebook
from ..data.vq_wav2vec import VqWav2Vec
from . import published_names as names
from .config import Vec2WavModelConfig

GENERATOR_FILE = "generator.ckpt"
QUANTISER_FILE = "vq-wav2vec_kmeans.pt"
_CONFIG_FILE = "config.yml"
_EXTRACTOR_FILES = {"vq_wav2vec": QUANTISER_FILE, "encoder": "WavLM-Large.pt"}


def checkpoint_file(path: PathLike) -> Path:
    """A folder with the original's files stands for its generator."""
    inside = Path(path, GENERATOR_FILE)
    return inside if inside.is_file() else Path(path)


class PublishedFiles:
    """A checkpoint of the original, and what lies beside it."""

    def __init__(self, contents: Mapping[str, Any], path: PathLike) -> None:
        self.path, self._networks = Path(path), contents["model"]
        self._config_path = self.path.with_name(_CONFIG_FILE)
        self._config = read_config(self._config_path)
        with citing_checkpoint(self._config_path):
            self.task_config = self._task_config()
            self.sizes = self._generator_sizes()
            self.prompt_width = int(self._setting("frontend_params.prompt_channels"))
            self._token_width = int(self._setting("frontend_params.vqvec_channels"))
        weights = self._networks["generator"]
        with citing_checkpoint(self.path):
            self.value_count = sum(each.numel() for each in weights.values())
            if self.sizes["prompt_net_type"] != "Conv1d":  # the original has these in its code
                prenet = (f"frontend.prompt_prenet.conv_layers.{n}.0.bias" for n in range(3))
                if all(found := [len(weights.get(name, ())) for name in prenet]):
                    self.sizes["prenet_channels"] = found

    @classmethod
    def recognise(cls, contents: Any, path: PathLike) -> PublishedFiles | None:
        """Other vocoders' files have `model.generator` too, but no frontend in it."""
        networks = contents.get("model") if isinstance(contents, dict) else None
        weights = networks.get("generator") if isinstance(networks, dict) else None
        if isinstance(weights, dict) and any(str(key).startswith("frontend.") for key in weights):
            return cls(contents, path)
        return None

    @classmethod
    def find(cls, path: PathLike) -> PublishedFiles | None:
        """From the file or its folder. None for anything that the original did not write."""
        path = checkpoint_file(path)
        return cls.recognise(read_torch_file(path, mapped=True), path) if path.is_file() else None

    def extractors(self) -> dict[str, Any]:
        """The original's settings of `Extractors`, with the files that lie beside this one."""
        paths = {key: self.path.with_name(name) for key, name in _EXTRACTOR_FILES.items()}
        found = {key: str(path) for key, path in paths.items() if path.is_file()}
        return {**found, "variance_floor": VARIANCE_FLOOR}

    def codebook(self, quantiser: PathLike | None = None) -> np.ndarray | None:
        """From `codebook.npy`, or else from this vq-wav2vec file or the one beside the weights."""
        source: PathLike = self.path.with_name(CODEBOOK_FILE)
        if os.path.lexists(source):
            codebook = read_codebook(Vec2WavTaskConfig(vq_codebook=str(source)))
        elif source := quantiser or self.extractors().get("vq_wav2vec", ""):
            codebook = VqWav2Vec(source).codebook
        else:
            return None
        self.require_codebook_fits(codebook, source)
        return codebook

    def no_codebook(self) -> DataError:
        return DataError(
            "holds no codebook, and none lies beside it",
            path=self.path,
            fix=f"Put {QUANTISER_FILE} or {CODEBOOK_FILE} in its folder. `convert` and `prepare` "
            "also take --vq-wav2vec.",
        )

    def require_codebook_fits(self, codebook: np.ndarray, source: PathLike) -> None:
        groups, _, width = codebook.shape
        if groups * width != self._token_width:
            raise DataError(
                f"has {groups} groups of width {width}, but vqvec_channels in {self._config_path} "
                f"is {self._token_width}",
                path=source,
                fix="Use the vq-wav2vec file that the model was trained with.",
            )

    def load_generator(self, generator: nn.Module) -> None:
        own = generator.state_dict()
        rules = names.generator_rules(len(self.sizes["resblock_kernel_sizes"]))
        weights = renamed(self._networks["generator"], rules)
        weights = {name: each for name, each in weights.items() if not name.endswith(".filter")}
        for name, ours in own.items():
            if name.endswith("shortcut.weight") and len(ours) == ours.shape[1]:
                weights.setdefault(name, torch.eye(len(ours)))  # the original adds the input itself
            elif name in weights and weights[name].shape == (*ours.shape, 1):
                weights[name] = weights[name][..., 0]  # a 1x1 convolution there, a Linear here
        self._load(generator, {**weights, "codebook": own["codebook"]})

    def discriminator_sizes(self) -> dict[str, Any]:
        """Our model's keys for the discriminators. Empty if the file holds none."""
        if not (weights := self._discriminator_weights()):
            return {}
        with citing_checkpoint(self._config_path):
            require_settings(self._config, names.FIXED_IN_DISCRIMINATORS)
            periods = self._setting("discriminator_params.periods")
            scales = self._setting("discriminator_params.scales")

        def channels(first: str) -> list[int]:
            found = (re.fullmatch(rf"{first}\.layers\.(\d+)\.bias", name) for name in weights)
            layers = sorted((int(match[1]), len(weights[match[0]])) for match in found if match)
            return [count for _, count in layers[:-1]]

        return {
            "scale_discriminators": scales,
            "scale_channels": channels("scales.0"),
            "plain_scale_weights": True,
            "periods": periods,
            "period_channels": channels("periods.0"),
        }

    def load_discriminator(self, discriminator: nn.Module) -> None:
        self._load(discriminator, self._discriminator_weights())

    def _discriminator_weights(self) -> dict[str, Tensor]:
        with citing_checkpoint(self.path):
            weights = self._networks.get("discriminator") or {}
            hidden = {key.split(".")[4] for key in weights if re.match(r"mpd\..*\.convs\.", key)}
            return renamed(weights, names.discriminator_rules(len(hidden)))

    def _load(self, network: nn.Module, weights: Mapping[str, Tensor]) -> None:
        try:
            load_weights(network, weights)
        except DataError as error:
            raise DataError(
                textwrap.shorten(error.cause, 400),
                path=self.path,
                fix=f"Use the {_CONFIG_FILE} that came with these weights.",
            ) from error

    def _setting(self, key: str) -> Any:
        if key not in self._config:
            raise DataError(f"lacks {key}", fix=f"Use the {_CONFIG_FILE} of a vec2wav 2.0 model.")
        return self._config[key]

    def _task_config(self) -> dict[str, Any]:
        config = {key: self._setting(key) for key in ("sampling_rate", "hop_size", "num_mels")}
        optional = {"win_length": max(Vec2WavTaskConfig.win_length, config["hop_size"])}
        optional["prompt_fold_by_2"] = True
        config.update({key: self._config.get(key, usual) for key, usual in optional.items()})
        checked = Vec2WavTaskConfig.resolve({"data": os.curdir, **config})
        return {key: getattr(checked, key) for key in config}

    def _generator_sizes(self) -> dict[str, Any]:
        require_settings(self._config, names.FIXED_IN_GENERATOR)
        sizes = {ours: self._setting(theirs) for ours, theirs in names.SIZES.items()}
        sizes["prompt_net_type"] = self._config.get("prompt_net_type", "ConvPromptPrenet")
        sizes["resblock_dilations"] = dilations = sizes["resblock_dilations"][0]
        checked = Vec2WavModelConfig.resolve(sizes)
        implied = {
            "upsample_kernel_sizes": [2 * stride for stride in checked.upsample_scales],
            "resblock_dilations": [dilations] * len(checked.resblock_kernel_sizes),
        }
        require_settings(self._config, {f"generator_params.{k}": v for k, v in implied.items()})
        return {key: getattr(checked, key) for key in sizes}
