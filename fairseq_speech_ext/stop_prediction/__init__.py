"""Sentence boundaries. Importing this package registers its task, model and criterion."""

from . import criterion, model, task
from .dataset import StopPredictionDataset

__all__ = ["StopPredictionDataset", "criterion", "model", "task"]
