"""What a sixth dataset or a new model builds on. It stays; docs/extending.md shows its use."""

from .data.collation import pad_batch
from .data.dataset import Batch, SpeechDataset
from .data.packs import PackSpec, file_digest
from .dsp.mel import MelSpectrogram
from .formats.audio.clips import read_audio
from .formats.table import read_table
from .problems import ConfigError, DataError, Problems, citing
from .tools.check.inspector import Inspector, Probe
from .tools.commands import Command
from .tools.show.pictures import Pictures
from .tools.show.tracks import Example, Film, Heatmap, Labels, Lengths, Sound, Wave
from .training.config import SpeechConfig, SpeechTaskConfig, list_of, option
from .training.gan.optimizer import Network
from .training.gan.task import GanCriterion, GanTask, Phase
from .training.model import SpeechCriterion, SpeechModel
from .training.task import SpeechTask

__all__ = [
    "Batch",
    "Command",
    "ConfigError",
    "DataError",
    "Example",
    "Film",
    "GanCriterion",
    "GanTask",
    "Heatmap",
    "Inspector",
    "Labels",
    "Lengths",
    "MelSpectrogram",
    "Network",
    "PackSpec",
    "Phase",
    "Pictures",
    "Probe",
    "Problems",
    "Sound",
    "SpeechConfig",
    "SpeechCriterion",
    "SpeechDataset",
    "SpeechModel",
    "SpeechTask",
    "SpeechTaskConfig",
    "Wave",
    "citing",
    "file_digest",
    "list_of",
    "option",
    "pad_batch",
    "read_audio",
    "read_table",
]
