"""StarGANv2-VC. Importing this package registers its task, models and criterion."""

from . import criterion, model, task
from .dataset import MelConversionDataset

__all__ = ["MelConversionDataset", "criterion", "model", "task"]
