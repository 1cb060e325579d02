"""AV-HuBERT. Importing this package registers its task, models and criterion."""

from . import model, task
from .data.dataset import AVHubertDataset

__all__ = ["AVHubertDataset", "model", "task"]
