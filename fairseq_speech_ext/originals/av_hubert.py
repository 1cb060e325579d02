"""In place of AV-HuBERT's `hubert_dataset`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset

from ..av_hubert.config import AVHubertTaskConfig
from ..av_hubert.data import dataset
from ..av_hubert.data.labels import LabelFile
from ..av_hubert.data.vocabulary import Vocabulary
from ..formats.table import split_fields
from ..problems import ConfigError, PathLike, Problems
from ._draws import FreshDraws

__all__ = ["AVHubertDataset"]


class AVHubertDataset(FairseqDataset):
    """Its items and batches are those of `fairseq_speech_ext.AVHubertDataset`.

    Each of `label_processors` turns a label line into a tensor. Without them, labels stay text.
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
        if noise_prob and not noise_fn:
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
                "noise_prob": noise_prob,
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
        for labels, pad in zip(self._dataset._labels, () if pad_list is None else pad_list):
            labels.pad = pad
        if is_s2s and self.num_labels:
            if not (label_processors and hasattr(label_processors[0], "dictionary")):
                raise ConfigError("is_s2s takes <pad> and </s> from label_processors[0].dictionary")
            first, dictionary = self._dataset._labels[0], label_processors[0].dictionary
            first.pad, first.eos = dictionary.pad(), dictionary.eos()

    @cached_property
    def sizes(self) -> list[int]:
        """The manifest's frame counts, before trimming."""
        return self._dataset.sort_keys().tolist()

    @cached_property
    def names(self) -> list[tuple[str, str]]:
        """Each item's video path and `audio path:id`, as the manifest has them."""
        rows = (split_fields(self._dataset.manifest.text(row)) for row in self._dataset.rows)
        return [(video, f"{audio}:{utt_id}") for utt_id, video, audio, *_ in rows]

    def get_label(self, index: int, label_idx: int) -> Any:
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
        return {**self._dataset[index], "label_list": self.get_labels(index)}

    def collater(self, samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        if samples and any(isinstance(label, str) for label in samples[0]["label_list"]):
            raise ConfigError(
                "labels that are text cannot be batched", fix="Give label_processors."
            )
        return self._dataset.collater(samples)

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


class _LabelLines(LabelFile):
    """There is no dictionary: the caller's processors read the text."""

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
