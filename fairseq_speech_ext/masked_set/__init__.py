"""Masked sets of speech frames. Importing this package registers its parts with fairseq."""

from . import criterion, model, schedule, task
from .dataset import MaskedSetDataset

__all__ = ["MaskedSetDataset", "criterion", "model", "schedule", "task"]
