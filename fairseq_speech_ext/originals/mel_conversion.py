"""The names of StarGANv2-VC's module `meldataset`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..api import pad_batch
from ..formats.text import split_lines
from ..mel_conversion.config import MelConversionConfig
from ..mel_conversion.data.dataset import MelConversionDataset
from ..mel_conversion.data.lists import ClipList
from ..problems import ConfigError
from ._draws import FreshDraws

__all__ = ["Collater", "MelDataset", "build_dataloader"]

_Item = tuple[Tensor, int, Tensor, Tensor, int]


class MelDataset(Dataset):
    """The clips that `data_list`, the lines of a list file, names.

    An item is (mel, label, ref_mel, ref2_mel, ref_label). Mels are [80, at most 192].
    """

    def __init__(self, data_list: Iterable[str], sr: int = 24000, validation: bool = False) -> None:
        if isinstance(data_list, (str, os.PathLike)):
            raise ConfigError("data_list is a path", fix="Give the lines of that file.")
        self.sr, self.validation = sr, validation
        config = MelConversionConfig.resolve({"data": os.curdir, "sr": sr})
        self._dataset = _ListedClips(config, data_list, training=not validation)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> _Item:
        item = self._dataset[index]
        return item["mel"], item["label"], item["ref_mel"], item["ref2_mel"], item["ref_label"]


class Collater:
    """Joins items into (mels, labels, ref_mels, ref2_mels, ref_labels, z_trg, z_trg2).

    Mels are float32 [B, 1, 80, 192], padded with 0. Labels are int64 [B], and latents [B, 16].
    """

    def __init__(self, return_wave: bool = False) -> None:
        self.return_wave = return_wave  # it has no effect, as in the original
        self.max_mel_length = MelConversionConfig.max_mel_length
        self.latent_dim = MelConversionConfig.latent_dim

    def __call__(self, batch: Sequence[_Item]) -> tuple[Tensor, ...]:
        mels, labels, ref_mels, ref2_mels, ref_labels = zip(*batch)
        source, first, second = (
            pad_batch(each, length=self.max_mel_length, axis=-1).unsqueeze(1)
            for each in (mels, ref_mels, ref2_mels)
        )
        latents = torch.randn(2, len(batch), self.latent_dim)
        return source, torch.tensor(labels), first, second, torch.tensor(ref_labels), *latents


def build_dataloader(
    path_list: Iterable[str],
    validation: bool = False,
    batch_size: int = 4,
    num_workers: int = 1,
    collate_config: Mapping[str, Any] = {},
    dataset_config: Mapping[str, Any] = {},
    device: str | torch.device = "cpu",
) -> DataLoader:
    """Return a loader of `Collater`'s batches. In training it shuffles, and drops a short batch."""
    return DataLoader(
        MelDataset(path_list, **{"validation": validation, **dataset_config}),
        batch_size=batch_size,
        shuffle=not validation,
        drop_last=not validation,
        num_workers=num_workers,
        collate_fn=Collater(**collate_config),
        pin_memory=str(device) != "cpu",
    )


class _ListedClips(FreshDraws, MelConversionDataset):
    def __init__(self, config: MelConversionConfig, lines: Iterable[str], training: bool) -> None:
        bare = (split_lines(line)[0] for line in lines)
        self._listed = ClipList(Path("data_list"), texts=bare)
        super().__init__(config, "data_list", training=training)

    def _open_list(self) -> ClipList:
        return self._listed
