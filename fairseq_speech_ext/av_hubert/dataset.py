"""Lip video, filterbanks and labels."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens

from ..core.dataset import Batch, Item, SpeechDataset
from ..core.memory import empty_batch
from ..dsp import filterbank
from ..dsp.image import crop_clip, grey_level_table, scale_into
from ..errors import ConfigError, DataError
from ..formats.audio import INT16_SCALE, read_audio
from ..formats.video import read_grey_video
from .config import VIDEO_FPS, AVHubertTaskConfig
from .labels import LabelFile, crop_frame_labels
from .manifest import Manifest, Row
from .noise import NoiseMixer
from .vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_LABEL_TOLERANCE_SECONDS = 0.1
_TOLERATED_FRAMES = 3
_TOLERATED_SHARE = 0.2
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
                video           float32 [B, 1, T, S, S]
            padding_mask        bool [B, T], true on padding
            prev_output_tokens  int64 [B, U], `target` with </s> moved to the front (`is_s2s` only)

        with frame labels, one entry for each label file:
        target_list             int64 [B, U]
        target_lengths_list     int64 [B]
        ntokens_list            int

        with `single_target`, for the first file: target, target_lengths, ntokens

    A modality that is not asked for is None. Padding is on the right: zeros, or <pad> in labels.
    """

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
        self._manifest = Manifest(os.path.join(config.data, f"{split}.tsv"))
        self._labels = [
            LabelFile(
                os.path.join(config.label_folder, f"{split}.{name}"),
                self._manifest,
                vocabulary,
                rate=rate,
                append_eos=config.is_s2s,
                in_memory=config.store_labels,
            )
            for name, rate, vocabulary in zip(config.labels, config.label_rates, vocabularies)
        ]
        self._has_transcripts = any(labels.is_transcript for labels in self._labels)
        self._rows = self._select_rows()
        self._frames = self._manifest.frames[self._rows]
        longest = int(self._frames.argmax())
        self._refuse_cropped_transcript(longest, self._frames[longest])
        self.sizes = np.minimum(self._frames, config.trim_size or self._frames[longest])
        noisy = config.noise_prob > 0 and "audio" in config.modalities
        self._noise = NoiseMixer(config, split) if noisy else None
        self._grey_levels = grey_level_table(config.image_mean, config.image_std)
        if len(set(config.modalities)) == 2 and config.stack_order_audio != _ROWS_PER_VIDEO_FRAME:
            logger.warning(
                "with stack_order_audio=%d, audio frames do not line up with 25 fps video, and are "
                "cut or padded to its length. Set stack_order_audio=4.",
                config.stack_order_audio,
            )

    def utt_id(self, index: int) -> str:
        return self._manifest[self._rows[index]].utt_id

    def transcript(self, index: int) -> str | None:
        """The words of the first label file, untouched by the dictionary."""
        if not (self._labels and self._labels[0].is_transcript):
            return None
        return self._labels[0].vocabulary.reference(self._labels[0].text(self._rows[index]))

    def sort_keys(self) -> np.ndarray:
        return self._frames

    def load_item(self, index: int) -> Item:
        item = self._load_unscaled(index)
        if (clip := item["video_source"]) is not None:
            scaled = np.empty(clip.shape, np.float32)
            scale_into(scaled, clip.numpy(), self._grey_levels)
            item["video_source"] = torch.from_numpy(scaled)
        return item

    def load_for_collate(self, index: int) -> Item:
        """Video stays uint8 until `collate` scales it straight into the batch."""
        return self._load_unscaled(index)

    def collate(self, items: Sequence[Item]) -> Batch:
        config = self.config
        audio, video = ([item[key] for item in items] for key in ("audio_source", "video_source"))
        lengths = [len(source) for source in (video if audio[0] is None else audio)]
        frames = max(lengths) if config.pad_audio else min(lengths)
        frames = min(frames, config.trim_size or frames)
        starts = [self._crop_start(item["id"], n, frames) for item, n in zip(items, lengths)]
        windows = [slice(start, start + frames) for start in starts]
        source = {
            "audio": None if audio[0] is None else _stack_audio(audio, windows, frames),
            "video": None if video[0] is None else self._stack_video(video, windows, frames),
        }
        padding_mask = torch.arange(frames) >= torch.tensor(lengths)[:, None]
        batch: Batch = {"net_input": {"source": source, "padding_mask": padding_mask}}
        if self._labels:
            self._add_targets(batch, items, starts, frames)
        elif config.single_target:
            batch["target"] = None  # fairseq-generate looks for the key
        return batch

    def _select_rows(self) -> np.ndarray:
        config, frames = self.config, self._manifest.frames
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
            durations = frames / config.sample_rate, labels.counts / labels.rate
            mismatched = np.abs(durations[0] - durations[1]) >= _LABEL_TOLERANCE_SECONDS
            if mismatched.any():
                row = int(mismatched.argmax())
                reason = (
                    f"whose duration differs from {labels.path} by 0.1 s or more (line "
                    f"{self._manifest[row].line}: {frames[row]} frames at "
                    f"sample_rate={config.sample_rate}, {labels.counts[row]} labels at "
                    f"label_rate={labels.rate:g})"
                )
                drop[reason] = mismatched
        fix = "Check the limits and rates; sample_rate is that of the frame counts, usually 25."
        return self.keep_rows(self._manifest.path, len(frames), drop, fix)

    def _refuse_cropped_transcript(self, index: int, frames: int) -> None:
        limit = self.config.trim_size
        if self._has_transcripts and limit is not None and frames > limit:
            raise ConfigError(
                f"would be cropped to {limit} frames while its transcript stays whole",
                path=self._manifest.path,
                line=self._manifest[self._rows[index]].line,
                item=self.utt_id(index),
                fix="Raise max_trim_sample_size, or drop long items with max_sample_size.",
            )

    def _load_unscaled(self, index: int) -> Item:
        position = self._rows[index]
        row = self._manifest[position]
        video = audio = None
        try:
            if "video" in self.config.modalities:
                video = self._load_video(index, row)
            if "audio" in self.config.modalities:
                audio = self._load_audio(index, row, None if video is None else len(video))
        except DataError as error:
            where = self._manifest.path
            raise DataError(str(error), path=where, line=row.line, item=row.utt_id) from error
        return {
            "fid": row.utt_id,
            "video_source": None if video is None else torch.from_numpy(video[..., None]),
            "audio_source": None if audio is None else torch.from_numpy(audio),
            "label_list": [labels[position] for labels in self._labels],
        }

    def _load_video(self, index: int, row: Row) -> np.ndarray:
        clip, size = read_grey_video(row.video), self.config.image_crop_size
        count, height, width = clip.shape
        if min(height, width) < size:
            raise DataError(
                f"its frames are {width}x{height}, smaller than the {size}x{size} crop",
                path=row.video,
                fix="Use larger mouth crops, or lower image_crop_size.",
            )
        self._check_length(row.video, count, self._frames[index])
        augment = self.training and self.config.image_aug
        return crop_clip(clip, size, self.draw(index, "image") if augment else None)

    def _load_audio(self, index: int, row: Row, video_frames: int | None) -> np.ndarray:
        config, listed = self.config, self._frames[index]
        samples = read_audio(row.audio, filterbank.RATE) * INT16_SCALE
        if self._noise is not None:
            samples = self._noise(samples, self.draw(index, "noise"))
        rows = filterbank.stack_frames(filterbank.log_filterbank(samples), config.stack_order_audio)
        # An audio-only manifest may count feature rows instead of video frames.
        if video_frames is not None or abs(len(rows) - listed) > _TOLERATED_FRAMES:
            self._check_length(row.audio, round(len(samples) * VIDEO_FPS / filterbank.RATE), listed)
        if video_frames is not None:
            rows = filterbank.fit_length(rows, video_frames)
        return filterbank.normalize_rows(rows) if config.normalize else rows

    def _check_length(self, path: str, found: int, listed: int) -> None:
        gap = abs(found - listed)
        if gap <= _TOLERATED_FRAMES:
            return
        problem = f"lasts {found} frames at 25 per second, but the manifest says {listed}"
        if gap > _TOLERATED_SHARE * listed:
            raise DataError(problem, path=path, fix="Replace the file or correct the manifest.")
        if not self.config.skip_verify:
            logger.warning("%s: %s; skip_verify=true silences this", path, problem)

    def _crop_start(self, index: int, length: int, frames: int) -> int:
        if length <= frames:
            return 0
        self._refuse_cropped_transcript(index, length - _TOLERATED_FRAMES)
        if not self.config.random_crop:
            return 0
        return int(self.draw(index, "crop").integers(length - frames, endpoint=True))

    def _stack_video(
        self, clips: Sequence[torch.Tensor], windows: Sequence[slice], frames: int
    ) -> torch.Tensor:
        batch = empty_batch(len(clips), frames, *clips[0].shape[1:3])
        for out, clip, window in zip(batch.numpy(), clips, windows):
            kept = clip.numpy()[window, :, :, 0]
            if kept.dtype == np.uint8:
                scale_into(out[: len(kept)], kept, self._grey_levels)
            else:
                out[: len(kept)] = kept
            out[len(kept) :] = 0
        return batch.unsqueeze(1)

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
    features: Sequence[torch.Tensor], windows: Sequence[slice], frames: int
) -> torch.Tensor:
    batch = np.zeros((len(features), features[0].shape[1], frames), np.float32)
    for out, rows, window in zip(batch, features, windows):
        kept = rows.numpy()[window]
        out[:, : len(kept)] = kept.T
    return torch.from_numpy(batch)
