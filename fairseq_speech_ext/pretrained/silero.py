"""Finding speech with silero-vad, whose package holds its weights."""

from __future__ import annotations

import itertools
import warnings

import numpy as np
import torch

from ..formats.audio.stream import AudioStream
from ..problems import import_extra

SILERO_RATE, SILERO_FRAME = 16000, 512
# The network takes one frame at a time, so stretches of a recording run side by side in a batch.
_STRETCH, _WARM_UP, _BATCH = 320 * SILERO_FRAME, 64 * SILERO_FRAME, 16
_PEAK, _LARGEST_GAIN = 0.5, 100


class Silero:
    """Gives the probability of speech in each 32 ms. It is small, and always runs on the CPU."""

    def __init__(self) -> None:
        threads = torch.get_num_threads()
        package = import_extra("silero_vad", "cut")
        torch.set_num_threads(threads)  # the import sets it to 1 for the whole process
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its loader uses deprecated calls
            self._model = package.load_silero_vad()
        self.version: str = package.__version__

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Silero, ()  # for a spawned worker: TorchScript cannot be pickled

    @torch.inference_mode()
    def __call__(self, audio: np.ndarray | AudioStream) -> np.ndarray:
        """Return the probabilities [frames] of 16 kHz audio of any length."""
        found = [np.zeros(0, np.float32)]
        for first in itertools.count(0, _BATCH * _STRETCH):
            early = min(first, _WARM_UP)
            samples = audio[first - early : first + _BATCH * _STRETCH]
            if (length := len(samples) - early) <= 0:
                break
            padded = torch.from_numpy(np.pad(samples, (_WARM_UP - early, -length % _STRETCH)))
            rows = padded.unfold(0, _WARM_UP + _STRETCH, _STRETCH)[:, : _WARM_UP + length]
            # It misses speech that is recorded at a low level.
            gains = (_PEAK / rows.abs().amax(1, keepdim=True)).clamp(max=_LARGEST_GAIN)
            scores = self._model.audio_forward(rows * gains, SILERO_RATE)
            frames = scores[:, _WARM_UP // SILERO_FRAME :].numpy().ravel()
            found.append(frames[: -(-length // SILERO_FRAME)].copy())
        return np.concatenate(found)
