"""Phoneme Hallucinator's run folder, in our names and settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...api import Importer
from ...formats.arrays.tf_checkpoint import INDEX_SUFFIX, read_tf_checkpoint
from ...formats.settings import read_json_object
from ...pretrained.published import renamed, require_settings
from ...problems import DataError, citing
from ..config import SetExpanderConfig

_SCOPE = "acset_vae/"
_BEST_FIRST = [
    f"{folder}{name}.ckpt{INDEX_SUFFIX}"
    for name in ("params", "last")
    for folder in ("weights/", "")
]
_NAMES = {
    f"^{_SCOPE}": "",
    r"^set_xformer/set_xformer": "row_embedding",
    r"set_xformer": "encoder",
    r"inds_(\d+)": r"\1/points",
    r"self_attn_(\d+)_pre": r"\1/gather",
    r"self_attn_(\d+)_post": r"\1/scatter",
    r"^(prior|posterior)/d1": r"\1/hidden",
    r"^(prior|posterior)/d2": r"\1/out",
    r"d_out|output": "out",
    r"^transform(?:_1)?/(?:linear|lrelu|coupling)_": "flow/steps/",
    r"ms1": "from_even",
    r"ms2": "from_odd",
    **{f"/l{layer}/": f"/{2 * layer}/" for layer in range(3)},
    r"^cvae/(enc|dec)": r"row_\1oder",
    r"coder/d(\d+)": r"coder/layers/\1",
    r"coder/c(\d+)": r"coder/gates/\1",
    r"/(kernel|W)$": "/weight",
    r"/b$": "/bias",
    r"log_alpha$": "logit",
    r"/": ".",
}


class PhonemeHallucinatorImporter(Importer):
    """Reads a run folder, or its `weights/`."""

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        return find_index(path) is not None

    def read(self, path: Path, contents: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        index = find_index(path)
        assert index is not None
        task = {"_name": "masked_set", **read_task_config(index)}
        weights = read_weights(index)
        config, width = infer_config(weights)
        model = {**vars(config), "_name": "set_expander"}
        del model["row_init_std"]
        state = {"feature_width": width}
        return self.checkpoint(path, task=task, model=model, weights=weights, task_state=state)


def find_index(folder: Path) -> Path | None:
    """Return the index file of the folder's best checkpoint, or else of its last."""
    return next((folder / name for name in _BEST_FIRST if (folder / name).is_file()), None)


def read_weights(index: Path) -> dict[str, Tensor]:
    tensors = read_tf_checkpoint(index, _is_weight)
    if not tensors:
        raise DataError(f"is not Phoneme Hallucinator's: no tensor's name starts with {_SCOPE}")
    return renamed({name: _as_ours(name, values) for name, values in tensors.items()}, _NAMES)


def _is_weight(name: str) -> bool:
    return name.startswith(_SCOPE) and not name.endswith(("/Adam", "/Adam_1"))


def _as_ours(name: str, stored: np.ndarray) -> Tensor:
    if name.endswith("/kernel"):
        return torch.from_numpy(stored.T)
    return torch.from_numpy(stored[0] if "/inds_" in name else np.atleast_1d(stored))


def infer_config(weights: Mapping[str, Tensor]) -> tuple[SetExpanderConfig, int]:
    """Return the config and a frame's width, which only the shapes of the weights tell."""

    def outputs(layer: str) -> int:
        if f"{layer}.weight" not in weights:
            raise DataError(f"lacks the weights of {layer}, so it is another kind of model")
        return len(weights[f"{layer}.weight"])

    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, key)) for key in weights)

    settings = {
        "set_width": outputs("row_embedding.0.gather.out"),
        "set_layers": count(r"row_embedding\.\d+\.points"),
        "latent_dim": outputs("prior.out") // 2,
        "latent_hidden_dim": outputs("prior.hidden"),
        "flow_rounds": count(r"flow\.steps\.\d+\.logit"),
        "flow_hidden_dim": outputs("flow.steps.2.from_even.0"),
        "row_latent_dim": outputs("row_encoder.out") // 2,
        "row_hidden_dim": outputs("row_encoder.layers.0"),
        "row_layers": count(r"row_encoder\.layers\.\d+\.bias"),
        "min_std": 0.0,
    }
    return SetExpanderConfig.resolve(settings), outputs("row_decoder.out") // 2


def read_task_config(index: Path) -> dict[str, Any]:
    """Return the task's keys from the run's `params.json`, and refuse what we cannot build."""
    path = index.absolute().parent.parent / "params.json"
    if index.absolute().parent.name != "weights" or not path.is_file():
        return {}
    params = read_json_object(path)
    given = {**params, **params.get("trans_params", {}), **params.get("vae_params", {})}
    sets, rows = given.get("latent_encoder_hidden", []), given.get("enc_dense_hids", [])
    rounds = (len(given.get("transform", [])) + 1) // 4
    supported = {
        "use_peq_embed": 1,
        "latent_encoder_hidden": sets[:1] * len(sets),
        "set_xformer_hids": sets,
        "enc_dense_hids": rows[:1] * len(rows),
        "dec_dense_hids": rows,
        "coupling_hids": given.get("coupling_hids", [])[:1] * 2,
        "transform": (["L", "LR", "CP", "R"] * max(rounds, 1))[:-1],
    }
    with citing(path):
        require_settings(given, supported)
    return {"set_size": given["set_size"]} if "set_size" in given else {}
