"""Frame features from a speech encoder: WavLM, wav2vec 2.0, HuBERT and their kin."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..formats.audio.clips import read_audio
from ..formats.origin import digest
from ..problems import ConfigError, DataError, PathLike, citing
from ..training.precision import without_tf32
from . import wavlm
from .chunks import frames_in_chunks
from .hub import HubModel

DEFAULT_ENCODER = "microsoft/wavlm-large"
DEFAULT_LAYER = 6
ENCODER_HELP = "WavLM-Large.pt, or a Hugging Face encoder by name or folder"
ENCODER_RATE = 16000

# Attention needs memory by the square of the length. A minute is more than any training utterance.
_MAX_FRAMES = 3000
_VARIANCE_FLOOR = 1e-7  # as in transformers' feature extractor


class SpeechEncoder:
    """Gives the output of one transformer layer, counted from 1. Later layers are not run.

    `name` is a model on the Hugging Face hub or a local folder, or one of Microsoft's WavLM files.
    Each recording is normalised to zero mean and unit variance if the model asks for it, or as
    `normalize` says. `variance_floor` is added to the variance first, as the model's own code does.
    A frame covers `span` samples at 16 kHz, and one starts every `hop` samples.
    """

    def __init__(
        self,
        name: PathLike = DEFAULT_ENCODER,
        layer: int = DEFAULT_LAYER,
        *,
        normalize: bool | None = None,
        device: str = "cpu",
    ) -> None:
        self.name = os.path.abspath(name) if os.path.exists(name) else os.fspath(name)
        self.layer = layer
        is_file = os.path.isfile(name) or (self.name.endswith(".pt") and not os.path.isdir(name))
        self._model, asks_to_normalize = (_load_file if is_file else _load)(self.name, layer)
        self.variance_floor = wavlm.VARIANCE_FLOOR if is_file else _VARIANCE_FLOOR
        self.normalize = asks_to_normalize if normalize is None else normalize
        config = self._model.config
        self.model_type: str = config.model_type
        self.width: int = config.hidden_size
        self.hop, self.span = 1, 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride):
            self.span += (kernel - 1) * self.hop
            self.hop *= stride
        self._device = device
        self._model.encoder.layers = self._model.encoder.layers[:layer]
        self._model.to(device).eval()

    @cached_property
    def weights_digest(self) -> str:
        """Digest the layers that are run. Some other weights are random at each loading."""
        weights = sorted(self._model.encoder.layers.state_dict().items())
        return digest(*(values.cpu().numpy() for _, values in weights))

    @property
    def files(self) -> list[Path]:
        """The files with the weights and settings. For a name on the hub, they are in its cache."""
        is_file = os.path.isfile(self.name)
        return [Path(self.name)] if is_file else HubModel(self.name, "speech encoder").files

    def encode_file(self, path: PathLike) -> np.ndarray:
        """Encode an audio file of any rate."""
        samples = read_audio(path, ENCODER_RATE)
        with citing(path):
            return self.encode(samples)

    def encode(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 [T, width] for 16 kHz samples. Over a minute is encoded in chunks."""
        if len(samples) < self.span:
            raise DataError(
                f"has {len(samples)} samples at 16 kHz, and one frame needs {self.span}",
                fix="Use a longer recording, or leave it out.",
            )
        samples = np.asarray(samples, np.float32)
        if self.normalize:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + self.variance_floor)
        lengths = {"longest": _MAX_FRAMES, "context": _MAX_FRAMES // 30}
        return frames_in_chunks(self._run, samples, len(samples), self.hop, self.span, **lengths)

    @torch.inference_mode()
    @without_tf32()
    def _run(self, samples: np.ndarray) -> np.ndarray:
        # The model's own output has passed a final layer norm that belongs after the last layer.
        outputs = []
        hook = self._model.encoder.layers[-1].register_forward_hook(
            lambda _, __, output: outputs.append(output if torch.is_tensor(output) else output[0])
        )
        # Layer drop draws a number even in evaluation mode.
        with hook, torch.random.fork_rng([]):
            self._model(torch.tensor(samples, device=self._device)[None])
        return outputs[0][0].cpu().numpy()


def require_published_features(settings: Mapping[str, Any], weights: PathLike) -> None:
    """Raise unless `settings` describe the features that the published voice models know.

    Their files do not name an encoder, but their authors all took the same layer of WavLM.
    """
    encoder, layer = settings["encoder"], settings["layer"]
    described = Path(encoder, "config.json")  # a copy of the model may have any name
    is_wavlm = "wavlm" in encoder.lower() or encoder.endswith(".pt")
    is_wavlm = is_wavlm or (described.is_file() and b"wavlm" in described.read_bytes())
    if layer != DEFAULT_LAYER or not is_wavlm or settings.get("normalize"):
        made = f"layer {layer} of {encoder}" + " on normalised audio" * settings.get("normalize", 0)
        raise DataError(
            f"was trained on layer {DEFAULT_LAYER} of WavLM-Large, and the data has {made}",
            path=weights,
            fix="Prepare the data with the default encoder settings. If the weights are to learn "
            "these features, or know them already, set allow_other_features.",
        )


def _load(name: str, layer: int) -> tuple[Any, bool]:
    """Return the model, and whether it wants normalised audio."""
    hub = HubModel(name, "speech encoder")
    config = hub.load("AutoConfig")
    if not hasattr(config, "conv_stride"):
        raise ConfigError(
            f"{name!r} is a {config.model_type} model, which does not encode raw audio",
            fix="Use WavLM, wav2vec 2.0, HuBERT or a model built like them.",
        )
    _require_layer(name, layer, config.num_hidden_layers)
    normalize = hub.load("AutoFeatureExtractor").do_normalize
    return hub.load("AutoModel").float(), bool(normalize)


def _load_file(path: str, layer: int) -> tuple[Any, bool]:
    file = wavlm.WavLMFile(path)
    _require_layer(path, layer, file.config.num_hidden_layers)
    return file.model(layer), file.normalize


def _require_layer(name: str, layer: int, layers: int) -> None:
    if not 1 <= layer <= layers:
        raise ConfigError(f"{name!r} has no layer {layer}", fix=f"Choose from 1 to {layers}.")
