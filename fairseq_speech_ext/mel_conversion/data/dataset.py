"""A source clip, two references of one target speaker, and two latents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data.dataset import Batch, Item, SpeechDataset
from ...data.packs import PackSpec, file_digest
from ...formats.arrays.pack_shard import Record
from ...formats.audio.clips import open_clip
from ...problems import DataError
from ..config import MelConversionConfig
from .features import normalise
from .lists import ClipList, list_path

_MELS = ("mel", "ref_mel", "ref2_mel")
_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")
_LATENTS = ("z_trg", "z_trg2")
_REFERENCE_DRAWS = 100


class _Crop(NamedTuple):
    energies: np.ndarray
    gain: float


class MelConversionDataset(SpeechDataset):
    """One item for each line of `SPLIT_list.txt`. Its mels are [M, at most T], not yet padded.

    B = items, M = `n_mels`, T = `max_mel_length`, Z = `latent_dim`. A batch's `net_input` holds:

        mel                    float32 [B, 1, M, T]  the source, right-padded with `pad_value`
        label                  int64 [B]             its speaker
        ref_mel                float32 [B, 1, M, T]  a clip drawn from all lines
        ref2_mel               float32 [B, 1, M, T]  a clip drawn from the lines of that speaker
        ref_label              int64 [B]             the speaker of both: the target
        mel_lengths, ref_mel_lengths, ref2_mel_lengths    int64 [B]    frames before padding
        z_trg, z_trg2          float32 [B, Z]        standard normal

    With `on_error=skip` a bad reference is drawn again, so that it costs no good source.
    """

    pack_name = "mel_conversion"

    def __init__(self, config: MelConversionConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.clips = ClipList(list_path(config.data, split), config.num_domains)
        self.sizes = np.full(len(self.clips), config.max_mel_length, np.int64)
        self._analysis = config.analysis()
        self.open_pack()

    def utt_id(self, index: int) -> str:
        return self.clips.name(index)

    def seconds(self, batch: Batch) -> float:
        return self.padding(batch)[0] * self.config.hop_length / self.config.sr

    def padding(self, batch: Batch) -> tuple[int, int]:
        real = sum(int(batch["net_input"][f"{key}_lengths"].sum()) for key in _MELS)
        return real, len(_MELS) * len(batch["id"]) * self.config.max_mel_length

    def pack_spec(self) -> PackSpec:
        settings = {key: getattr(self.config, key) for key in _FEATURE_KEYS}
        return PackSpec(["energies"], settings, {"the list": file_digest(self.clips.path)})

    def pack_item(self, index: int) -> Record:
        """The whole clip before the logarithm, so that crop and gain can still be drawn."""
        return {"energies": self._read_energies(index, lambda frames: (0, frames))}

    def load_item(self, index: int) -> Item:
        item = self.load_for_collate(index)
        for key in _MELS:
            item[key] = normalise(item[key].energies * item[key].gain)
        return {**item, **{key: torch.from_numpy(item[key]) for key in (*_MELS, *_LATENTS)}}

    def load_for_collate(self, index: int) -> Item:
        """Each mel is still a `_Crop`, which `collate` writes straight into the batch."""
        rng = self.draw(index, "clips")
        latents = rng.standard_normal((2, self.config.latent_dim), np.float32)
        source, first, second = rng.random((3, 2)).tolist()
        mel = self._crop(index, *source)
        reference, ref_mel = self._draw_clip(range(len(self.clips)), index, rng, first)
        target = int(self.clips.speakers[reference])
        _, ref2_mel = self._draw_clip(self.clips.rows_of(target), reference, rng, second)
        return {
            **dict(zip((*_MELS, *_LATENTS), (mel, ref_mel, ref2_mel, *latents))),
            "label": int(self.clips.speakers[index]),
            "ref_label": target,
        }

    def collate(self, items: Sequence[Item]) -> Batch:
        arrays = {}
        for key in _MELS:
            arrays[key], arrays[f"{key}_lengths"] = self._stack([item[key] for item in items])
        for key in ("label", "ref_label", *_LATENTS):
            arrays[key] = np.array([np.asarray(item[key]) for item in items])
        return {"net_input": {key: torch.from_numpy(values) for key, values in arrays.items()}}

    def _stack(self, clips: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        config, are_crops = self.config, isinstance(clips[0], _Crop)
        lengths = [(clip.energies if are_crops else clip).shape[1] for clip in clips]
        mels = np.empty((len(clips), config.n_mels, config.max_mel_length), np.float32)
        for mel, clip, length in zip(mels, clips, lengths):
            mel[:, :length] = clip.energies if are_crops else clip.numpy()
            if are_crops:
                mel[:, length:] = 0
                mel *= clip.gain
                normalise(mel)
            mel[:, length:] = config.pad_value
        return mels[:, None], np.array(lengths)

    def _draw_clip(
        self, rows: range | np.ndarray, good: int, rng: np.random.Generator, drawn: list[float]
    ) -> tuple[int, _Crop]:
        """One of `rows`, among which is `good`. A bad one counts when it comes as a source."""
        for _ in range(_REFERENCE_DRAWS):
            row = int(rows[rng.integers(len(rows))])
            crops, _errors = self.bad_items.attempt(lambda n: self._crop(n, *drawn), [row], [row])
            if crops:
                return row, crops[row]
        return good, self._crop(good, *drawn)

    def _crop(self, row: int, place: float, level: float) -> _Crop:
        """`place` and `level` are uniform in [0, 1)."""
        count = self.config.max_mel_length

        def window(frames: int) -> tuple[int, int]:
            return int(place * (max(frames - count, 0) + 1)), count

        if self.pack is None:
            energies = self._read_energies(row, window)
        else:
            energies = self.record(row)["energies"]
            first, _ = window(energies.shape[1])
            energies = energies[:, first : first + count]
        # The waveform's gain, from a half to one, as power.
        return _Crop(energies, ((1 + level) / 2) ** 2 if self.training else 1.0)

    def _read_energies(self, row: int, window: Callable[[int], tuple[int, int]]) -> np.ndarray:
        """`window` takes the clip's frame count, and gives the first frame and how many."""
        path, rate = self.clips.audio_path(row), self.config.sr
        try:
            with open_clip(path) as clip:
                if not (length := clip.info.samples_at(rate)):
                    raise DataError(f"has no sample at {rate} Hz", path=path, fix="Leave it out.")
                clip.require_end()
                first, count = window(self._analysis.frame_count(length))
                return self._analysis.read(partial(clip.read, rate), length, first, count)
        except DataError as error:
            line, name = int(self.clips.lines[row]), self.utt_id(row)
            raise DataError(str(error), path=self.clips.path, line=line, item=name) from error
