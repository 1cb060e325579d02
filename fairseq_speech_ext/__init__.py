"""Speech datasets, tasks and models for fairseq. Importing the package registers them all."""

import logging

# While fairseq is imported, this module advertises a package that none of our tasks needs.
logging.getLogger("fairseq.tasks.text_to_speech").setLevel(logging.WARNING)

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
