"""What a sixth dataset or a new model builds on. It stays; docs/extending.md shows its use."""

from .data.collation import Item, integers, lazy_values, pad_batch
from .data.dataset import Batch, SpeechDataset
from .data.devices import keeping_broadcast, to_device
from .data.draws import keyed_generator
from .data.index_cache import cache_folder, file_stamp, scan_headers, text_stamp
from .data.loaders import build_dataloader
from .data.packs import PackSpec, listing_digest
from .dsp.mel import MelSpectrogram
from .formats.audio.clips import read_audio
from .formats.digests import file_digest
from .formats.table import read_table
from .problems import ConfigError, DataError, Problems, citing
from .tools.check.inspector import Inspector, Probe
from .tools.commands import parse_overrides
from .tools.corpus.folders import find_recordings
from .tools.corpus.options import CorpusOptions, HoldOutOptions
from .tools.corpus.reader import Corpus
from .tools.corpus.recordings import Recording
from .tools.jobs.job import DeviceJob, Job
from .tools.jobs.options import REQUIRED, Command, Options, flag, with_steps
from .tools.jobs.plan import Done, OutputKind, Plan, Unit
from .tools.show.pictures import Pictures
from .tools.show.tracks import Example, Film, Heatmap, Labels, Lengths, Sound, Wave
from .training.config import SpeechConfig, SpeechTaskConfig, list_of, option
from .training.fairseq_patches import launch_directory
from .training.gan.optimizer import Network
from .training.gan.task import GanCriterion, GanTask, Phase
from .training.model import SpeechCriterion, SpeechModel
from .training.task import SpeechTask

__all__ = [
    "REQUIRED",
    "Batch",
    "Command",
    "ConfigError",
    "Corpus",
    "CorpusOptions",
    "DataError",
    "DeviceJob",
    "Done",
    "Example",
    "Film",
    "GanCriterion",
    "GanTask",
    "Heatmap",
    "HoldOutOptions",
    "Inspector",
    "Item",
    "Job",
    "Labels",
    "Lengths",
    "MelSpectrogram",
    "Network",
    "Options",
    "OutputKind",
    "PackSpec",
    "Phase",
    "Pictures",
    "Plan",
    "Probe",
    "Problems",
    "Recording",
    "Sound",
    "SpeechConfig",
    "SpeechCriterion",
    "SpeechDataset",
    "SpeechModel",
    "SpeechTask",
    "SpeechTaskConfig",
    "Unit",
    "Wave",
    "build_dataloader",
    "cache_folder",
    "citing",
    "file_digest",
    "file_stamp",
    "find_recordings",
    "flag",
    "integers",
    "keeping_broadcast",
    "keyed_generator",
    "launch_directory",
    "lazy_values",
    "list_of",
    "listing_digest",
    "option",
    "pad_batch",
    "parse_overrides",
    "read_audio",
    "read_table",
    "scan_headers",
    "text_stamp",
    "to_device",
    "with_steps",
]
