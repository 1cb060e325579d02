"""Speech datasets, tasks and models for fairseq. Importing the package registers them all."""

from . import core  # noqa: F401 (before anything imports fairseq)
from .av_hubert import AVHubertDataset
from .core.checkpoint import load_model
from .core.loading import build_dataloader, load_dataset
from .errors import DataError
from .masked_set import MaskedSetDataset
from .mel_conversion import MelConversionDataset

__all__ = [
    "AVHubertDataset",
    "DataError",
    "MaskedSetDataset",
    "MelConversionDataset",
    "build_dataloader",
    "load_dataset",
    "load_model",
]
