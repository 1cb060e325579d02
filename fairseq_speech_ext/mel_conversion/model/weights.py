"""Weights from the user's files: the frozen networks, and our checkpoints or the original's."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...api import Importer
from ...formats.arrays.tensors import read_torch_file
from ...problems import ConfigError, DataError, PathLike
from .frozen import PITCH_CHANNELS, F0Network

logger = logging.getLogger(__name__)

AVERAGED = ("generator", "mapping_network", "style_encoder")
_SPEAKER_LOGITS = ("dis.main.9.", "cls.main.9.")
_DRIFTED = (
    "using the F0 network inside %s. Its batch-norm statistics drifted in training, so results "
    "differ from the original's, which always loads bst.t7: name that file with --F0-path"
)
_ORIGINAL_NETWORKS = (
    *(f"{prefix}{name}." for prefix in ("", "model_ema.") for name in AVERAGED),
    *("discriminator.", "f0_model.", "asr_model."),
)


class StarGANv2VCImporter(Importer):
    """The original's checkpoint holds no settings, so the shapes must tell them."""

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        networks = contents.get("model")
        has_converter = isinstance(networks, dict) and "mapping_network" in networks
        return "cfg" not in contents and ("model_ema" in contents or has_converter)

    def read(
        self, path: Path, contents: Mapping[str, Any], *, training: bool, **files: Any
    ) -> dict[str, Any]:
        weights = _flatten({group: contents.get(group) for group in ("model", "model_ema")})
        for key in weights:
            if not key.startswith(_ORIGINAL_NETWORKS):
                raise DataError(f"holds the weight {key}, which no StarGANv2-VC has")
        sized = _below(weights, "model_ema.") or weights
        try:
            width, latent_dim = sized["mapping_network.shared.0.weight"].shape
            model: dict[str, Any] = {
                "_name": "stargan_v2_vc",
                "dim_in": len(sized["generator.stem.weight"]),
                "max_conv_dim": width,
                "style_dim": len(sized["mapping_network.unshared.0.6.weight"]),
                "F0_channel": PITCH_CHANNELS if _takes_pitch(weights) else 0,
            }
        except KeyError as error:
            raise DataError(f"lacks the averaged weight {error}") from error
        if not training:  # where the run names the frozen networks' own files
            for key, prefix in ("F0_path", "f0_model."), ("ASR_path", "asr_model."):
                model[key] = str(path) if _below(weights, prefix) else None
            if f0_path := files.get("F0_path"):
                model["F0_path"], network = str(f0_path), F0Network()
                _load_frozen_file(network, f0_path)
                weights |= network.state_dict(prefix="f0_model.")
            elif model["F0_path"]:
                logger.warning(_DRIFTED, path)
        task = {"_name": "mel_conversion", "num_domains": count_speakers(weights)}
        task["latent_dim"] = latent_dim
        return self.checkpoint(path, task=task, model=model, weights=weights)


def count_speakers(weights: Mapping[str, Tensor]) -> int:
    heads = (re.search(r"style_encoder\.unshared\.(\d+)", key) for key in weights)
    return len({head[1] for head in heads if head})


def load_converter(model: Any, weights: Mapping[str, Tensor], path: PathLike) -> None:
    """Load the networks that a checkpoint holds, ours or the original's.

    A file with only the averaged weights, or without them, gives both sets the same ones.
    """
    if model.f0_model is None and _takes_pitch(weights):
        fix = "Set F0_path (--F0-path) to bst.t7."
        raise ConfigError("its generator needs the F0 network", path=path, fix=fix)
    grow = model.cfg.add_speakers
    for name in AVERAGED:
        trained, averaged = _below(weights, f"{name}."), _below(weights, f"model_ema.{name}.")
        _load(getattr(model, name), trained or averaged, name, path, grow=grow)
        _load(model.model_ema[name], averaged or trained, name, path, grow=grow)
    if discriminator := _below(weights, "discriminator."):
        _load(model.discriminator, discriminator, "discriminator", path, grow=grow)
    elif model.training:
        logger.warning("%s holds no discriminator, so it starts afresh", path)
    for network in filter(None, (model.f0_model, model.asr_model)):
        if copy := _below(weights, f"{network.attribute}."):
            _load_frozen(network, copy, path)


def load_frozen_networks(model: Any) -> None:
    """Read the files in `F0_path` and `ASR_path`, and say which of the two is missing."""
    for network, path in (model.f0_model, model.cfg.F0_path), (model.asr_model, model.cfg.ASR_path):
        if path:
            _load_frozen_file(network, path)
    missing = ["the pitch terms and pitch input (no F0_path)"] * (model.f0_model is None)
    missing += ["the content terms (no ASR_path)"] * (model.asr_model is None)
    if missing:
        logger.warning("training without %s", " and without ".join(missing))


def _takes_pitch(weights: Mapping[str, Tensor]) -> bool:
    return any("generator.F0_conv." in key for key in weights)


def _load_frozen_file(network: Any, path: PathLike) -> None:
    """Load a frozen network from its own file, or from the copy in a converter's checkpoint."""
    state = read_torch_file(path, mapped=True)
    copy = _below(_flatten(state), f"{network.attribute}.")
    if copy and "cfg" not in state and isinstance(network, F0Network):
        logger.warning(_DRIFTED, path)
    if isinstance(state, dict):  # bst.t7 has the first key, and the authors' trainers the second
        state = state.get("net", state.get("model", state))
    _load_frozen(network, copy or _flatten(state), path)


def _load_frozen(network: Any, weights: Mapping[str, Tensor], path: PathLike) -> None:
    used = {key: each for key, each in weights.items() if not key.startswith(network.unused)}
    _load(network, used, type(network).__name__, path)


def _load(
    network: nn.Module, weights: Mapping[str, Tensor], name: str, path: PathLike, grow: bool = False
) -> None:
    """Load weights that all fit. With `grow`, the speakers that the file lacks keep their own."""
    own = network.state_dict()
    weights = dict(weights)
    for key, fresh in own.items():
        if key.endswith("num_batches_tracked") or (grow and key.startswith("unshared.")):
            weights.setdefault(key, fresh)
        elif grow and key.startswith(_SPEAKER_LOGITS) and key in weights:
            known = weights[key]
            if known.shape[1:] == fresh.shape[1:]:
                weights[key] = torch.cat([known, fresh[len(known) :]])
    faults = [f"{key} is missing" for key in own if key not in weights]
    faults += [f"{key} is unexpected" for key in weights if key not in own]
    faults += [
        f"{key} is {list(each.shape)}, expected {list(own[key].shape)}"
        for key, each in weights.items()
        if key in own and each.shape != own[key].shape
    ]
    if faults:
        raise DataError(
            f"{len(faults)} weights do not fit the {name}: {'; '.join(faults[:3])}",
            path=path,
            fix="Check the path. A converter must match in its sizes, F0_path and num_domains; "
            "set add_speakers to train more speakers than it has.",
        )
    network.load_state_dict(weights)


def _flatten(state: Any, prefix: str = "") -> dict[str, Tensor]:
    """Return all tensors by dotted name, without the `model.` that checkpoints put first."""
    if torch.is_tensor(state):
        return {prefix[:-1].removeprefix("model."): state}
    items = state.items() if isinstance(state, dict) else ()
    return {
        name: each
        for key, value in items
        for name, each in _flatten(value, f"{prefix}{key}.").items()
    }


def _below(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key[len(prefix) :]: each for key, each in weights.items() if key.startswith(prefix)}
