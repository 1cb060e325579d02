"""Lip video, filterbanks and labels."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens

from ...data.dataset import Batch, Item, SpeechDataset
from ...data.memory import empty_batch
from ...data.packs import PackSpec, file_digest
from ...dsp import filterbank
from ...dsp.image import Crop, copy_crop, draw_crop, grey_level_table, scale_into
from ...formats.arrays.pack_shard import Record, narrowest
from ...problems import ConfigError
from ..config import MODALITIES, VIDEO_FPS, AVHubertTaskConfig
from .features import audio_frames
from .labels import LabelFile, crop_frame_labels
from .manifest import Manifest
from .media import TOLERATED_FRAMES, Media
from .noise import NoiseMixer
from .vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_ROWS_PER_VIDEO_FRAME = filterbank.RATE // filterbank.HOP // VIDEO_FPS


class AVHubertDataset(SpeechDataset):
    """The rows of `{split}.tsv` that pass the length filters.

    B is the batch size, T frames, F = 26 x `stack_order_audio`, S = `image_crop_size`, U labels.

    An item has `id`, `fid` (the utterance id), `audio_source` (float32 [T, F]), `video_source`
    (float32 [T, S, S, 1]) and `label_list` (int64 [U] for each label file). A batch has::

        id, utt_id
        net_input
            source
                audio           float32 [B, F, T]
                video           float32 [B, 1, T, S, S]; with `uint8_video` unscaled uint8, and
                grey_levels     float32 [256], what each level is to be scaled to
            padding_mask        bool [B, T], true on padding
            prev_output_tokens  int64 [B, U], `target` with </s> moved to the front (`is_s2s` only)

        with frame labels, one entry for each label file:
        target_list             int64 [B, U]
        target_lengths_list     int64 [B]
        ntokens_list            int

        with `single_target`, for the first file: target, target_lengths, ntokens

    A modality that is not asked for is None. Padding is on the right: zeros, or <pad> in labels.
    """

    pack_name = "av_hubert"

    def __init__(
        self,
        config: AVHubertTaskConfig,
        split: str,
        vocabularies: Sequence[Vocabulary],
        *,
        training: bool,
    ) -> None:
        super().__init__(config, split, training=training)
        config.check_for_loading()
        self.config = config
        self._has_audio, self._has_video = (name in config.modalities for name in MODALITIES)
        self.manifest = Manifest(os.path.join(config.data, f"{split}.tsv"))
        self.media = Media(self.manifest, config)
        self._labels = [
            LabelFile(
                os.path.join(config.label_folder, f"{split}.{name}"),
                self.manifest,
                vocabulary,
                rate=rate,
                append_eos=config.is_s2s,
                in_memory=config.store_labels,
            )
            for name, rate, vocabulary in zip(config.labels, config.label_rates, vocabularies)
        ]
        self._has_transcripts = any(labels.is_transcript for labels in self._labels)
        self._select_rows()
        self.open_pack()
        self._frames = self.manifest.frames[self.rows]
        longest = int(self._frames.argmax())
        self._refuse_cropped_transcript(longest, self._frames[longest])
        self.sizes = np.minimum(self._frames, config.trim_size or self._frames[longest])
        noisy = config.noise_prob > 0 and self._has_audio
        self._noise = NoiseMixer(config, split) if noisy else None
        self._video_type: type = np.uint8 if config.uint8_video else np.float32
        self._grey_levels = grey_level_table(config.image_mean, config.image_std)
        has_both = self._has_audio and self._has_video
        if has_both and config.stack_order_audio != _ROWS_PER_VIDEO_FRAME:
            logger.warning(
                "with stack_order_audio=%d, audio frames do not line up with 25 fps video, and are "
                "cut or padded to its length. Set stack_order_audio=4.",
                config.stack_order_audio,
            )

    def utt_id(self, index: int) -> str:
        return self.manifest[self.rows[index]].utt_id

    def transcript(self, index: int) -> str | None:
        """The words of the first label file, untouched by the dictionary."""
        if not (self._labels and self._labels[0].is_transcript):
            return None
        return self._labels[0].vocabulary.reference(self._labels[0].text(self.rows[index]))

    def sort_keys(self) -> np.ndarray:
        return self._frames

    def seconds(self, batch: Batch) -> float:
        per_second = VIDEO_FPS * _ROWS_PER_VIDEO_FRAME / self.config.stack_order_audio
        return self.padding(batch)[0] / (VIDEO_FPS if self._has_video else per_second)

    def padding(self, batch: Batch) -> tuple[int, int]:
        mask = batch["net_input"]["padding_mask"]
        return int((~mask).sum()), mask.numel()

    def pack_spec(self) -> PackSpec:
        fields = ["video"] * self._has_video + ["filterbank", "samples"] * self._has_audio
        rows = file_digest(self.manifest.path, skipped_lines=1)  # the root may move
        return PackSpec(fields, {}, {"the manifest": rows})

    def pack_item(self, index: int) -> Record:
        """Whole frames, for any crop; unstacked rows; and the samples, for noise."""
        with self.media.citing(row := self.rows[index]):
            record = self.media.decode(row)
        if self._has_audio:
            record["filterbank"] = filterbank.log_filterbank(record["samples"])
            record["samples"] = narrowest(record["samples"], np.int16)
        return record

    def load_item(self, index: int) -> Item:
        item = self.load_for_collate(index)
        item["fid"] = self.utt_id(index)
        if self._has_audio:
            item["audio_source"] = torch.from_numpy(self._audio_frames(item))
            del item["sound"]
        if self._has_video:
            size = self.config.image_crop_size
            shape = len(item["video_source"]), size, size
            clip: np.ndarray = np.empty(shape, self._video_type)
            self._write_clip(clip, item["video_source"], item.pop("crop"))
            item["video_source"] = torch.from_numpy(clip[..., None])
        return item

    def load_for_collate(self, index: int) -> Item:
        """Whole uint8 frames with their `crop`, and the `sound` that the audio frames come from.

        `collate` finishes both. Between two decodings, which flush the caches, that costs double.
        """
        with self.media.citing(row := self.rows[index]):
            if self.pack is None:
                record = self.media.decode(row)
            else:
                record = self.pack[row]
                self.media.check(row, {field: array.shape for field, array in record.items()})
            clip = record["video"] if self._has_video else None
            sound = self._sound(index, record) if self._has_audio else None
        labels = [labels[row] for labels in self._labels]
        item: Item = {"video_source": clip, "audio_source": None, "label_list": labels}
        if sound is not None:
            item["sound"] = sound
        if clip is not None:
            rng = self.draw(index, "image") if self.training and self.config.image_aug else None
            item["crop"] = draw_crop(clip.shape[1:], self.config.image_crop_size, rng)
        return item

    def collate(self, items: Sequence[Item]) -> Batch:
        config = self.config
        audio = [self._audio_frames(item) for item in items]
        video = [item["video_source"] for item in items]
        lengths = [len(source) for source in (video if audio[0] is None else audio)]
        frames = max(lengths) if config.pad_audio else min(lengths)
        frames = min(frames, config.trim_size or frames)
        starts = [self._crop_start(item["id"], n, frames) for item, n in zip(items, lengths)]
        windows = [slice(start, start + frames) for start in starts]
        source = {
            "audio": None if audio[0] is None else _stack_audio(audio, windows, frames),
            "video": None if video[0] is None else self._stack_video(items, windows, frames),
        }
        if config.uint8_video and self._has_video:
            source["grey_levels"] = torch.tensor(self._grey_levels)
        padding_mask = torch.from_numpy(np.arange(frames) >= np.array(lengths)[:, None])
        batch: Batch = {"net_input": {"source": source, "padding_mask": padding_mask}}
        if self._labels:
            self._add_targets(batch, items, starts, frames)
        elif config.single_target:
            batch["target"] = None  # fairseq-generate looks for the key
        return batch

    def _select_rows(self) -> None:
        config, frames = self.config, self.manifest.frames
        drop = {"with no frames": frames == 0}
        if config.min_sample_size is not None:
            drop[f"below min_sample_size={config.min_sample_size}"] = (
                frames < config.min_sample_size
            )
        if config.max_sample_size is not None:
            drop[f"above max_sample_size={config.max_sample_size}"] = (
                frames > config.max_sample_size
            )
        for labels in [] if self._has_transcripts else self._labels:
            mismatched = labels.misfits(frames / config.sample_rate)
            if mismatched.any():
                row = int(mismatched.argmax())
                reason = (
                    f"whose duration differs from {labels.path} by 0.1 s or more (line "
                    f"{self.manifest[row].line}: {frames[row]} frames at "
                    f"sample_rate={config.sample_rate}, {labels.counts[row]} labels at "
                    f"label_rate={labels.rate:g})"
                )
                drop[reason] = mismatched
        fix = "Check the limits and rates; sample_rate is that of the frame counts, usually 25."
        self.keep_rows(self.manifest.path, len(frames), drop, fix)

    def _refuse_cropped_transcript(self, index: int, frames: int) -> None:
        limit = self.config.trim_size
        if self._has_transcripts and limit is not None and frames > limit:
            raise ConfigError(
                f"would be cropped to {limit} frames while its transcript stays whole",
                path=self.manifest.path,
                line=self.manifest[self.rows[index]].line,
                item=self.utt_id(index),
                fix="Raise max_trim_sample_size, or drop long items with max_sample_size.",
            )

    def _sound(self, index: int, record: Record) -> np.ndarray:
        """The samples with their noise, or a pack's filterbank rows if they are still right."""
        if self._noise is not None:
            clean = record["samples"].astype(np.float32, copy=False)
            if (noisy := self._noise(clean, self.draw(index, "noise"))) is not clean:
                return noisy
        return record.get("filterbank", record["samples"])

    def _audio_frames(self, item: Item) -> Any:
        if "sound" not in item:
            return item["audio_source"]
        sound, clip = item["sound"], item["video_source"]
        rows = filterbank.log_filterbank(sound) if sound.ndim == 1 else sound
        return audio_frames(rows, self.config, None if clip is None else len(clip))

    def _crop_start(self, index: int, length: int, frames: int) -> int:
        if length <= frames:
            return 0
        self._refuse_cropped_transcript(index, length - TOLERATED_FRAMES)
        if not self.config.random_crop:
            return 0
        return int(self.draw(index, "crop").integers(length - frames, endpoint=True))

    def _stack_video(
        self, items: Sequence[Item], windows: Sequence[slice], frames: int
    ) -> torch.Tensor:
        size, first = self.config.image_crop_size, items[0]
        shape = (size, size) if "crop" in first else first["video_source"].shape[1:3]
        batch = empty_batch(len(items), frames, *shape, dtype=self._video_type)
        for out, item, window in zip(batch.numpy(), items, windows):
            clip = item["video_source"][window]
            if "crop" in item:
                self._write_clip(out[: len(clip)], clip, item["crop"])
            else:
                out[: len(clip)] = clip.numpy()[..., 0]
            out[len(clip) :] = 0
        return batch.unsqueeze(1)

    def _write_clip(self, out: np.ndarray, clip: np.ndarray, crop: Crop) -> None:
        levels = out if out.dtype == np.uint8 else np.empty(out.shape, np.uint8)
        copy_crop(levels, clip, crop)
        if levels is not out:
            scale_into(out, levels, self._grey_levels)

    def _add_targets(
        self, batch: Batch, items: Sequence[Item], starts: Sequence[int], frames: int
    ) -> None:
        config = self.config
        targets, lengths = [], []
        for position, labels in enumerate(self._labels):
            rows = [item["label_list"][position] for item in items]
            if not labels.is_transcript:
                per_frame, equal = labels.rate / config.sample_rate, not config.pad_audio
                rows = crop_frame_labels(
                    rows, starts, frames, per_frame=per_frame, equal_length=equal
                )
            pad = labels.vocabulary.dictionary.pad()
            targets.append(collate_tokens(rows, pad))
            lengths.append(torch.tensor([len(row) for row in rows]))
            if config.is_s2s and position == 0:
                shifted = collate_tokens(rows, pad, move_eos_to_beginning=True)
                batch["net_input"]["prev_output_tokens"] = shifted
        counts = [int(row_lengths.sum()) for row_lengths in lengths]
        if config.single_target:
            batch.update(target=targets[0], target_lengths=lengths[0], ntokens=counts[0])
        else:
            batch.update(target_list=targets, target_lengths_list=lengths, ntokens_list=counts)


def _stack_audio(
    features: Sequence[torch.Tensor | np.ndarray], windows: Sequence[slice], frames: int
) -> torch.Tensor:
    batch = np.zeros((len(features), features[0].shape[1], frames), np.float32)
    for out, rows, window in zip(batch, features, windows):
        kept = np.asarray(rows)[window]
        out[:, : len(kept)] = kept.T
    return torch.from_numpy(batch)
