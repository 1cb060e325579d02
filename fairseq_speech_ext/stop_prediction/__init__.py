"""Sentence boundaries. Importing this package registers its task, model and criterion."""

from . import model, task
from .data.dataset import StopPredictionDataset

__all__ = ["StopPredictionDataset", "model", "task"]
