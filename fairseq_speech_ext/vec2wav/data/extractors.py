"""Mels, prompts and tokens from audio, the same for `prepare` and for conversion."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import scipy

from ...dsp.mel import MelSpectrogram
from ...formats.arrays.spool import Signal, Spool
from ...formats.audio.clips import read_audio
from ...formats.settings import read_json_object
from ...pretrained.speech_encoder import ENCODER_RATE, SpeechEncoder
from ...problems import ConfigError, DataError, PathLike, citing
from .vq_wav2vec import TOKEN_HOP, VqWav2Vec

SETTINGS_FILE = "features.json"
MEL_ENCODER = "mel"
"""Stands for an encoder's name: log-mels in place of learned features, with no download."""

TARGET_MEL = MelSpectrogram(24000, 1024, 240, 697, 80, 80, 11400, power=1, centred=False)
_PROMPT_MEL = MelSpectrogram(ENCODER_RATE, 512, 320, 400, 80, 0, 8000, power=1, centred=False)
_SHORTEST_SECONDS = 0.05

Samples = TypeVar("Samples", np.ndarray, Spool)


def target_mel(samples: np.ndarray) -> np.ndarray:
    """Return the mel of 24 kHz audio as float32 [T, 80], before normalisation."""
    return np.log10(np.maximum(TARGET_MEL(samples), 1e-10)).T


def read_speech(path: PathLike) -> np.ndarray:
    """Read the 16 kHz samples that tokens and prompts are made from."""
    with citing(path):
        return long_enough(read_audio(path, ENCODER_RATE))


def long_enough(samples: Samples) -> Samples:
    if (seconds := len(samples) / ENCODER_RATE) < _SHORTEST_SECONDS:
        raise DataError(
            f"lasts {seconds:.3f} s, expected at least {_SHORTEST_SECONDS} s",
            fix="Use a longer recording, or leave it out.",
        )
    return samples


class Extractors:
    """Makes prompts and tokens. `settings` has `encoder`, `layer` and perhaps `vq_wav2vec`."""

    def __init__(self, settings: Mapping[str, Any], device: str = "cpu") -> None:
        name, quantiser = settings["encoder"], settings.get("vq_wav2vec")
        self.quantiser = VqWav2Vec(quantiser, device) if quantiser else None
        self._encoder = None
        if name != MEL_ENCODER:
            self._encoder = SpeechEncoder(name, settings["layer"], device=device)
            if self._encoder.hop != _PROMPT_MEL.hop:
                raise ConfigError(
                    f"{name!r} gives a frame every {self._encoder.hop} samples, expected 320",
                    fix="Use an encoder with 50 frames a second.",
                )
        self.settings = {
            "encoder": name if self._encoder is None else self._encoder.name,
            "layer": settings["layer"],
            "vq_wav2vec": quantiser and os.path.abspath(quantiser),
        }
        if self._encoder is not None:
            self.settings["encoder_digest"] = self._encoder.weights_digest
            if floor := settings.get("variance_floor"):
                self._encoder.variance_floor = self.settings["variance_floor"] = floor

    @property
    def files(self) -> list[PathLike]:
        """The files that the networks were read from."""
        quantiser = [self.settings["vq_wav2vec"]] if self.quantiser else []
        return [*quantiser, *(self._encoder.files if self._encoder else [])]

    def prompt(self, samples: np.ndarray) -> np.ndarray:
        """Return the prompt as float32 [frames, width], with 50 frames a second."""
        if self._encoder is not None:
            return self._encoder.encode(samples)
        return np.log10(np.maximum(_PROMPT_MEL(samples), 1e-5)).T + 2.5  # about zero for speech

    def tokens(self, samples: Signal, codebook: np.ndarray) -> np.ndarray:
        """Return the tokens as int64 [frames, groups], with 100 frames a second."""
        if self.quantiser is not None:
            return self.quantiser.tokens(samples)
        return nearest_tokens(self.prompt(samples[:]), codebook)


def content(prompt: np.ndarray, groups: int) -> list[np.ndarray]:
    """Return what k-means sees of each group. Without its mean, it says less of the speaker."""
    usable = prompt[:, : prompt.shape[1] // groups * groups]
    return np.hsplit(usable - usable.mean(axis=0), groups)


def nearest_tokens(prompt: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Return the nearest k-means centres, twice for each of the prompt's frames."""
    groups, _, width = codebook.shape
    if prompt.shape[1] // groups != width:
        raise ConfigError(
            f"the encoder gives {prompt.shape[1]} values a frame, the codebook {groups * width}",
            fix="Use the encoder that the training data was prepared with.",
        )
    parts = content(prompt, groups)
    nearest = np.column_stack(
        [scipy.cluster.vq.vq(part, table)[0] for part, table in zip(parts, codebook)]
    )
    return nearest.repeat(2, axis=0).astype(np.int64)


def at_frame_rate(tokens: np.ndarray, sampling_rate: int, hop_size: int) -> np.ndarray:
    """Drop or repeat tokens of 100 a second, so that a model with this hop keeps their timing."""
    # Both lengths of a frame count 1 / (16000 * sampling_rate) seconds, which keeps them whole.
    theirs, ours = hop_size * ENCODER_RATE, TOKEN_HOP * sampling_rate
    return tokens[np.arange(0, len(tokens) * ours, theirs) // ours]


def read_settings(data: PathLike) -> dict[str, Any]:
    path = os.path.join(data, SETTINGS_FILE)
    if not os.path.exists(path):
        return {}
    saved = read_json_object(path)
    try:
        quantiser = saved["vq_wav2vec"] and str(saved["vq_wav2vec"])
        optional = {"encoder_digest": str, "variance_floor": float}
        return {
            "encoder": str(saved["encoder"]),
            "layer": int(saved["layer"]),
            "vq_wav2vec": quantiser,
            **{key: kind(saved[key]) for key, kind in optional.items() if key in saved},
        }
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"is not JSON with encoder, layer and vq_wav2vec ({error!r})",
            path=path,
            fix="Correct the file, or delete it.",
        ) from error
