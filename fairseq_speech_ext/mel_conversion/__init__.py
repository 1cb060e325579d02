"""StarGANv2-VC. Importing this package registers its task, models and criterion."""

from . import model, task
from .data.dataset import MelConversionDataset

__all__ = ["MelConversionDataset", "model", "task"]
