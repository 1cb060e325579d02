"""The names that scripts import from AV-HuBERT's modules, such as `hubert_dataset` and `utils`."""

from ...av_hubert.config import AVHubertTaskConfig as AVHubertPretrainingConfig
from ...av_hubert.model.config import AVHubertConfig, AVHubertSeq2SeqConfig
from ...av_hubert.model.config import FineTuningConfig as AVHubertAsrConfig
from ...av_hubert.model.encoder import HubertEncoderWrapper
from ...av_hubert.model.pretraining import AVHubertModel
from ...av_hubert.task import AVHubertTask as AVHubertPretrainingTask
from . import utils
from .dataset import AVHubertDataset
from .label_encoders import LabelEncoder, LabelEncoderS2SToken
from .utils import CenterCrop, Compose, HorizontalFlip, Normalize, RandomCrop, load_video

__all__ = [
    "AVHubertAsrConfig",
    "AVHubertConfig",
    "AVHubertDataset",
    "AVHubertModel",
    "AVHubertPretrainingConfig",
    "AVHubertPretrainingTask",
    "AVHubertSeq2SeqConfig",
    "CenterCrop",
    "Compose",
    "HorizontalFlip",
    "HubertEncoderWrapper",
    "LabelEncoder",
    "LabelEncoderS2SToken",
    "Normalize",
    "RandomCrop",
    "load_video",
    "utils",
]
