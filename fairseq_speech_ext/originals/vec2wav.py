"""The datasets of vec2wav 2.0's module `vec2wav2.datasets`.

`allow_cache` has no effect, since the operating system caches the files for all workers.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ..api import Item
from ..formats.kaldi.table import KaldiTable
from ..problems import STRICT, ConfigError, DataError, PathLike
from ..vec2wav.config import Vec2WavTaskConfig
from ..vec2wav.data import dataset
from ..vec2wav.data.features import FeatureScp, TokenScp

__all__ = ["AudioMelSCPDataset", "MelSCPDataset"]


class AudioMelSCPDataset(Dataset):
    """The training set. An index gives a list of (audio, vqidx, mel, prompt), longest first.

    For L frames, these are float32 [samples] in [-1, 1]; int64 [L, G]; float32 [L, M]; and float32
    [L // 2, D]. The audio is whole, and keeps its own rate unless `sampling_rate` is given.
    `batches` holds the ids of each batch.
    """

    def __init__(
        self,
        wav_scp: PathLike,
        vqidx_scp: PathLike,
        mel_scp: PathLike,
        prompt_scp: PathLike,
        utt2num_frames: PathLike | None = None,
        segments: PathLike | None = None,
        batch_frames: int | None = None,
        batch_size: int | None = None,
        min_num_frames: int | None = None,
        max_num_frames: int | None = None,
        return_utt_id: bool = False,
        return_sampling_rate: bool = False,
        allow_cache: bool = False,
        length_tolerance: int = 2,
        prompt_fold_by_2: bool = True,
        *,
        sampling_rate: int | None = None,
        allow_pipes: bool = False,
    ) -> None:
        for name, value in (("batch_size", batch_size), ("sampling_rate", sampling_rate)):
            if value is not None and value < 1:
                raise ConfigError(f"{name} is {value}, expected at least 1")
        config = _config(
            wav_scp=wav_scp,
            vqidx_scp=vqidx_scp,
            mel_scp=mel_scp,
            prompt_scp=prompt_scp,
            utt2num_frames=utt2num_frames,
            segments=segments,
            batch_frames=batch_frames,
            min_num_frames=min_num_frames,
            max_num_frames=max_num_frames,
            length_tolerance=length_tolerance,
            prompt_fold_by_2=prompt_fold_by_2,
            allow_pipes=allow_pipes,
        )
        self.return_utt_id, self.return_sampling_rate = return_utt_id, return_sampling_rate
        self._dataset = own = _WholeUtterances(config, "", training=True)
        own.wanted_rate = sampling_rate
        self.utt_ids = [key.decode() for key in own.utterances]
        self._indices = {name: index for index, name in enumerate(self.utt_ids)}
        groups: Any = np.arange(len(own))[:, None]
        if batch_frames or batch_size:
            groups = own.batch_by_size(
                own.ordered_indices(), None, None if batch_frames else batch_size
            )
        self.batches = [[self.utt_ids[index] for index in group] for group in groups]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> list[tuple[Any, ...]]:
        return [self._utterance(name) for name in self.batches[index]]

    def _utterance(self, name: str) -> tuple[Any, ...]:
        item = self._dataset[self._indices[name]]
        audio = (item["audio"], item["rate"]) if self.return_sampling_rate else item["audio"]
        values = audio, item["vqidx"], item["mel"], item["prompt"]
        return (name, *values) if self.return_utt_id else values


class MelSCPDataset(Dataset):
    """The decoding set, over the keys that both files have.

    An item is (vqidx, prompt): int64 [T, G] and float32 [P, D].
    """

    def __init__(
        self,
        vqidx_scp: PathLike,
        prompt_scp: PathLike,
        return_utt_id: bool = False,
        allow_cache: bool = False,
        *,
        allow_pipes: bool = False,
    ) -> None:
        config = _config(vqidx_scp=vqidx_scp, prompt_scp=prompt_scp, allow_pipes=allow_pipes)
        self.return_utt_id = return_utt_id
        self._tokens = tokens = TokenScp(config, "", None)
        self._prompts = prompts = FeatureScp(config, "prompt_scp", "")
        self._prompt_rows = prompts.find(tokens.keys)
        self._rows = np.flatnonzero(self._prompt_rows >= 0)
        self.utt_ids = [tokens.key(row) for row in self._rows.tolist()]
        if not self.utt_ids:
            fix = "List each prompt under the key of the utterance that is to get its voice."
            raise DataError(f"has no key of {tokens.path}", path=prompts.path, fix=fix)
        if missing := len(tokens) - len(self):
            STRICT.warn(f"{tokens.path}: leaving out {missing} keys that {prompts.path} lacks")

    def __len__(self) -> int:
        return len(self.utt_ids)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        row = self._rows[index]
        values = self._tokens.whole(row), self._prompts.whole(self._prompt_rows[row])
        return (self.utt_ids[index], *values) if self.return_utt_id else values


class _NamedFiles(Vec2WavTaskConfig):
    """A config without a data folder, so that only the files that were named are read."""

    def file(self, key: str, split: str = "") -> str:
        if (path := getattr(self, key)) is None:
            raise ConfigError(f"{key} must be set")
        return path

    def optional_file(self, key: str, split: str) -> str | None:
        return getattr(self, key)


def _config(**keys: Any) -> Any:
    config: Any = _NamedFiles.resolve({"data": os.curdir, **keys})
    config.num_mels = None  # as many as the first mel has
    return config


class _WholeUtterances(dataset.AudioMelSCPDataset):
    """Gives whole utterances, since the script's own collator cuts them."""

    wanted_rate: int | None = None
    repeats_without_epoch = False
    _shortest = 1

    def _open_tokens(self, codebook: np.ndarray | None) -> TokenScp:
        return TokenScp(self.config, self.split, None, self.problems)

    def ordered_indices(self) -> np.ndarray:
        """Put the longest first, with ties in the order of the table of lengths."""
        path = self.config.utt2num_frames
        ties = KaldiTable(path).find(self.utterances) if path else self.rows
        return np.lexsort((ties, -self.sizes))

    def load_item(self, index: int) -> Item:
        row = self.rows[index]
        token_row, prompt_row, audio_row = self._table_rows[row].tolist()
        mel, tokens = self.mels.whole(row), self.tokens.whole(token_row)
        prompt = self.prompts.whole(prompt_row)
        frames = self._common_length(row, len(mel), len(tokens), len(prompt))
        with self.audio.open(audio_row) as sound:
            rate = self.wanted_rate or sound.info.rate
            audio = sound.read(rate)
        cut = {
            "vqidx": tokens[:frames],
            "mel": mel[:frames],
            "prompt": prompt[: frames // self.fold],
        }
        return Item(audio=audio, rate=rate, **cut)
