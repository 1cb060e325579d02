"""Masked sets of speech frames. Importing this package registers its parts with fairseq."""

from . import model, task
from .data.dataset import MaskedSetDataset

__all__ = ["MaskedSetDataset", "model", "task"]
