from dataclasses import dataclass

import torch.nn.functional as F
from fairseq.models import register_model
from torch import nn

from fairseq_speech_ext.core.config import SpeechConfig, option
from fairseq_speech_ext.core.model import SpeechModel


@dataclass
class ConvStopsConfig(SpeechConfig):
    channels: int = option(64, "width of the hidden layer", minimum=1)


@register_model("conv_stops", dataclass=ConvStopsConfig)
class ConvStops(SpeechModel):
    config_class = ConvStopsConfig
    criteria = ("stop_prediction",)

    def __init__(self, bands, channels, stride):
        super().__init__()
        self.hidden = nn.Conv1d(bands, channels, 9, stride, padding=4)
        self.heads = nn.Conv1d(channels, 2, 9, padding=4)

    @classmethod
    def build_model(cls, cfg, task):
        cfg = cls.config_class.resolve(cfg)
        return cls(task.cfg.n_mel_channels, cfg.channels, task.cfg.label_compaction)

    def forward(self, mels, lengths):
        return self.heads(F.gelu(self.hidden(mels / 10))).unbind(1)
