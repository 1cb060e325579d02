"""Tokens and codebook from a fairseq vq-wav2vec checkpoint."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

import numpy as np
import torch
from fairseq.logging import meters
from fairseq.models.wav2vec.wav2vec import Wav2VecConfig, Wav2VecModel

from ...api import known_keys, without_tf32
from ...formats.arrays.tensors import read_torch_file
from ...pretrained.conv_layers import parse_conv_layers
from ...problems import DataError, PathLike

TOKEN_HOP = 160
_USED = ("feature_extractor.", "vector_quantizer.")
_FIX = "Use a checkpoint of fairseq's wav2vec model with a k-means or Gumbel quantiser."
# Checkpoints of 2019 and 2020 keep their flags and their timers as objects.
_OLD_CLASSES: list[Any] = [
    Namespace,
    *(
        (cls, f"{module}.{cls.__name__}")
        for cls in (meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter)
        for module in ("fairseq.meters", "fairseq.logging.meters")
    ),
]


class VqWav2Vec:
    """The convolutional encoder and the quantiser. `codebook` is [groups, entries, width]."""

    def __init__(self, path: PathLike, device: str = "cpu") -> None:
        if not os.path.isfile(path):
            raise DataError("no such checkpoint", path=path, fix="Name it with --vq-wav2vec.")
        state = read_torch_file(path, allowed=_OLD_CLASSES)
        try:
            model = _build(state)
        except (LookupError, TypeError, ValueError, SyntaxError, AttributeError) as error:
            raise DataError(f"is not vq-wav2vec ({error})", path=path, fix=_FIX) from error
        except RuntimeError as error:
            raise DataError(f"the weights do not fit ({error})", path=path, fix=_FIX) from error
        self.span, hop = 1, 1  # a token covers `span` samples
        for conv, *_ in model.feature_extractor.conv_layers:
            self.span += (conv.kernel_size[0] - 1) * hop
            hop *= conv.stride[0]
        self.codebook = _codebook(model.vector_quantizer)
        self._model, self._device = model.to(device).eval(), device

    @torch.inference_mode()
    @without_tf32()
    def tokens(self, samples: np.ndarray) -> np.ndarray:
        """int64 [T,G] of 16 kHz samples."""
        features = self._model.feature_extractor(torch.tensor(samples, device=self._device)[None])
        return self._model.vector_quantizer.forward_idx(features)[1][0].cpu().numpy()


def _build(state: Any) -> Wav2VecModel:
    saved = state["cfg"]["model"] if state.get("cfg") else state["args"]
    given = known_keys(Wav2VecConfig, saved if isinstance(saved, dict) else vars(saved))
    config = Wav2VecConfig(**given)
    if config.vq_type not in ("kmeans", "gumbel") or config.activation not in ("relu", "gelu"):
        raise ValueError(f"its vq_type is {config.vq_type}, its activation {config.activation}")
    # fairseq passes these texts to eval.
    layers = parse_conv_layers(config.conv_feature_layers)
    config.conv_feature_layers = repr(layers)
    config.conv_aggregator_layers, config.aggregator = "[(1, 1, 1)]", "cnn"  # tokens need neither
    config.project_features, config.infonce = "none", False
    if (hop := np.prod([stride for _, _, stride in layers])) != TOKEN_HOP:
        raise ValueError(f"it gives a token every {hop} samples, expected {TOKEN_HOP}")
    with torch.random.fork_rng([]):
        model = Wav2VecModel(config)
    weights = model.state_dict()
    weights.update({name: state["model"][name] for name in weights if name.startswith(_USED)})
    torch.nn.Module.load_state_dict(model, weights)
    return model


def _codebook(quantiser: Any) -> np.ndarray:
    if hasattr(quantiser, "embedding"):
        tables = quantiser.embedding.transpose(0, 1)
    else:
        tables = quantiser.vars[0].unflatten(0, (-1, quantiser.num_vars))
    return tables.detach().expand(quantiser.groups, -1, -1).contiguous().numpy()
