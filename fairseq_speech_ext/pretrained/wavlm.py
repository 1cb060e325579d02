"""Microsoft's own WavLM files, such as `WavLM-Large.pt`, as models of transformers."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Any

import torch

from ..formats.arrays.tensors import read_torch_file
from ..problems import DataError, PathLike, import_extra
from ..training.checkpoint import citing_checkpoint, load_weights
from .conv_layers import parse_conv_layers
from .published import renamed, require_settings

VARIANCE_FLOOR = 1e-5
"""Of the layer norm that Microsoft's code applies to a recording."""

_SETTINGS = {
    "hidden_size": "encoder_embed_dim",
    "intermediate_size": "encoder_ffn_embed_dim",
    "num_attention_heads": "encoder_attention_heads",
    "num_hidden_layers": "encoder_layers",
    "do_stable_layer_norm": "layer_norm_first",
    "conv_bias": "conv_bias",
    "num_conv_pos_embeddings": "conv_pos",
    "num_conv_pos_embedding_groups": "conv_pos_groups",
    "num_buckets": "num_buckets",
    "max_bucket_distance": "max_distance",
}
_FIXED = {"activation_fn": "gelu", "relative_position_embedding": True, "gru_rel_pos": True}
_CONV_NORMS = {"layer_norm": "layer", "default": "group"}
_NAMES = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2\.(1\.)?": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"\.pos_conv\.0\.": ".pos_conv_embed.conv.",
    r"\.self_attn\.": ".attention.",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
    r"\.grep_linear\.": ".gru_rel_pos_linear.",
    r"\.grep_a$": ".gru_rel_pos_const",
    r"\.relative_attention_bias\.": ".rel_attn_embed.",
}


class WavLMFile:
    """A WavLM checkpoint in Microsoft's own layout, such as `WavLM-Large.pt`.

    `config` is a `WavLMConfig`. `normalize` says whether the model wants normalised audio.
    """

    def __init__(self, path: PathLike) -> None:
        self._transformers = import_extra("transformers", "encoder")
        if not os.path.isfile(path):
            raise DataError("no such speech encoder", path=path, fix="Name it with --encoder.")
        state = read_torch_file(path, mapped=True)
        cfg = state.get("cfg") if isinstance(state, dict) else None
        if not (isinstance(cfg, dict) and "encoder_layers" in cfg and "model" in state):
            fix = "Name a file such as WavLM-Large.pt, or a Hugging Face model's folder."
            raise DataError("is not one of Microsoft's WavLM files", path=path, fix=fix)
        self._path, self._weights = path, state["model"]
        with citing_checkpoint(path):
            self.config = self._transformers.WavLMConfig(**_settings(cfg))
        self.normalize = bool(cfg.get("normalize"))

    def model(self, layers: int) -> Any:
        """Build the model with only its first layers. The others are never read."""
        config = copy.deepcopy(self.config)
        config.num_hidden_layers = layers
        with citing_checkpoint(self._path):
            with torch.device("meta"):
                model = self._transformers.WavLMModel(config)
            used = {name: each for name, each in self._weights.items() if _is_run(name, layers)}
            load_weights(model.to_empty(device="cpu"), renamed(used, _NAMES))
        return model


def _is_run(name: str, layers: int) -> bool:
    if name.startswith("encoder.layers."):
        return int(name.split(".")[2]) < layers
    return name != "mask_emb"


def _settings(cfg: Mapping[str, Any]) -> dict[str, Any]:
    needed = [*_SETTINGS.values(), *_FIXED, "extractor_mode", "conv_feature_layers"]
    if missing := [key for key in needed if key not in cfg]:
        raise DataError(f"its cfg lacks {', '.join(missing)}", fix="Copy the file again.")
    require_settings(cfg, {**_FIXED, "extractor_mode": tuple(_CONV_NORMS)})
    widths, kernels, strides = zip(*parse_conv_layers(cfg["conv_feature_layers"]))
    return {
        **{ours: cfg[theirs] for ours, theirs in _SETTINGS.items()},
        "feat_extract_norm": _CONV_NORMS[cfg["extractor_mode"]],
        "conv_dim": list(widths),
        "conv_kernel": list(kernels),
        "conv_stride": list(strides),
        "mask_time_prob": 0.0,
    }
