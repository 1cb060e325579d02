"""Lip video, filterbanks and labels."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens

from ...api import (
    Batch,
    Item,
    PackSpec,
    SpeechDataset,
    file_digest,
    find_transform,
    integers,
    keyed_generator,
    lazy_values,
    pad_batch,
)
from ...dsp import filterbank
from ...dsp.image import Crop, draw_crop
from ...formats.arrays.fields import Field, LazyArray, as_field
from ...kernels import kernels
from ...kernels.reference import grey_level_table
from ...problems import ConfigError, Problems
from ..config import MODALITIES, TRANSCRIPT_RATE, VIDEO_FPS, AVHubertTaskConfig
from .augmentation import masked_audio, masked_video
from .corruption import corrupt
from .expectations import TOLERATED_FRAMES
from .label_origin import mislabelled_rows
from .label_processor import LabelProcessor
from .labels import LabelFile, crop_frame_labels
from .manifest import Manifest
from .media import Media
from .noise import NoiseMixer, noise_list_path
from .vocabulary import Vocabulary
from .waveform import as_waveform, collate_waveforms, transformed

_ROWS_PER_VIDEO_FRAME = filterbank.RATE // filterbank.HOP // VIDEO_FPS


class AVHubertDataset(SpeechDataset):
    """The rows of `{split}.tsv` that pass the length filters.

    B is the batch size, T frames, F = 26 x `stack_order_audio`, S = `image_crop_size`, U labels.

    An item has `fid` (the utterance id), `audio_source` (float32 [T, F]), `video_source`
    (float32 [T, S, S, 1]), `label_list` (int64 [U] for each label file), and its `extra_inputs`.
    A batch has::

        id, utt_id
        net_input
            source
                audio           float32 [B, F, T]
                video           float32 [B, 1, T, S, S]; with `uint8_video` unscaled uint8, and
                grey_levels     float32 [256], what each level is to be scaled to, and
                masked_frames   bool [B, T], the frames to zero then (`video_time_masks` only)
            padding_mask        bool [B, T], true on padding
            prev_output_tokens  int64 [B, U], `target` with </s> moved to the front (`is_s2s` only)

        with frame labels, one entry for each label file:
        target_list             int64 [B, U]
        target_lengths_list     int64 [B]
        ntokens_list            int

        with `single_target`, for the first file: target, target_lengths, ntokens

        with `extra_inputs`:
        waveform                float32 [B, samples] at 16 kHz in [-1, 1], as the filterbank saw it
        waveform_lengths        int64 [B]
        text                    B strings, the lines of `{split}.wrd`

    A modality that is not asked for is None. Padding is on the right: zeros, or <pad> in labels.
    """

    pack_name = "av_hubert"
    _label_file = LabelFile

    def __init__(
        self,
        config: AVHubertTaskConfig,
        split: str,
        vocabularies: Sequence[Vocabulary],
        *,
        training: bool,
        problems: Problems | None = None,
    ) -> None:
        super().__init__(config, split, training=training, problems=problems)
        self._use_inputs(config)
        manifest_path, label_paths, _ = self._list_paths()
        self.manifest = Manifest(manifest_path, self.problems)
        self.media = Media(self.manifest, config)
        self._labels = [
            self._label_file(
                path,
                self.manifest,
                vocabulary,
                rate=rate,
                append_eos=config.is_s2s,
                in_memory=config.store_labels,
            )
            for path, rate, vocabulary in zip(label_paths, config.label_rates, vocabularies)
        ]
        self.label_processors = [LabelProcessor(each, config.is_s2s) for each in vocabularies]
        for labels in self._labels:
            labels.check_tokens(self.problems, training=training)
            for _, error in mislabelled_rows(labels, self.manifest, self.problems):
                self.problems.reject(error)
        self._has_transcripts = any(labels.is_transcript for labels in self._labels)
        self._texts = None
        if "text" in config.extra_inputs:
            path = os.path.join(config.label_folder, f"{split}.wrd")
            self._texts = LabelFile(path, self.manifest, Vocabulary([]), rate=TRANSCRIPT_RATE)
        self._select_rows()
        self._frames = self.manifest.frames[self.rows]
        longest = int(self._frames.argmax())
        if self._texts is not None and not config.pad_audio and np.ptp(self._frames):
            cause = "batches would be cropped to their shortest item while their text stays whole"
            raise ConfigError(cause, fix="Set pad_audio=true.")
        self._refuse_cropped_transcript(longest, self._frames[longest])
        self.sizes = np.minimum(self._frames, config.trim_size or self._frames[longest])
        self._waveform_transform: Any = None
        if training and config.waveform_transform is not None:
            self.use_waveform_transform(config.waveform_transform)
        self._video_type: type = np.uint8 if config.uint8_video else np.float32
        self._grey_levels = grey_level_table(config.image_mean, config.image_std)
        has_both = self._has_audio and self._has_video
        if has_both and config.stack_order_audio != _ROWS_PER_VIDEO_FRAME:
            self.problems.warn(
                f"with stack_order_audio={config.stack_order_audio}, audio frames do not line up "
                "with 25 fps video, and are cut or padded to its length. Set stack_order_audio=4."
            )

    def with_inputs(self, config: AVHubertTaskConfig) -> AVHubertDataset:
        """Return a view of these rows and records with other noise, corruption or modalities."""
        view = copy.copy(self)
        view._use_inputs(config)
        return view

    def use_waveform_transform(self, transform: Any) -> None:
        """Pass each item's samples through a user's function, as a training set does by itself."""
        find_transform(transform, "waveform_transform")  # a wrong name fails now, not in a worker
        self._waveform_transform = transform

    def utt_id(self, index: int) -> str:
        return self.manifest.utt_id(self.rows.item(index))

    def transcript(self, index: int) -> str | None:
        """Return the words of the first label file, untouched by the dictionary."""
        if not (self._labels and self._labels[0].is_transcript):
            return None
        return self._labels[0].vocabulary.reference(self._labels[0].text(self.rows[index]))

    def sort_keys(self) -> np.ndarray:
        return self._frames

    def item_seconds(self, most: int) -> np.ndarray:
        listed = self.config.sample_rate  # the default, 16000, stands for "not set"
        return self._frames / (listed if listed <= VIDEO_FPS * _ROWS_PER_VIDEO_FRAME else VIDEO_FPS)

    def pack_spec(self) -> PackSpec:
        fields = ["video"] * self._has_video + ["filterbank"] * self._has_audio
        fields += ["samples"] * ("audio" in self.config.media)
        rows = file_digest(self.manifest.path, skipped_lines=1)  # the root may move
        return PackSpec(fields, {}, {"the manifest": rows}, {"samples": np.int16})

    def source_files(self, row: int) -> dict[str, str]:
        return {name: getattr(self.manifest[row], name) for name in self.config.media}

    def read_record(self, row: int) -> dict[str, Any]:
        """Return whole frames, for any crop; unstacked filterbanks; and the samples, for noise."""
        with self.media.citing(row):
            record: dict[str, Any] = self.media.decode(row)
        if self._has_audio:
            record["filterbank"] = _lazy_filterbank(record["samples"])
        return record

    def load_item(self, index: int) -> Item:
        """Leave video and audio lazy: between two decodings the caches are cold."""
        row, name, video, audio = self.rows.item(index), self.utt_id(index), None, None
        with self.source.open(row) as record, self.media.citing(row):
            shapes = {field: values.shape for field, values in record.items()}
            self.media.check(row, shapes)  # a pack was made under other settings
            if self._has_video:
                video = self._lazy_video(index, record["video"])
            if self._has_audio or self._has_waveform:
                samples = self.augmented_samples(index, clean := record["samples"])
            if self._has_audio:
                rows = record["filterbank"] if samples is clean else _lazy_filterbank(samples)
                audio = self._lazy_audio(rows, None if video is None else len(video))
        self._refuse_cropped_transcript(index, len(video or audio or ()) - TOLERATED_FRAMES)
        labels = [labels[row] for labels in self._labels]
        item = Item(
            utt_id=name, fid=name, video_source=video, audio_source=audio, label_list=labels
        )
        config, draw = self.config, partial(self.draw, index)
        if self._has_waveform:
            end = None if video is None else len(video) * config.frame_samples
            item["waveform"] = torch.from_numpy(as_waveform(samples)[:end])
        if self._texts is not None:
            item["text"] = self._texts.text(row).strip()
        if self.training and audio and (config.audio_time_masks or config.frequency_masks):
            item.update(masked_audio(audio, config, draw))
        if self.training and video and config.video_time_masks:
            item.update(masked_video(video, config, draw, self._grey_levels))
        return item

    def augmented_samples(self, index: int, samples: Any) -> Any:
        """Apply noise and then `waveform_transform`. Without either, `samples` come back unread."""
        if (noisy := self.with_noise(index, samples)) is not None:
            samples = noisy
        if self._waveform_transform is None:
            return samples
        transform, rng = find_transform(self._waveform_transform), self.draw(index, "waveform")
        return transformed(samples, transform, rng, self.utt_id(index))

    def with_noise(self, index: int, samples: Any) -> np.ndarray | None:
        """Return the item's samples with its noise, or None if it gets none."""
        if self._noise is None:
            return None
        noisy = self._noise(samples, self.draw(index, "noise"), self.problems)
        return None if noisy is samples else noisy

    def crop_start(self, item: dict[str, Any], length: int, frames: int) -> int:
        """Return where an item of `length` frames starts in a batch of `frames`."""
        if length <= frames or not self.config.random_crop:
            return 0
        rng = keyed_generator(*item["draw_key"], "crop")
        return int(rng.integers(length - frames, endpoint=True))

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        config = self.config
        audio, video = lazy_values(items, "audio_source"), lazy_values(items, "video_source")
        lengths = [len(source) for source in (video if audio[0] is None else audio)]
        frames = max(lengths) if config.pad_audio else min(lengths)
        frames = min(frames, config.trim_size or frames)
        starts = [self.crop_start(item, length, frames) for item, length in zip(items, lengths)]
        windows = [range(n)[start : start + frames] for start, n in zip(starts, lengths)]
        source: dict[str, Any] = {"audio": None, "video": None}
        if audio[0] is not None:
            by_time = pad_batch(audio, windows=windows).numpy()
            source["audio"] = pad_batch(by_time.swapaxes(1, 2))  # torch transposes far more slowly
        if video[0] is not None:
            source["video"] = pad_batch(video, windows=windows).squeeze(-1).unsqueeze(1)
        if config.uint8_video and self._has_video:
            source["grey_levels"] = torch.from_numpy(self._grey_levels.copy())
            if any("masked_frames" in item for item in items):
                masks = [i.get("masked_frames", np.zeros(n, bool)) for i, n in zip(items, lengths)]
                source["masked_frames"] = pad_batch(masks, windows=windows)
        padding_mask = torch.from_numpy(np.arange(frames) >= np.array(lengths)[:, None])
        batch: Batch = {"net_input": {"source": source, "padding_mask": padding_mask}}
        if self._has_waveform:
            waveforms = lazy_values(items, "waveform")
            batch.update(collate_waveforms(waveforms, lengths, windows, config.frame_samples))
        if self._texts is not None:
            batch["text"] = lazy_values(items, "text")
        if self._labels:
            self._add_targets(batch, items, starts, frames)
        elif config.single_target:
            batch["target"] = None  # fairseq-generate looks for the key
        return batch

    def _use_inputs(self, config: AVHubertTaskConfig) -> None:
        config.check_for_loading()
        self.config, self._has_waveform = config, "waveform" in config.extra_inputs
        self._has_audio, self._has_video = (name in config.modalities for name in MODALITIES)
        path = self._list_paths()[2]
        self._noise = NoiseMixer(config, path, self.problems) if config.adds_noise else None

    def _list_paths(self) -> tuple[str, list[str], str]:
        """Return the paths of the manifest, the label files and the noise list."""
        config, split = self.config, self.split
        labels = [os.path.join(config.label_folder, f"{split}.{name}") for name in config.labels]
        return os.path.join(config.data, f"{split}.tsv"), labels, noise_list_path(config, split)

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
            mismatched = labels.mismatched_rows(frames / config.sample_rate)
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
        for labels in self._labels:
            labels.require_rate(frames / config.sample_rate)

    def _refuse_cropped_transcript(self, index: int, frames: int) -> None:
        limit, has_text = self.config.trim_size, self._has_transcripts or self._texts is not None
        if has_text and limit is not None and frames > limit:
            raise ConfigError(
                f"would be cropped to {limit} frames while its transcript stays whole",
                path=self.manifest.path,
                line=self.manifest[self.rows[index]].line,
                item=self.utt_id(index),
                fix="Raise max_trim_sample_size, or drop long items with max_sample_size.",
            )

    def _lazy_audio(self, log_energies: Field, video_frames: int | None) -> LazyArray:
        """Return what `features.audio_frames` gives, to be computed inside the batch."""
        order, normalize = self.config.stack_order_audio, self.config.normalize

        def fill(out: np.ndarray, window: range) -> None:
            rows = out.reshape(-1, filterbank.BANDS)
            real = range(len(log_energies))[window.start * order : window.stop * order]
            log_energies.write(rows[: len(real)], real)
            rows[len(real) :].fill(0)
            if normalize:
                kernels.normalize_rows(out)

        frames = video_frames or -(-len(log_energies) // order)
        return LazyArray((frames, order * filterbank.BANDS), fill)

    def _lazy_video(self, index: int, clip: Field) -> LazyArray:
        config, size = self.config, self.config.image_crop_size
        rng = self.draw(index, "image") if self.training and config.image_aug else None
        crop, scale = draw_crop(clip.shape[1:], size, rng), (config.image_mean, config.image_std)
        if config.video_corruptions:
            frames = np.empty((len(clip), size, size), np.uint8)
            clip.feed(kernels.crop_frames, frames, range(len(clip)), *crop, *scale)
            corrupt(frames, config, self.draw(index, "corruption"))
            clip, crop = as_field(frames), Crop(0, 0, mirror=False)

        def fill(out: np.ndarray, window: range) -> None:
            clip.feed(kernels.crop_frames, out[..., 0], window, *crop, *scale)

        return LazyArray((len(clip), size, size, 1), fill, dtype=self._video_type)

    def _add_targets(
        self, batch: Batch, items: Sequence[dict[str, Any]], starts: Sequence[int], frames: int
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
            targets.append(pad_batch(rows, fill=labels.pad))
            lengths.append(integers(list(map(len, rows))))
            if config.is_s2s and position == 0:
                shifted = collate_tokens(rows, labels.pad, labels.eos, move_eos_to_beginning=True)
                batch["net_input"]["prev_output_tokens"] = shifted
        counts = [int(row_lengths.sum()) for row_lengths in lengths]
        if config.single_target:
            batch.update(target=targets[0], target_lengths=lengths[0], ntokens=counts[0])
        else:
            batch.update(target_list=targets, target_lengths_list=lengths, ntokens_list=counts)


def _lazy_filterbank(samples: np.ndarray) -> LazyArray:
    def fill(out: np.ndarray, window: range) -> None:
        out[:] = filterbank.log_filterbank(samples)[window.start : window.stop]

    return LazyArray((filterbank.frame_count(len(samples)), filterbank.BANDS), fill)
