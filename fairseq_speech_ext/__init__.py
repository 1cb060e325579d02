"""Speech datasets, tasks and models for fairseq. Importing the package registers them all."""

import logging

# Importing fairseq calls `logging.basicConfig`, after which a script's own call would do nothing.
logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    import fairseq  # noqa: F401
finally:
    logging.root.removeHandler(_placeholder)

from . import api
from .av_hubert import AVHubertDataset
from .data.loaders import build_dataloader
from .masked_set import MaskedSetDataset
from .mel_conversion import MelConversionDataset
from .problems import DataError
from .stop_prediction import StopPredictionDataset
from .training.checkpoint import load_model
from .training.registry import load_dataset
from .vec2wav import AudioMelSCPDataset, MelSCPDataset

__all__ = [
    "AVHubertDataset",
    "AudioMelSCPDataset",
    "DataError",
    "MaskedSetDataset",
    "MelConversionDataset",
    "MelSCPDataset",
    "StopPredictionDataset",
    "api",
    "build_dataloader",
    "load_dataset",
    "load_model",
]
