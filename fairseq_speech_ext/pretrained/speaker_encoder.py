"""Speaker embeddings from a speaker-verification model."""

from __future__ import annotations

import numpy as np
import torch

from ..problems import PathLike
from ..training.precision import without_tf32
from .chunks import plan_chunks
from .hub import HubModel
from .speech_encoder import ENCODER_RATE

DEFAULT_SPEAKER_ENCODER = "microsoft/wavlm-base-plus-sv"

_FEWEST_SAMPLES = ENCODER_RATE  # the x-vector layers leave no frame of a third of a second
_MOST_SAMPLES = 30 * ENCODER_RATE


class SpeakerEncoder:
    """An x-vector model of transformers, by its name on the Hugging Face hub or from a folder."""

    def __init__(self, name: PathLike = DEFAULT_SPEAKER_ENCODER, device: str = "cpu") -> None:
        hub = HubModel(name, "speaker encoder")
        self._model = hub.load_network("AutoModelForAudioXVector", device)
        self._extractor = hub.load("AutoFeatureExtractor")
        self.name, self.files = hub.name, hub.files

    @torch.inference_mode()
    @without_tf32()
    def embed(self, samples: np.ndarray) -> np.ndarray:
        """Return a unit vector for 16 kHz samples. Under 1 s is repeated; over 30 s is averaged."""
        samples = np.resize(samples, max(len(samples), _FEWEST_SAMPLES))
        vectors = []
        for chunk in plan_chunks(len(samples), _MOST_SAMPLES, overlap=0):
            inputs = self._extractor(
                samples[chunk],
                sampling_rate=ENCODER_RATE,
                return_attention_mask=False,
                return_tensors="pt",
            )
            vectors.append(self._model(**inputs.to(self._model.device)).embeddings[0])
        return torch.nn.functional.normalize(torch.stack(vectors).mean(0), dim=0).cpu().numpy()
