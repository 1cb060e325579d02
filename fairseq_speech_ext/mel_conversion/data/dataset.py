"""A source clip, two references of one target speaker, and two latents."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ...api import (
    Batch,
    Item,
    PackSpec,
    SpeechDataset,
    file_digest,
    integers,
    lazy_values,
    pad_batch,
)
from ...formats.arrays.fields import FileField, LazyArray
from ...formats.audio.clips import open_clip
from ...problems import DataError, Problems
from ..config import MelConversionConfig
from .features import normalise
from .lists import MAX_SPEAKERS, SPEAKER_NAMES, ClipList, list_path, read_speaker_names

_MELS = ("mel", "ref_mel", "ref2_mel")
_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")
_LATENTS = ("z_trg", "z_trg2")
_REFERENCE_DRAWS = 100


class MelConversionDataset(SpeechDataset):
    """Source and reference mels for voice conversion with StarGANv2-VC.

    An item is a line of `SPLIT_list.txt`. Its mels are [M, at most T], not yet padded.

    B = items, M = `n_mels`, T = `max_mel_length`, Z = `latent_dim`. A batch's `net_input` holds:

        mel                    float32 [B, 1, M, T]  the source, right-padded with `pad_value`
        label                  int64 [B]             its speaker
        ref_mel                float32 [B, 1, M, T]  a clip drawn from all lines
        ref2_mel               float32 [B, 1, M, T]  a clip drawn from the lines of that speaker
        ref_label              int64 [B]             the speaker of both: the target
        mel_lengths, ref_mel_lengths, ref2_mel_lengths    int64 [B]    frames before padding
        z_trg, z_trg2          float32 [B, Z]        standard normal

    With `on_error=skip` a bad reference is drawn again, so that it costs no good source.
    `speaker_numbers` gives the label for each number in the list, if the model counts otherwise.
    """

    pack_name = "mel_conversion"

    def __init__(
        self,
        config: MelConversionConfig,
        split: str,
        *,
        training: bool,
        problems: Problems | None = None,
        speaker_numbers: Sequence[int] | None = None,
    ) -> None:
        super().__init__(config, split, training=training, problems=problems)
        self.config = config
        self._labels = speaker_numbers or range(config.num_domains or MAX_SPEAKERS)
        self.clips = self._open_list()
        self.sizes = np.full(len(self.clips), config.max_mel_length, np.int64)
        self._analysis = config.analysis()

    def utt_id(self, index: int) -> str:
        return self.clips.name(index)

    def item_seconds(self, most: int) -> np.ndarray:
        """Measure a sample of the clips, since the lists hold no lengths."""
        frames = []
        for row in range(0, len(self), -(-len(self) // most)):
            with suppress(DataError), self.source.open(row) as record:
                frames.append(record["energies"].shape[1])
        return (np.array(frames) - 1) * self.config.hop_length / self.config.sr

    def shared_properties(self) -> dict[str, Any]:
        """Return what mixed corpora must agree on.

        A speaker's number must stand for one person, and only names can show that.
        """
        folder = os.path.realpath(self.config.data)
        names = read_speaker_names(folder) or [f"unnamed ({folder} has no {SPEAKER_NAMES})"]
        return {f"speaker {number}": name for number, name in enumerate(names)}

    def pack_spec(self) -> PackSpec:
        settings = {key: getattr(self.config, key) for key in _FEATURE_KEYS}
        sources = {"the list": file_digest(self.clips.path)}
        return PackSpec(["energies"], settings, sources, by_column=["energies"])

    def source_files(self, row: int) -> dict[str, str]:
        return {"audio": self.clips.audio_path(row)}

    @contextmanager
    def read_record(self, row: int) -> Iterator[dict[str, Any]]:
        """Yield the clip's mel before the logarithm, so that crop and gain can still be drawn."""
        rate = self.config.sr
        with self.clips.citing(row) as path, open_clip(path) as clip:
            if not (length := clip.info.samples_at(rate)):
                raise DataError(f"has no sample at {rate} Hz", fix="Leave it out.")
            clip.require_end()

            def read(window: range) -> np.ndarray:
                return self._analysis.read(
                    partial(clip.read, rate), length, window.start, len(window)
                )

            shape = self.config.n_mels, self._analysis.frame_count(length)
            yield {"energies": FileField(shape, read, axis=-1)}

    def load_item(self, index: int) -> Item:
        rng = self.draw(index, "clips")
        latents = rng.standard_normal((2, self.config.latent_dim), np.float32)
        source, first, second = rng.random((3, 2)).tolist()
        mel = self._crop(index, *source)
        reference, ref_mel = self._draw_clip(range(len(self.clips)), index, rng, first)
        target = self.clips.speakers.item(reference)
        _, ref2_mel = self._draw_clip(self.clips.rows_of(target), reference, rng, second)
        item = Item(
            zip((*_MELS, *_LATENTS), (mel, ref_mel, ref2_mel, *map(torch.from_numpy, latents)))
        )
        item.update(
            label=self._labels[self.clips.speakers.item(index)], ref_label=self._labels[target]
        )
        return item

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        inputs, length, fill = {}, self.config.max_mel_length, self.config.pad_value
        for key in _MELS:
            mels = lazy_values(items, key)
            inputs[key] = pad_batch(mels, length=length, axis=-1, fill=fill).unsqueeze(1)
            inputs[f"{key}_lengths"] = integers([mel.shape[-1] for mel in mels])
        for key in ("label", "ref_label"):
            inputs[key] = integers(lazy_values(items, key))
        for key in _LATENTS:
            inputs[key] = torch.stack(lazy_values(items, key))
        return {"net_input": inputs}

    def _open_list(self) -> ClipList:
        return ClipList(list_path(self.config.data, self.split), len(self._labels), self.problems)

    def _draw_clip(
        self, rows: range | np.ndarray, good: int, rng: np.random.Generator, drawn: list[float]
    ) -> tuple[int, LazyArray]:
        """Draw and crop one of `rows`, which include `good`. A bad one counts only as a source."""
        for _ in range(_REFERENCE_DRAWS):
            row = int(rows[rng.integers(len(rows))])
            crop = self.problems.replaceable(partial(self._crop, row, *drawn))
            if not isinstance(crop, DataError):
                return row, crop
        return good, self._crop(good, *drawn)

    def _crop(self, row: int, place: float, level: float) -> LazyArray:
        """Return a crop of a clip's log-mel. `place` and `level` are uniform in [0, 1)."""
        with self.source.open(row) as record:
            energies, count = record["energies"], self.config.max_mel_length
            bands, frames = energies.shape
            first = int(place * (max(frames - count, 0) + 1))
            crop = range(frames)[first : first + count]
            energies = energies.keep(crop)
        # The waveform's gain, from a half to one, as power.
        gain = ((1 + level) / 2) ** 2 if self.training else 1.0

        def fill(out: np.ndarray, window: range) -> None:
            normalise(energies.read(crop[window.start : window.stop], -1), gain, out)

        return LazyArray((bands, len(crop)), fill, axis=-1)
