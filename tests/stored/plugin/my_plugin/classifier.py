from fairseq.models import register_model
from torch import nn

from fairseq_speech_ext.core.config import SpeechConfig
from fairseq_speech_ext.core.model import SpeechModel


@register_model("mean_mel", dataclass=SpeechConfig)
class MeanMel(SpeechModel):
    config_class = SpeechConfig

    def __init__(self, bands, classes):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(bands), nn.Linear(bands, classes))

    @classmethod
    def build_model(cls, cfg, task):
        return cls(task.cfg.bands, task.cfg.classes)

    def forward(self, mels, lengths):
        return self.layers(mels.sum(1) / lengths[:, None])
