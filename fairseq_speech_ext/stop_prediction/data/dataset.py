"""Clips of read speech with their sentence starts and ends."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...data.bad_items import BadItems
from ...data.dataset import Batch, Item, SpeechDataset
from ...data.index_cache import file_stamp, scan_headers
from ...data.memory import empty_batch
from ...data.packs import PackSpec, listing_digest
from ...formats.arrays.pack_shard import Record
from ...formats.audio.clips import AudioInfo, audio_info, read_audio
from ...problems import DataError
from ..config import StopPredictionTaskConfig
from .features import SILENCE, log_mel, within_full_scale
from .labels import label_path, read_offsets

logger = logging.getLogger(__name__)

_USUAL_EXCESS = 1.1  # the original builder's clips overrun the window by up to 9%
_FEATURE_KEYS = (
    "max_mel_frames",
    "sample_rate",
    "filter_length",
    "hop_length",
    "n_mel_channels",
    "mel_fmin",
    "mel_fmax",
)
_LABELS = ("labels_start", "labels_end")
_PREPARE = "Write it with `fairseq-speech prepare stop_prediction`, or correct the path."
_LABEL_SUFFIX = "_se.pth"
_CLIP_SUFFIXES = (".wav", ".flac")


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

    pack_name = "stop_prediction"

    def __init__(self, config: StopPredictionTaskConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.folder = os.path.join(config.data, split)
        self.open_pack()
        self.index = self.index or self._scan()
        self._samples, self._rates = self.index["samples"], self.index["rates"]
        every_clip: Any = self._samples, self._rates, 1
        resampled: Any = AudioInfo(*every_clip).samples_at(config.sample_rate)
        frames = 1 + resampled // config.hop_length
        self.sizes = np.minimum(frames, config.max_mel_frames)
        logger.info("%s: %d clips", self.folder, len(frames))
        if (long := np.flatnonzero(frames > _USUAL_EXCESS * config.max_mel_frames)).size:
            logger.warning(
                "%s: only the first %d frames of a clip are used, but %d are longer (%s has %d); "
                "raise max_mel_frames, or cut them with `fairseq-speech prepare stop_prediction`",
                *(self.folder, config.max_mel_frames, len(long)),
                *(self._name(long[0]), frames[long[0]]),
            )

    def utt_id(self, index: int) -> str:
        return os.path.splitext(self._name(index))[0]

    def seconds(self, batch: Batch) -> float:
        return self.padding(batch)[0] * self.config.hop_length / self.config.sample_rate

    def pack_spec(self) -> PackSpec:
        names = sorted(_list_files(self.folder)) if os.path.isdir(self.folder) else []
        labels = [name for name in names if name.endswith(_LABEL_SUFFIX)]
        kinds = {"the clips": sorted({*names} - {*labels}), "the labels": labels}
        sources = {kind: listing_digest(self.folder, files) for kind, files in kinds.items()}
        settings = {key: getattr(self.config, key) for key in _FEATURE_KEYS}
        return PackSpec(["mels", *_LABELS], settings, sources)

    def pack_item(self, index: int) -> Record:
        """The labels are still sample offsets, so any `label_compaction` can use them."""
        config, path = self.config, self.clip_path(index)
        samples = read_audio(path, config.sample_rate, stop=config.window_samples)
        if not len(samples):  # resampling can round a sample or two away
            samples = np.zeros(1, np.float32)
        record = dict(zip(_LABELS, self.offsets(index)))
        return {"mels": log_mel(within_full_scale(samples, path), config), **record}

    def clip_path(self, index: int) -> str:
        return os.path.join(self.folder, self._name(index))

    def offsets(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Sentence starts and ends, in the clip's own samples."""
        path = label_path(self.clip_path(index))
        pair = read_offsets(path)
        for offsets in pair:
            if (offsets > self._samples[index]).any():
                logger.warning(
                    "%s: offset %d lies past the clip's %d samples; offsets count at its own %d Hz",
                    *(path, offsets.max(), self._samples[index], self._rates[index]),
                )
        return pair

    def load_item(self, index: int) -> Item:
        item = self.load_for_collate(index)
        padding = (0, 0), (0, self.config.max_mel_frames - item["length"])
        item["mels"] = np.pad(item["mels"], padding, constant_values=SILENCE)
        return {**item, **{key: torch.from_numpy(item[key]) for key in ("mels", *_LABELS)}}

    def load_for_collate(self, index: int) -> Item:
        """Arrays, and the mel is not padded."""
        record = self.record(index)
        length = record["mels"].shape[1]
        labels = {key: self._mark(index, record[key], length) for key in _LABELS}
        return {"mels": record["mels"], **labels, "length": length}

    def collate(self, items: Sequence[Item]) -> Batch:
        lengths = [item["length"] for item in items]
        mels = empty_batch(len(items), self.config.n_mel_channels, max(lengths))
        for out, item, length in zip(mels.numpy(), items, lengths):
            out[:, :length] = np.asarray(item["mels"])[:, :length]
            out[:, length:] = SILENCE
        slots = self.config.slot_count(max(lengths))
        labels = {key: np.stack([item[key][:slots] for item in items]) for key in _LABELS}
        return {
            "net_input": {"mels": mels, "lengths": torch.tensor(lengths)},
            **{key: torch.from_numpy(values) for key, values in labels.items()},
        }

    def _name(self, index: int) -> str:
        return os.fsdecode(self.index["names"][index])

    def _scan(self) -> dict[str, np.ndarray]:
        names = _list_clips(self.folder, self.bad_items)

        def read(position: int) -> list[tuple[int, int]]:
            return [audio_info(os.path.join(self.folder, names[position]))[:2]]

        stamps = (file_stamp(os.path.join(self.folder, name)) for name in names)
        kept, columns = scan_headers(f"clips {self.folder}", stamps, read, self.bad_items)
        if not len(kept):
            raise DataError("none of its clips can be read", path=self.folder, fix=_PREPARE)
        encoded = np.array([os.fsencode(name) for name in names])
        return {"names": encoded[kept], "samples": columns[0], "rates": columns[1]}

    def _mark(self, index: int, offsets: np.ndarray, frames: int) -> np.ndarray:
        config = self.config
        slots = offsets * config.sample_rate // (self._rates[index] * config.slot_samples)
        labels = np.zeros(config.slot_count(config.max_mel_frames), np.int64)
        labels[slots[slots < config.slot_count(frames)]] = 1
        return labels


