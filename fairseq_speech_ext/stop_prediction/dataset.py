"""Clips of read speech with their sentence starts and ends."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

import numpy as np
import torch

from ..core.dataset import Batch, Item, SpeechDataset
from ..errors import DataError
from ..formats.audio import audio_info, read_audio
from .config import StopPredictionTaskConfig
from .features import SILENCE, log_mel, within_full_scale
from .labels import label_path, read_offsets

logger = logging.getLogger(__name__)

_USUAL_EXCESS = 1.1  # the original builder's clips overrun the window by up to 9%


class StopPredictionDataset(SpeechDataset):
    """`{data}/{split}/NAME.wav`, each with `NAME_se.pth`. Nothing is augmented.

    An item is `mels` [F, W], `labels_start` and `labels_end` [ceil(W / c)], and its `length` in
    frames before padding. A batch is cut to its longest item:

        id, utt_id
        net_input
            mels        float32 [B, F, T]   padded with silence, ln(1e-5)
            lengths     int64 [B]           frames
        labels_start    int64 [B, S]        1 where a sentence starts; 0 elsewhere and on padding
        labels_end      int64 [B, S]

    F is `n_mel_channels`, W `max_mel_frames` and c `label_compaction`; T <= W and S = ceil(T / c).
    """

    def __init__(self, config: StopPredictionTaskConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.folder = os.path.join(config.data, split)
        names = _list_clips(self.folder)
        self._names = np.array([os.fsencode(name) for name in names])
        self._samples, self._rates, frames = np.empty((3, len(names)), np.int64)
        mel = config.mel
        for index, name in enumerate(names):
            info = audio_info(os.path.join(self.folder, name))
            self._samples[index], self._rates[index] = info.samples, info.rate
            frames[index] = max(1, mel.frame_count(info.samples_at(config.sample_rate)))
        self.sizes = np.minimum(frames, config.max_mel_frames)
        logger.info("%s: %d clips", self.folder, len(names))
        if (long := np.flatnonzero(frames > _USUAL_EXCESS * config.max_mel_frames)).size:
            logger.warning(
                "%s: only the first %d frames of a clip are used, but %d are longer (%s has %d); "
                "raise max_mel_frames, or cut them with `fairseq-speech prepare stop_prediction`",
                *(self.folder, config.max_mel_frames, len(long), names[long[0]], frames[long[0]]),
            )

    def utt_id(self, index: int) -> str:
        return os.path.splitext(os.fsdecode(self._names[index]))[0]

    def load_item(self, index: int) -> Item:
        config = self.config
        path = os.path.join(self.folder, os.fsdecode(self._names[index]))
        samples = read_audio(path, config.sample_rate, stop=config.window_samples)
        if not len(samples):  # resampling can round a sample or two away
            samples = np.zeros(1, np.float32)
        mel = log_mel(within_full_scale(samples, path), config)
        length = mel.shape[1]
        if missing := config.max_mel_frames - length:
            mel = np.pad(mel, ((0, 0), (0, missing)), constant_values=SILENCE)
        labels = label_path(path)
        starts, ends = (self._mark(index, part, length, labels) for part in read_offsets(labels))
        return {
            "mels": torch.from_numpy(mel),
            "labels_start": starts,
            "labels_end": ends,
            "length": length,
        }

    def collate(self, items: Sequence[Item]) -> Batch:
        lengths = [item["length"] for item in items]
        frames = max(lengths)
        slots = self.config.slot_count(frames)
        return {
            "net_input": {
                "mels": torch.stack([item["mels"][:, :frames] for item in items]),
                "lengths": torch.tensor(lengths),
            },
            "labels_start": torch.stack([item["labels_start"][:slots] for item in items]),
            "labels_end": torch.stack([item["labels_end"][:slots] for item in items]),
        }

    def _mark(self, index: int, offsets: np.ndarray, frames: int, path: str) -> torch.Tensor:
        config = self.config
        if (offsets > self._samples[index]).any():
            logger.warning(
                "%s: offset %d lies past the clip's %d samples; offsets count at its own %d Hz",
                *(path, offsets.max(), self._samples[index], self._rates[index]),
            )
        slots = offsets * config.sample_rate // (self._rates[index] * config.slot_samples)
        labels = np.zeros(config.slot_count(config.max_mel_frames), np.int64)
        labels[slots[slots < config.slot_count(frames)]] = 1
        return torch.from_numpy(labels)


def _list_clips(folder: str) -> list[str]:
    fix = "Write it with `fairseq-speech prepare stop_prediction`, or correct the path."
    try:
        # Hidden files are unfinished outputs, or macOS's `._NAME.wav`.
        files = {name for name in os.listdir(folder) if not name.startswith(".")}
    except OSError as error:
        raise DataError(f"cannot be listed ({error.strerror})", path=folder, fix=fix) from error
    clips: dict[str, str] = {}
    for name in sorted(name for name in files if name.lower().endswith((".wav", ".flac"))):
        if (twin := clips.setdefault(label_path(name), name)) != name:
            raise DataError(f"{twin} and {name} share labels", path=folder, fix="Keep one of them.")
    if not clips:
        raise DataError("holds no .wav or .flac (sub-folders do not count)", path=folder, fix=fix)
    if missing := [labels for labels in clips if labels not in files]:
        raise DataError(
            f"has no {missing[0]} beside it ({len(missing)} of {len(clips)} clips lack labels)",
            path=os.path.join(folder, clips[missing[0]]),
            fix="Add the labels, or move the clip away.",
        )
    if orphans := sorted(name for name in files - clips.keys() if name.endswith("_se.pth")):
        logger.warning(
            "%s: %d label files have no clip, such as %s", folder, len(orphans), orphans[0]
        )
    return list(clips.values())
