"""Speech datasets, tasks and models for fairseq. Importing the package registers them all."""

from . import core  # noqa: F401 (before anything imports fairseq)
from .av_hubert import AVHubertDataset
from .core.checkpoint import load_model
from .core.loading import build_dataloader, load_dataset
from .errors import DataError
from .masked_set import MaskedSetDataset
from .mel_conversion import MelConversionDataset
from .stop_prediction import StopPredictionDataset
from .vec2wav import AudioMelSCPDataset, MelSCPDataset

__all__ = [
    "AVHubertDataset",
    "AudioMelSCPDataset",
    "DataError",
    "MaskedSetDataset",
    "MelConversionDataset",
    "MelSCPDataset",
    "StopPredictionDataset",
    "build_dataloader",
    "load_dataset",
    "load_model",
]
