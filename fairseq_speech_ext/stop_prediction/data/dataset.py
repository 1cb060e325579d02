"""Clips of read speech with their sentence starts and ends."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...api import (
    Batch,
    Item,
    PackSpec,
    SpeechDataset,
    file_stamp,
    integers,
    lazy_values,
    listing_digest,
    pad_batch,
    scan_headers,
)
from ...formats.arrays.fields import LazyArray, Record
from ...formats.audio.clips import AudioInfo, audio_info, read_audio
from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...problems import DataError, Problems
from ..config import StopPredictionTaskConfig
from .features import SILENCE, log_mel, within_full_scale
from .labels import label_path, read_offsets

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


class StopPredictionDataset(SpeechDataset):
    """Log-mels of clips, with labels for where sentences start and end.

    The clips are `{data}/{split}/NAME.wav`, each with `NAME_se.pth`. Nothing is augmented.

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
    repeats_without_epoch = False

    def __init__(
        self,
        config: StopPredictionTaskConfig,
        split: str,
        *,
        training: bool,
        problems: Problems | None = None,
    ) -> None:
        super().__init__(config, split, training=training, problems=problems)
        self.config = config
        self.folder = os.path.join(config.data, split)
        self.index = self.source.index
        self._samples, self._rates = self.index["samples"], self.index["rates"]
        every_clip: Any = self._samples, self._rates, 1
        resampled: Any = AudioInfo(*every_clip).samples_at(config.sample_rate)
        frames = 1 + resampled // config.hop_length
        self.sizes = np.minimum(frames, config.max_mel_frames)
        self.problems.note(f"{self.folder}: {len(frames)} clips", logging.INFO)
        self._report_long_clips(frames)

    def utt_id(self, index: int) -> str:
        return os.path.splitext(self._name(index))[0]

    def item_seconds(self, most: int) -> np.ndarray:
        return self._samples / self._rates

    def pack_spec(self) -> PackSpec:
        names = sorted(_list_files(self.folder)) if os.path.isdir(self.folder) else []
        labels = [name for name in names if name.endswith(_LABEL_SUFFIX)]
        kinds = {"the clips": sorted({*names} - {*labels}), "the labels": labels}
        sources = {kind: listing_digest(self.folder, files) for kind, files in kinds.items()}
        settings = {key: getattr(self.config, key) for key in _FEATURE_KEYS}
        return PackSpec(["mels", *_LABELS], settings, sources)

    def source_files(self, row: int) -> dict[str, str]:
        return {"audio": self.clip_path(row), "labels": label_path(self.clip_path(row))}

    def read_record(self, row: int) -> Record:
        """Return the mels, and the labels as sample offsets, which suit any `label_compaction`."""
        config, path = self.config, self.clip_path(row)
        samples = read_audio(path, config.sample_rate, stop=config.window_samples)
        if not len(samples):  # resampling can round a sample or two away
            samples = np.zeros(1, np.float32)
        record = dict(zip(_LABELS, self.offsets(row)))
        return {"mels": log_mel(within_full_scale(samples, path), config), **record}

    def clip_path(self, index: int) -> str:
        return os.path.join(self.folder, self._name(index))

    def offsets(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sentence starts and ends, in the clip's own samples."""
        path = label_path(self.clip_path(index))
        pair = read_offsets(path)
        if (last := max(offsets.max(initial=0) for offsets in pair)) > self._samples[index]:
            raise DataError(
                f"offset {last} lies past the clip's {self._samples[index]} samples",
                path=path,
                fix=f"Count from the clip's start, at its own {self._rates[index]} Hz.",
            )
        return pair

    def load_item(self, index: int) -> Item:
        with self.source.open(index) as record:
            stored, offsets = record["mels"], {key: np.asarray(record[key]) for key in _LABELS}
        bands, length = stored.shape

        def fill(out: np.ndarray, window: range) -> None:
            if window == range(length):  # as a batch wants it
                stored.write(out, range(bands))
            else:
                real = np.asarray(stored)[:, window.start : window.stop]
                out[:, : real.shape[1]], out[:, real.shape[1] :] = real, SILENCE

        mels = LazyArray((bands, self.config.max_mel_frames), fill, axis=-1)
        labels = {key: torch.from_numpy(self._mark(index, offsets[key], length)) for key in _LABELS}
        return Item(mels=mels, **labels, length=length)

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        lengths = lazy_values(items, "length")
        windows = list(map(range, lengths))
        mels = pad_batch(lazy_values(items, "mels"), windows=windows, axis=-1, fill=SILENCE)
        slots = self.config.slot_count(max(lengths))
        labels = {
            key: torch.stack(lazy_values(items, key))[:, :slots].contiguous() for key in _LABELS
        }
        return {"net_input": {"mels": mels, "lengths": integers(lengths)}, **labels}

    def _report_long_clips(self, frames: np.ndarray) -> None:
        """Refuse whole chapters in place of clips. A window that the user shortened is meant."""
        window = self.config.max_mel_frames
        if not (long := np.flatnonzero(frames > _USUAL_EXCESS * window)).size:
            return
        problem = (
            f"only the first {window} frames of a clip are used, but {len(long)} are longer "
            f"({self._name(long[0])} has {frames[long[0]]})"
        )
        fix = "Raise max_mel_frames, or cut them with `fairseq-speech prepare stop_prediction`."
        is_shortened = window < StopPredictionTaskConfig.max_mel_frames
        if not is_shortened and self.sizes.sum() < frames.sum() / 2:
            raise DataError(f"would lose most of its audio: {problem}", path=self.folder, fix=fix)
        self.problems.warn(f"{self.folder}: {problem}. {fix}")

    def _name(self, index: int) -> str:
        return os.fsdecode(self.index["names"][index])

    def scan_files(self) -> dict[str, np.ndarray]:
        names = _list_clips(self.folder, self.problems)

        def read(position: int) -> list[tuple[int, int]]:
            return [audio_info(os.path.join(self.folder, names[position]))[:2]]

        stamps = (file_stamp(os.path.join(self.folder, name)) for name in names)
        kept, columns = scan_headers(f"clips {self.folder}", stamps, read, self.problems)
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
    suffixes = (*AUDIO_SUFFIXES, _LABEL_SUFFIX)
    return {name for name in names if name.lower().endswith(suffixes) and name[0] != "."}


def _list_clips(folder: str, problems: Problems) -> list[str]:
    files = _list_files(folder)
    clips: dict[str, str] = {}
    names = choose_recordings(sorted(n for n in files if n.lower().endswith(AUDIO_SUFFIXES)))
    # Without labels, a file in another format is likely the recording that the clips came from.
    sources = {
        n for n in names if not n.lower().endswith((".wav", ".flac")) and label_path(n) not in files
    }
    if sources:
        problems.warn(
            f"{folder}: passing over {len(sources)} files without labels, such as {min(sources)}"
        )
    for name in (name for name in names if name not in sources):
        if (twin := clips.setdefault(label_path(name), name)) != name:
            raise DataError(f"{twin} and {name} share labels", path=folder, fix="Keep one of them.")
    if not clips:
        raise DataError(
            "holds no .wav, .flac or other audio with labels (sub-folders do not count)",
            path=folder,
            fix=_PREPARE,
        )
    missing = [labels for labels in clips if labels not in files]
    for labels in missing:
        problems.report(
            DataError(
                f"has no {labels} beside it ({len(missing)} of {len(clips)} clips lack labels)",
                path=os.path.join(folder, clips[labels]),
                fix="Add the labels, or move the clip away.",
            )
        )
    orphans = sorted(name for name in files - clips.keys() if name.endswith(_LABEL_SUFFIX))
    for name in orphans if problems.skips else ():
        problems.report(DataError("has no clip beside it", path=os.path.join(folder, name)))
    if orphans and not problems.skips:
        problems.warn(f"{folder}: {len(orphans)} label files have no clip, such as {orphans[0]}")
    return [name for labels, name in clips.items() if labels in files]
