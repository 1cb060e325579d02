"""The least that a sixth dataset has to write."""

import numpy as np
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import SpeechDataset, SpeechTask, SpeechTaskConfig


class ToyDataset(SpeechDataset):
    def __init__(self, sizes, *, training=True, broken=None, **config):
        settings = SpeechTaskConfig.resolve({"data": "/nowhere", **config})
        super().__init__(settings, "train" if training else "valid", training=training)
        self.sizes = np.array(sizes, np.int64)
        self.broken = broken

    def utt_id(self, index):
        return f"u{index}"

    def load_item(self, index):
        if index == self.broken:
            raise DataError("is broken", path="list.txt", line=7, item="u1", fix="Mend it.")
        return {"draw": self.draw(index, "toy").random()}

    def collate(self, items):
        return {"net_input": {"draw": torch.tensor([item["draw"] for item in items])}}


class ToyTask(SpeechTask):
    config_class = SpeechTaskConfig
