"""Tokens and codebook from a fairseq vq-wav2vec checkpoint."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq.logging import meters
from fairseq.models.wav2vec.wav2vec import Wav2VecConfig, Wav2VecModel
from torch import Tensor, nn

from ...api import known_keys, without_tf32
from ...formats.arrays.spool import Signal
from ...formats.arrays.tensors import read_torch_file
from ...pretrained.chunks import frames_in_chunks, plan_chunks
from ...pretrained.conv_layers import parse_conv_layers
from ...problems import DataError, PathLike

TOKEN_HOP = 160
_WHOLE_SAMPLES, _CHUNK_SAMPLES = 30 * 16000, 10 * 16000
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
        self._norms: list[tuple[nn.GroupNorm, int, int]] = []  # with their frames' hop and span
        hop = span = 1
        for module in (*model.feature_extractor.modules(), *model.vector_quantizer.modules()):
            if isinstance(module, nn.Conv1d):
                hop, span = hop * module.stride[0], span + (module.kernel_size[0] - 1) * hop
            elif isinstance(module, nn.GroupNorm):
                self._norms.append((module, hop, span))
        self._span = span
        self.codebook = _codebook(model.vector_quantizer)
        self._model, self._device = model.to(device).eval(), device

    @torch.inference_mode()
    @without_tf32()
    def tokens(self, samples: Signal) -> np.ndarray:
        """Return int64 [frames, groups] for 16 kHz samples, at any length as from one run.

        The norms span the whole recording. So a long one passes the network in chunks once for
        each norm, to collect its statistics, and once more for the tokens.
        """
        if len(samples) <= _WHOLE_SAMPLES:
            return self._run(samples[:])
        with ExitStack() as hooks:
            for norm, hop, span in self._norms:
                moments = self._moments(norm, _chunks(samples, hop, span))
                hooks.enter_context(norm.register_forward_hook(partial(_normalize, *moments)))
            lengths = {"longest": _CHUNK_SAMPLES // TOKEN_HOP, "context": 0}
            return frames_in_chunks(
                self._run, samples, len(samples), TOKEN_HOP, self._span, **lengths
            )

    def _moments(self, norm: nn.GroupNorm, chunks: Iterable[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of all that reaches the norm, as [groups, 1]."""
        # Summed in place, since small tensors from each chunk would split the heap's free blocks.
        total, squares, count = torch.zeros(3, norm.num_groups, 1, dtype=torch.float64)

        def collect(_: nn.Module, inputs: tuple[Tensor]) -> None:
            groups = inputs[0].reshape(norm.num_groups, -1).cpu().double()
            total.add_(groups.sum(1, True))
            squares.add_(groups.square().sum(1, True))
            count.add_(groups.shape[1])
            raise _NormReached

        with norm.register_forward_pre_hook(collect):
            for chunk in chunks:
                with suppress(_NormReached):
                    self._run(chunk)
        return total / count, squares / count - (total / count) ** 2

    def _run(self, samples: np.ndarray) -> np.ndarray:
        features = self._model.feature_extractor(torch.tensor(samples, device=self._device)[None])
        return self._model.vector_quantizer.forward_idx(features)[1][0].cpu().numpy()


class _NormReached(Exception):
    """Ends a pass whose later layers are not needed."""


def _chunks(samples: Signal, hop: int, span: int) -> Iterator[np.ndarray]:
    """Yield chunks in which each frame of a layer with this hop and span occurs once."""
    for part in plan_chunks(1 + (len(samples) - span) // hop, _CHUNK_SAMPLES // hop, overlap=0):
        yield samples[part.start * hop : (part.stop - 1) * hop + span]


def _normalize(mean: Tensor, variance: Tensor, norm: Any, inputs: tuple[Tensor], _: Any) -> Tensor:
    """Do what a group norm does, with the given statistics. It serves as a forward hook."""
    (x,) = inputs
    groups = (x.reshape(len(mean), -1) - mean.to(x)) * (variance + norm.eps).rsqrt().to(x)
    x = groups.view(x.shape)
    return x * norm.weight[:, None] + norm.bias[:, None] if norm.affine else x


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
    nn.Module.load_state_dict(model, weights)
    return model


def _codebook(quantiser: Any) -> np.ndarray:
    if hasattr(quantiser, "embedding"):
        tables = quantiser.embedding.transpose(0, 1)
    else:
        tables = quantiser.vars[0].unflatten(0, (-1, quantiser.num_vars))
    return tables.detach().expand(quantiser.groups, -1, -1).contiguous().numpy()
