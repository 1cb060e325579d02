"""The dataset of DL-Art-School's module `stop_prediction_dataset`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from ..problems import ConfigError
from ..stop_prediction.config import StopPredictionTaskConfig
from ..stop_prediction.data import dataset

__all__ = ["StopPredictionDataset"]


class StopPredictionDataset(Dataset):
    """The clips in the folder `opt["path"]`, with a label for each c = `label_compaction` frames.

    An item has `mels`, float32 [80, 2000], and `labels_start` and `labels_end`, int64 [2000 // c].
    """

    def __init__(self, opt: Mapping[str, Any]) -> None:
        if not opt.get("path"):
            raise ConfigError("opt has no 'path'", fix="Set it to the folder of clips.")
        data, split = os.path.split(os.path.abspath(os.path.expanduser(opt["path"])))
        compaction = 1 if opt.get("label_compaction") is None else opt["label_compaction"]
        config = StopPredictionTaskConfig.resolve({"data": data, "label_compaction": compaction})
        self.label_compaction = config.label_compaction
        self._dataset = dataset.StopPredictionDataset(config, split, training=False)
        self._slots, rest = divmod(config.max_mel_frames, config.label_compaction)
        if rest:
            self._dataset.problems.warn(
                f"with label_compaction={compaction}, the last {rest} frames have no label"
            )

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        item = self._dataset[index]
        labels = {key: item[key][: self._slots] for key in ("labels_start", "labels_end")}
        return {"mels": item["mels"], **labels}
