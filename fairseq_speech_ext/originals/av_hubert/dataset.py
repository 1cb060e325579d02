"""The dataset of AV-HuBERT's module `hubert_dataset`."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch import Tensor

from ...api import pad_batch
from ...av_hubert.config import MODALITIES, AVHubertTaskConfig
from ...av_hubert.data import dataset
from ...av_hubert.data.features import read_samples
from ...av_hubert.data.labels import LabelFile
from ...av_hubert.data.media import Media
from ...av_hubert.data.noise import NoiseMixer
from ...av_hubert.data.vocabulary import Vocabulary
from ...data.collation import FetchedItem
from ...dsp import filterbank
from ...formats.table import split_fields
from ...problems import ConfigError, PathLike, Problems
from .._draws import FreshDraws, fresh_seed
from . import utils

_LOADING_HOOKS = ("load_feature", "load_video", "add_noise", "transform")


class AVHubertDataset(FairseqDataset):
    """The rows of a manifest, with the items and batches of `fairseq_speech_ext.AVHubertDataset`.

    Each of `label_processors` turns a label line into a tensor. Without them, labels stay text.
    A script may replace `load_feature`, `load_video`, `add_noise`, `transform` and
    `collater_audio`, and assign to `modalities`, `noise_prob` and `label_list`.
    """

    def __init__(
        self,
        manifest_path: PathLike,
        sample_rate: float,
        label_paths: Sequence[PathLike],
        label_rates: float | Sequence[float],
        pad_list: Sequence[int],
        eos_list: Sequence[int],
        label_processors: Sequence[Any] | None = None,
        max_keep_sample_size: int | None = None,
        min_keep_sample_size: int | None = None,
        max_sample_size: int | None = None,
        shuffle: bool = True,
        pad_audio: bool = False,
        normalize: bool = False,
        store_labels: bool = True,
        random_crop: bool = False,
        single_target: bool = False,
        stack_order_audio: int = 1,
        skip_verify: bool = False,
        image_mean: float = 0,
        image_std: float = 1,
        image_crop_size: int = 88,
        image_aug: bool = False,
        modalities: Iterable[str] | None = None,
        is_s2s: bool = False,
        noise_fn: PathLike | None = None,
        noise_prob: float = 0,
        noise_snr: float | Sequence[float] = 0,
        noise_num: int = 1,
    ) -> None:
        if noise_prob and not noise_fn and not self._is_replaced("add_noise"):
            fix = "Set noise_fn to a list of noise files."
            raise ConfigError(f"noise_prob is {noise_prob} but there is no noise to add", fix=fix)
        config = AVHubertTaskConfig.resolve(
            {
                "data": os.curdir,
                "sample_rate": sample_rate,
                "labels": label_paths,
                "label_rate": label_rates,
                "max_sample_size": max_keep_sample_size,
                "min_sample_size": min_keep_sample_size,
                "max_trim_sample_size": sys.maxsize if max_sample_size is None else max_sample_size,
                "shuffle": shuffle,
                "pad_audio": pad_audio,
                "normalize": normalize,
                "store_labels": store_labels,
                "random_crop": random_crop,
                "single_target": single_target,
                "stack_order_audio": stack_order_audio,
                "skip_verify": skip_verify,
                "image_mean": image_mean,
                "image_std": image_std,
                "image_crop_size": image_crop_size,
                "image_aug": image_aug,
                "modalities": list(modalities) if isinstance(modalities, set) else modalities,
                "is_s2s": is_s2s,
                "noise_wav": noise_fn,
                "noise_prob": noise_prob if noise_fn else 0,
                "noise_snr": noise_snr,
                "noise_num": noise_num,
            }
        )
        self.num_labels, self.label_processors = len(config.labels), label_processors
        self.pad_list, self.eos_list = pad_list, eos_list
        for name, given in (("pad_list", pad_list), ("label_processors", label_processors)):
            if given is not None and len(given) < self.num_labels:
                raise ConfigError(f"{name} has {len(given)} entries for {self.num_labels} files")
        self._dataset = _NamedFiles(config, os.fspath(manifest_path))
        self.audio_root = self._dataset.manifest.root
        self.modalities, self.noise_prob = set(config.modalities), noise_prob
        self.normalize, self.stack_order_audio = config.normalize, config.stack_order_audio
        self._built_with = self._settings()
        for labels, pad in zip(self._dataset._labels, () if pad_list is None else pad_list):
            labels.pad = pad
        if is_s2s and self.num_labels:
            if not (label_processors and hasattr(label_processors[0], "dictionary")):
                raise ConfigError("is_s2s takes <pad> and </s> from label_processors[0].dictionary")
            first, dictionary = self._dataset._labels[0], label_processors[0].dictionary
            first.pad, first.eos = dictionary.pad(), dictionary.eos()

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each item's frame count in the manifest, before any trimming."""
        return self._dataset.sort_keys().copy()

    @cached_property
    def names(self) -> list[tuple[str, str]]:
        """Each item's video path and `audio path:id`, as the manifest has them."""
        rows = (split_fields(self._dataset.manifest.text(row)) for row in self._dataset.rows)
        return [(video, f"{audio}:{utt_id}") for utt_id, video, audio, *_ in rows]

    @cached_property
    def label_list(self) -> list[list[Any]]:
        """The items' lines of each label file."""
        return [[labels[row] for row in self._dataset.rows] for labels in self._dataset._labels]

    @cached_property
    def transform(self) -> Callable[[np.ndarray], np.ndarray]:
        """The chain that scales, crops and perhaps mirrors the frames of `load_video`."""
        config = self._dataset.config
        size = (config.image_crop_size,) * 2
        crops: list[Any] = [utils.CenterCrop(size)]
        if config.image_aug:
            crops = [utils.RandomCrop(size), utils.HorizontalFlip(0.5)]
        scaling = utils.Normalize(config.image_mean, config.image_std)
        return utils.Compose([utils.Normalize(0, 255), *crops, scaling])

    def load_video(self, audio_name: str) -> np.ndarray:
        """Return a video below `audio_root` as frames [T, S, S, 1], after `transform`."""
        return self.transform(self._read("video", audio_name, audio_name))[..., None]

    def load_feature(self, mix_name: Sequence[str]) -> tuple[Any, Any]:
        """Return the video and the stacked filterbanks of one of `names`, or None for either."""
        video_name, audio_name = mix_name
        video = self.load_video(video_name) if "video" in self.modalities else None
        if "audio" not in self.modalities:
            return video, None
        samples = self._read("audio", audio_name, audio_name.rpartition(":")[0] or audio_name)
        if np.random.random() < self.noise_prob:
            samples = self.add_noise(np.clip(samples.round(), -32768, 32767).astype(np.int16))
        rows = filterbank.log_filterbank(np.asarray(samples, np.float32))
        audio = filterbank.stack_frames(rows, self.stack_order_audio)
        return video, audio if video is None else filterbank.fit_length(audio, len(video))

    def add_noise(self, clean_wav: np.ndarray) -> np.ndarray:
        """Return int16 samples with noise from the list `noise_fn`."""
        rng = np.random.default_rng(fresh_seed())
        return self._mixer(clean_wav, rng, self._dataset.problems).astype(np.int16)

    def get_label(self, index: int, label_idx: int) -> Any:
        if "label_list" in vars(self):  # a script may have edited it
            line = self.label_list[label_idx][index]
        else:
            line = self._dataset._labels[label_idx][self._dataset.rows[index]]
        process: Callable[[Any], Any] = (
            self.label_processors[label_idx] if self.label_processors else str
        )
        return process(line)

    def get_labels(self, index: int) -> list[Any]:
        return [self.get_label(index, position) for position in range(self.num_labels)]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        # The task's dataset gives the same item faster, but calls none of the hooks.
        is_plain = self._settings() == self._built_with and not self._is_replaced(*_LOADING_HOOKS)
        item = self._dataset[index] if is_plain else self._load_through_hooks(index)
        return {**item, "label_list": self.get_labels(index)}

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        items = [self[index] for index in indices]
        return [FetchedItem(item) if isinstance(item, dict) else item for item in items]

    def collater(self, samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        if samples and any(isinstance(label, str) for label in samples[0].get("label_list", ())):
            raise ConfigError(
                "labels that are text cannot be batched", fix="Give label_processors."
            )
        # An item that a script has made has only the original's keys.
        items = [{"utt_id": s.get("fid"), "draw_key": (fresh_seed(),), **s} for s in samples]
        batch = self._dataset.collater(items)
        if items and self._is_replaced("collater_audio"):
            inputs = batch["net_input"]
            frames = inputs["padding_mask"].shape[1]
            for modality in (name for name in MODALITIES if inputs["source"][name] is not None):
                values = [item[f"{modality}_source"] for item in items]
                crop_start = self._dataset.crop_start  # the labels were cut there
                starts = [crop_start(item, len(each), frames) for item, each in zip(items, values)]
                collated = self.collater_audio(values, frames, starts)
                inputs["source"][modality], inputs["padding_mask"], _ = collated
        return batch

    def collater_audio(
        self, audios: Sequence[Tensor], audio_size: int, audio_starts: Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor, Sequence[int]]:
        """Crop or pad audio [T, F] or video [T, S, S, 1] to `audio_size` frames.

        Return the batch, [B, F, T] or [B, 1, T, S, S], its padding mask, and each crop's start.
        """
        if audio_starts is None:
            keyed = ({"draw_key": (fresh_seed(),)} for _ in audios)
            crop_start = self._dataset.crop_start
            audio_starts = [crop_start(key, len(x), audio_size) for key, x in zip(keyed, audios)]
        windows = [range(len(x))[n : n + audio_size] for x, n in zip(audios, audio_starts)]
        batch = pad_batch(audios, windows=windows, length=audio_size).movedim(-1, 1).contiguous()
        padding = torch.arange(audio_size) >= torch.tensor(list(map(len, windows)))[:, None]
        return batch, padding, audio_starts

    def size(self, index: int) -> int:
        return self._dataset.size(index)

    def num_tokens(self, index: int) -> int:
        return self.size(index)

    def filter_indices_by_size(
        self, indices: np.ndarray, max_sizes: Any
    ) -> tuple[np.ndarray, list[int]]:
        return self._dataset.filter_indices_by_size(indices, max_sizes)

    def ordered_indices(self) -> np.ndarray:
        return self._dataset.ordered_indices()

    def _settings(self) -> tuple[Any, ...]:
        return set(self.modalities), self.noise_prob, self.normalize, self.stack_order_audio

    def _is_replaced(self, *names: str) -> bool:
        return any(n in vars(self) or getattr(type(self), n) is not _OWN[n] for n in names)

    def _load_through_hooks(self, index: int) -> dict[str, Any]:
        with self._dataset.media.citing(self._dataset.rows[index]):
            video, audio = self.load_feature(self.names[index])
        if audio is not None and self.normalize:
            audio = filterbank.normalize_rows(np.array(audio, np.float32))
        name = self._dataset.utt_id(index)
        item = {"id": index, "draw_key": (fresh_seed(),), "utt_id": name, "fid": name}
        for key, values in (("video_source", video), ("audio_source", audio)):
            item[key] = None if values is None else torch.tensor(np.array(values, np.float32))
        return item

    def _read(self, modality: str, name: str, path: str) -> np.ndarray:
        """Return a file's frames or samples. One that the manifest lists must fit its row."""
        own = self._dataset
        if (row := self._rows_by_name.get(name)) is None:
            read = utils.load_video if modality == "video" else read_samples
            return read(os.path.join(self.audio_root, path))
        # A script's own transform may be made for frames of any size.
        config = dataclasses.replace(own.config, modalities=[modality], allow_uncropped=True)
        record = Media(own.manifest, config).decode(row)
        return record["video" if modality == "video" else "samples"]

    @cached_property
    def _rows_by_name(self) -> dict[str, int]:
        names = _OWN["names"].func(self)  # as listed, whatever a script made of them
        return {name: row for row, pair in zip(self._dataset.rows, names) for name in pair}

    @cached_property
    def _mixer(self) -> NoiseMixer:
        config = dataclasses.replace(self._dataset.config, noise_prob=1)
        if not config.noise_wav:
            raise ConfigError("there is no noise to add", fix="Set noise_fn to a list of files.")
        return NoiseMixer(config, config.noise_wav, self._dataset.problems)


_OWN = dict(vars(AVHubertDataset))  # kept apart, since a script may patch the class itself


class _LabelLines(LabelFile):
    """Gives each row's line as text, for the script's own label processors."""

    def __getitem__(self, row: int) -> Any:
        return self.text(row).rstrip()

    def check_tokens(self, problems: Problems, *, training: bool) -> None:
        pass


class _NamedFiles(FreshDraws, dataset.AVHubertDataset):
    _label_file = _LabelLines

    def __init__(self, config: AVHubertTaskConfig, manifest_path: str) -> None:
        no_symbols = [Vocabulary([]) for _ in config.labels]
        super().__init__(config, manifest_path, no_symbols, training=True)

    def _list_paths(self) -> tuple[str, list[str], str]:
        return self.split, self.config.labels, self.config.noise_wav or ""
