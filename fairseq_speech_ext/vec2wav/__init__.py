"""vec2wav 2.0. Importing this package registers its task, model and criterion."""

from . import model, task
from .data.dataset import AudioMelSCPDataset
from .data.scp_dataset import MelSCPDataset

__all__ = ["AudioMelSCPDataset", "MelSCPDataset", "model", "task"]
