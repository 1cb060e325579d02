"""vec2wav 2.0. Importing this package registers its task, model and criterion."""

from . import criterion, model, task
from .dataset import AudioMelSCPDataset
from .scp_dataset import MelSCPDataset

__all__ = ["AudioMelSCPDataset", "MelSCPDataset", "criterion", "model", "task"]
