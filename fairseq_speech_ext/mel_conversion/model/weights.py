"""Weights from the user's files: the frozen networks, and our checkpoints or the original's."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...formats.arrays.tensors import read_torch_file
from ...problems import ConfigError, DataError, PathLike
from ...training.checkpoint import citing_checkpoint
from ...training.fine_tuning import Start
from .frozen import PITCH_CHANNELS, F0Network

logger = logging.getLogger(__name__)

AVERAGED = ("generator", "mapping_network", "style_encoder")
_SPEAKER_LOGITS = ("dis.main.9.", "cls.main.9.")
_ORIGINAL_NETWORKS = (
    *(f"{prefix}{name}." for prefix in ("", "model_ema.") for name in AVERAGED),
    *("discriminator.", "f0_model.", "asr_model."),
)


def start_from(path: str, cfg: Any) -> Start | None:
    """Fine-tuning from the original is `pretrained_model` with the file's own sizes."""
    if not (os.path.isfile(path) and is_original(state := read_torch_file(path, mapped=True))):
        return None
    if getattr(cfg, "pretrained_model", None):
        raise ConfigError("is named beside pretrained_model", path=path, fix="Keep one of them.")
    with citing_checkpoint(path):
        return Start({**_sizes(_flatten(state)), "pretrained_model": os.path.abspath(path)})


def load_starting_weights(model: Any) -> None:
    """Read the frozen networks and `pretrained_model`, and say what is missing."""
    cfg = model.cfg
    for network, path in ((model.f0_model, cfg.F0_path), (model.asr_model, cfg.ASR_path)):
        if path:
            _load_frozen(network, read_torch_file(path, mapped=True), path)
    missing = ["the pitch terms and pitch input (no F0_path)"] * (model.f0_model is None)
    missing += ["the content terms (no ASR_path)"] * (model.asr_model is None)
    if missing:
        logger.warning("training without %s", " and without ".join(missing))
    if start := cfg.pretrained_model:
        weights = _flatten(read_torch_file(start, mapped=True))
        if model.f0_model is None and _takes_pitch(weights):
            fix = "Set F0_path (--F0-path) to bst.t7."
            raise ConfigError("its generator needs the F0 network", path=start, fix=fix)
        _load_trained(model, weights, start)


def count_speakers(path: PathLike) -> int:
    """Of a checkpoint, ours or the original's."""
    weights = _flatten(read_torch_file(path, mapped=True))
    heads = (re.search(r"style_encoder\.unshared\.(\d+)", key) for key in weights)
    return len({head[1] for head in heads if head})


def is_original(state: Any) -> bool:
    return isinstance(state, dict) and "model_ema" in state and "cfg" not in state


def model_from_original(
    model_class: Any, state: Any, path: PathLike, f0_path: PathLike | None
) -> Any:
    """The model in a checkpoint of the original, which holds no settings: shapes tell them."""
    with citing_checkpoint(path):
        weights = _flatten({group: state.get(group) for group in ("model", "model_ema")})
        model = _model_to_fit(model_class, weights, path, f0_path)
    for key in weights:
        if not key.startswith(_ORIGINAL_NETWORKS):
            raise DataError(f"holds the weight {key}, which no StarGANv2-VC has", path=path)
    _load_trained(model, weights, path, quiet=True)
    if f0_path:
        _load_frozen(model.f0_model, read_torch_file(f0_path, mapped=True), f0_path)
    elif model.f0_model is not None:
        _load_frozen(model.f0_model, state, path)
    if model.asr_model is not None:
        _load_frozen(model.asr_model, state, path)
    return model.eval()


def _model_to_fit(
    model_class: Any, weights: Mapping[str, Tensor], path: PathLike, f0_path: PathLike | None
) -> Any:
    sizes, mapping = _sizes(weights), _below(weights, "model_ema.mapping_network.")
    pitch_path = f0_path or (path if _below(weights, "f0_model.") else None)
    if sizes["F0_channel"] and not pitch_path:
        raise ConfigError(
            "needs the F0 network",
            path=path,
            fix="Use the whole checkpoint, or give `fairseq-speech infer` --F0-path bst.t7.",
        )
    cfg = model_class.config_class(
        **sizes,
        F0_path=str(pitch_path) if pitch_path else None,
        ASR_path=str(path) if _below(weights, "asr_model.") else None,
    )
    speakers = sum(key.endswith(".6.bias") for key in mapping) - 1
    return model_class(cfg, speakers, mapping["shared.0.weight"].shape[1])


def _sizes(weights: Mapping[str, Tensor]) -> dict[str, int]:
    try:
        return {
            "dim_in": len(weights["model_ema.generator.stem.weight"]),
            "max_conv_dim": len(weights["model_ema.mapping_network.shared.0.weight"]),
            "style_dim": len(weights["model_ema.mapping_network.unshared.0.6.weight"]),
            "F0_channel": PITCH_CHANNELS if _takes_pitch(weights) else 0,
        }
    except KeyError as error:
        raise DataError(f"lacks the averaged weight {error}") from error


def _takes_pitch(weights: Mapping[str, Tensor]) -> bool:
    return any("generator.F0_conv." in key for key in weights)


def _load_trained(
    model: Any, weights: Mapping[str, Tensor], path: PathLike, *, quiet: bool = False
) -> None:
    """A file with only the averaged weights, or without them, gives both sets the same ones."""
    grow = model.cfg.add_speakers
    for name in AVERAGED:
        trained, averaged = _below(weights, f"{name}."), _below(weights, f"model_ema.{name}.")
        _load(getattr(model, name), trained or averaged, name, path, grow=grow)
        _load(model.model_ema[name], averaged or trained, name, path, grow=grow)
    if discriminator := _below(weights, "discriminator."):
        _load(model.discriminator, discriminator, "discriminator", path, grow=grow)
    elif not quiet:
        logger.warning("%s holds no discriminator, so it starts afresh", path)


def _load_frozen(network: Any, state: Any, path: PathLike) -> None:
    """From the network's own file, or from the copy in a converter's checkpoint."""
    copy = _below(_flatten(state), f"{network.attribute}.")
    if copy and is_original(state) and isinstance(network, F0Network):
        logger.warning(
            "using the F0 network inside %s. Its batch-norm statistics drifted in training, so "
            "results differ from the original's, which always loads bst.t7: name that file with "
            "--F0-path",
            path,
        )
    if isinstance(state, dict):  # bst.t7 has the first key, and the authors' trainers the second
        state = state.get("net", state.get("model", state))
    found = copy or _flatten(state)
    weights = {key: each for key, each in found.items() if not key.startswith(network.unused)}
    _load(network, weights, type(network).__name__, path)


def _load(
    network: nn.Module, weights: Mapping[str, Tensor], name: str, path: PathLike, grow: bool = False
) -> None:
    """Every weight must fit. With `grow`, the speakers that the file lacks keep their own."""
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
    """Tensors by dotted name. Both kinds of checkpoint keep the networks under `model`."""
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