def _list_files(folder: str) -> set[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise DataError(
            f"cannot be listed ({error.strerror})", path=folder, fix=_PREPARE
        ) from error
    # Hidden files are unfinished outputs, or macOS's `._NAME.wav`.
    suffixes = (*_CLIP_SUFFIXES, _LABEL_SUFFIX)
    return {name for name in names if name.lower().endswith(suffixes) and name[0] != "."}


def _list_clips(folder: str, bad_items: BadItems) -> list[str]:
    files = _list_files(folder)
    clips: dict[str, str] = {}
    for name in sorted(name for name in files if name.lower().endswith(_CLIP_SUFFIXES)):
        if (twin := clips.setdefault(label_path(name), name)) != name:
            raise DataError(f"{twin} and {name} share labels", path=folder, fix="Keep one of them.")
    if not clips:
        raise DataError(
            "holds no .wav or .flac (sub-folders do not count)", path=folder, fix=_PREPARE
        )
    missing = [labels for labels in clips if labels not in files]
    for labels in missing:
        bad_items.report(
            DataError(
                f"has no {labels} beside it ({len(missing)} of {len(clips)} clips lack labels)",
                path=os.path.join(folder, clips[labels]),
                fix="Add the labels, or move the clip away.",
            )
        )
    orphans = sorted(name for name in files - clips.keys() if name.endswith(_LABEL_SUFFIX))
    for name in orphans if bad_items.skips else ():
        bad_items.report(DataError("has no clip beside it", path=os.path.join(folder, name)))
    if orphans and not bad_items.skips:
        logger.warning(
            "%s: %d label files have no clip, such as %s", folder, len(orphans), orphans[0]
        )
    return [name for labels, name in clips.items() if labels in files]
