"""AV-HuBERT. Importing this package registers its task, models and criterion."""

from . import criterion, model, recognisers, task
from .dataset import AVHubertDataset

__all__ = ["AVHubertDataset", "criterion", "model", "recognisers", "task"]
