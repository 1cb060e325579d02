"""What a sixth dataset or a new model builds on. It stays; docs/extending.md shows its use."""

from .data.collation import Item, integers, lazy_values, pad_batch
from .data.dataset import Batch, SpeechDataset
from .data.devices import keeping_broadcast, to_device, true_places
from .data.draws import keyed_generator, keyed_global_state
from .data.index_cache import file_stamp, scan_headers, text_stamp
from .data.loaders import build_dataloader
from .data.packs import PackSpec, listing_digest
from .data.transforms import find_transform
from .dsp.mel import MelSpectrogram
from .formats.audio.clips import read_audio
from .formats.cache import cache_folder
from .formats.digests import file_digest
from .formats.table import read_table
from .problems import ConfigError, DataError, Problems, citing
from .tools.check.inspector import Inspector, Probe
from .tools.commands import parse_overrides
from .tools.corpus.corpus import Corpus
from .tools.corpus.folders import find_recordings
from .tools.corpus.options import CorpusOptions, HoldOutOptions
from .tools.corpus.recordings import Recording
from .tools.jobs.job import DeviceJob, Job
from .tools.jobs.options import REQUIRED, Command, Options, flag, with_steps
from .tools.jobs.plan import Done, OutputKind, Plan, Unit
from .tools.show.pictures import Pictures
from .tools.show.tracks import Example, Film, Heatmap, Labels, Lengths, Sound, Wave
from .training.averaging import read_average
from .training.checkpoint import load_model, load_task_and_model, restore
from .training.config import (
    SpeechConfig,
    SpeechTaskConfig,
    absolute_path,
    as_dict,
    known_keys,
    list_of,
    option,
    parse_transform,
    warn_of_unused,
)
from .training.fairseq_patches import launch_directory
from .training.gan.config import GanTaskConfig
from .training.gan.examples import Clip
from .training.gan.optimizer import Network
from .training.gan.task import GanCriterion, GanTask, Losses, Phase
from .training.importers import Importer, citing_checkpoint, load_weights, read_checkpoint
from .training.model import SpeechCriterion, SpeechModel, register_presets, sum_logs
from .training.padding import RealFrames, real_frames
from .training.precision import without_tf32
from .training.task import SpeechTask

__all__ = [
    "REQUIRED",
    "Batch",
    "Clip",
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
    "GanTaskConfig",
    "Heatmap",
    "HoldOutOptions",
    "Importer",
    "Inspector",
    "Item",
    "Job",
    "Labels",
    "Lengths",
    "Losses",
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
    "RealFrames",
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
    "absolute_path",
    "as_dict",
    "build_dataloader",
    "cache_folder",
    "citing",
    "citing_checkpoint",
    "file_digest",
    "file_stamp",
    "find_recordings",
    "find_transform",
    "flag",
    "integers",
    "keeping_broadcast",
    "keyed_generator",
    "keyed_global_state",
    "known_keys",
    "launch_directory",
    "lazy_values",
    "list_of",
    "listing_digest",
    "load_model",
    "load_task_and_model",
    "load_weights",
    "option",
    "pad_batch",
    "parse_overrides",
    "parse_transform",
    "read_audio",
    "read_average",
    "read_checkpoint",
    "read_table",
    "real_frames",
    "register_presets",
    "restore",
    "scan_headers",
    "sum_logs",
    "text_stamp",
    "to_device",
    "true_places",
    "warn_of_unused",
    "with_steps",
    "without_tf32",
]
