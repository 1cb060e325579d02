"""The original's `generator.ckpt` and `config.yml`, in our names and settings."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...api import Importer, citing_checkpoint
from ...formats.arrays.tensors import read_torch_file
from ...pretrained.published import read_config, renamed, require_settings
from ...pretrained.wavlm import VARIANCE_FLOOR
from ...problems import DataError, PathLike
from ..config import CODEBOOK_FILE, Vec2WavTaskConfig
from ..data.codebook import read_codebook
from ..data.vq_wav2vec import VqWav2Vec
from . import published_names as names
from .config import Vec2WavModelConfig

GENERATOR_FILE = "generator.ckpt"
QUANTISER_FILE = "vq-wav2vec_kmeans.pt"
CONFIG_FILE = "config.yml"
_EXTRACTOR_FILES = {"vq_wav2vec": QUANTISER_FILE, "encoder": "WavLM-Large.pt"}


def checkpoint_file(path: PathLike) -> Path:
    """Return the generator's file if `path` is a folder of the original's, or else `path`."""
    inside = Path(path, GENERATOR_FILE)
    return inside if inside.is_file() else Path(path)


class Vec2WavImporter(Importer):
    """Reads the generator with the files beside it, and for fine-tuning any discriminators.

    The weights hold no codebook. It comes from `codebook.npy` beside them, or else from the file
    named as `vq_wav2vec`, the quantiser beside them, or the file named as `codebook_path`. Only
    fine-tuning can do without. `extractors` in the task's state holds the settings of `Extractors`.
    """

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        networks = contents.get("model")
        weights = networks.get("generator") if isinstance(networks, dict) else None
        if isinstance(weights, dict):  # other vocoders' files have it too, but no frontend in it
            return any(str(key).startswith("frontend.") for key in weights)
        return checkpoint_file(path) != path

    def read(
        self, path: Path, contents: Mapping[str, Any], *, training: bool, **files: Any
    ) -> dict[str, Any]:
        path = checkpoint_file(path)
        networks = (contents or read_torch_file(path, mapped=True))["model"]
        config = _Settings(read_config(config_path := path.with_name(CONFIG_FILE)))
        discriminator = _renamed_discriminator(networks) if training else {}
        with citing_checkpoint(config_path):
            task = _task_config(config)
            model = _generator_sizes(config, networks["generator"])
            model |= _discriminator_sizes(config, discriminator) if discriminator else {}
            state: dict[str, Any] = {
                "prompt_width": int(config["frontend_params.prompt_channels"]),
                "token_width": int(config["frontend_params.vqvec_channels"]),
            }
        beside = {key: path.with_name(name) for key, name in _EXTRACTOR_FILES.items()}
        extractors = {key: str(file) for key, file in beside.items() if file.is_file()}
        quantiser = files.get("vq_wav2vec") or extractors.get("vq_wav2vec")
        codebook = _find_codebook(path, state, quantiser, files.get("codebook_path"))
        if codebook is None and not training:
            raise DataError(
                "holds no codebook, and none lies beside it",
                path=path,
                fix=f"Put {QUANTISER_FILE} or {CODEBOOK_FILE} in its folder. `convert` and "
                "`prepare` also take --vq-wav2vec.",
            )
        state.update(codebook=codebook, feature_settings={})
        state["extractors"] = {**extractors, "variance_floor": VARIANCE_FLOOR}
        rules = names.generator_rules(len(model["resblock_kernel_sizes"]))
        generator = renamed(networks["generator"], rules).items()
        weights = {f"generator.{key}": x for key, x in generator if not key.endswith(".filter")}
        weights |= {f"discriminator.{key}": each for key, each in discriminator.items()}
        model.update(_name="vec2wav", generator_only=not training)
        return self.checkpoint(path, task=task, model=model, weights=weights, task_state=state)


class _Settings(dict):
    def __missing__(self, key: str) -> Any:
        raise DataError(f"lacks {key}", fix=f"Use the {CONFIG_FILE} of a vec2wav 2.0 model.")


def require_codebook_fits(codebook: np.ndarray, state: Mapping[str, Any], source: PathLike) -> None:
    """Raise unless the codebook's vectors are as wide as an imported model's task state says."""
    groups, _, width = codebook.shape
    if groups * width != state["token_width"]:
        raise DataError(
            f"has {groups} groups of width {width}, but vqvec_channels in the model's "
            f"{CONFIG_FILE} is {state['token_width']}",
            path=source,
            fix="Use the vq-wav2vec file that the model was trained with.",
        )


def _find_codebook(
    weights: Path, state: Mapping[str, Any], quantiser: PathLike | None, other: PathLike | None
) -> Tensor | None:
    beside = weights.with_name(CODEBOOK_FILE)
    if not (source := beside if os.path.lexists(beside) else quantiser or other):
        return None
    if source is quantiser:
        codebook = VqWav2Vec(source).codebook
    else:
        codebook = read_codebook(Vec2WavTaskConfig(vq_codebook=str(source)))
    require_codebook_fits(codebook, state, source)
    return torch.from_numpy(codebook)


def _task_config(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = {key: config[key] for key in ("sampling_rate", "hop_size", "num_mels")}
    usual_window = max(Vec2WavTaskConfig.win_length, keys["hop_size"])
    keys["win_length"] = config.get("win_length", usual_window)
    keys["prompt_fold_by_2"] = config.get("prompt_fold_by_2", True)
    checked = Vec2WavTaskConfig.resolve({"data": os.curdir, **keys})
    return {"_name": "vec2wav", **{key: getattr(checked, key) for key in keys}}


def _generator_sizes(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> dict[str, Any]:
    require_settings(config, names.FIXED_IN_GENERATOR)
    sizes = {ours: config[theirs] for ours, theirs in names.SIZES.items()}
    sizes["prompt_net_type"] = config.get("prompt_net_type", "ConvPromptPrenet")
    sizes["resblock_dilations"] = dilations = sizes["resblock_dilations"][0]
    # The original has these in its code, and not in its config.
    prenet = (f"frontend.prompt_prenet.conv_layers.{n}.0.bias" for n in range(3))
    if all(channels := [len(weights.get(name, ())) for name in prenet]):
        sizes["prenet_channels"] = channels
    checked = Vec2WavModelConfig.resolve(sizes)
    implied = {
        "upsample_kernel_sizes": [2 * stride for stride in checked.upsample_scales],
        "resblock_dilations": [dilations] * len(checked.resblock_kernel_sizes),
    }
    require_settings(config, {f"generator_params.{k}": v for k, v in implied.items()})
    return {key: getattr(checked, key) for key in sizes}


def _renamed_discriminator(networks: Mapping[str, Any]) -> dict[str, Tensor]:
    weights = networks.get("discriminator") or {}
    hidden = {key.split(".")[4] for key in weights if re.match(r"mpd\..*\.convs\.", key)}
    return renamed(weights, names.discriminator_rules(len(hidden)))


def _discriminator_sizes(
    config: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> dict[str, Any]:
    def channels(first: str) -> list[int]:
        found = (re.fullmatch(rf"{first}\.layers\.(\d+)\.bias", name) for name in weights)
        layers = sorted((int(match[1]), len(weights[match[0]])) for match in found if match)
        return [count for _, count in layers[:-1]]

    require_settings(config, names.FIXED_IN_DISCRIMINATORS)
    return {
        "scale_discriminators": config["discriminator_params.scales"],
        "scale_channels": channels("scales.0"),
        "plain_scale_weights": True,
        "periods": list(config["discriminator_params.periods"]),
        "period_channels": channels("periods.0"),
    }
