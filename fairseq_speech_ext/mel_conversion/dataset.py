"""A source clip, two references of one target speaker, and two latents."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..core.dataset import Batch, Item, SpeechDataset
from ..errors import DataError
from ..formats.audio import audio_info, read_audio
from .config import MelConversionConfig
from .features import normalise
from .lists import ClipList, list_path

_MELS = ("mel", "ref_mel", "ref2_mel")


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
    """

    def __init__(self, config: MelConversionConfig, split: str, *, training: bool) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.clips = ClipList(list_path(config.data, split), config.num_domains)
        self.sizes = np.full(len(self.clips), config.max_mel_length, np.int64)
        self._analysis = config.analysis()

    def utt_id(self, index: int) -> str:
        return self.clips.name(index)

    def load_item(self, index: int) -> Item:
        rng = self.draw(index, "references")
        reference = int(rng.integers(len(self.clips)))
        target = int(self.clips.speakers[reference])
        peers = self.clips.rows_of(target)
        rows = index, reference, int(peers[rng.integers(len(peers))])
        latents = rng.standard_normal((2, self.config.latent_dim), np.float32)
        return {
            **{key: self._crop(row, self.draw(index, key)) for key, row in zip(_MELS, rows)},
            "label": int(self.clips.speakers[index]),
            "ref_label": target,
            "z_trg": torch.from_numpy(latents[0]),
            "z_trg2": torch.from_numpy(latents[1]),
        }

    def collate(self, items: Sequence[Item]) -> Batch:
        shape = len(items), 1, self.config.n_mels, self.config.max_mel_length
        net_input = {}
        for key in _MELS:
            lengths = [item[key].shape[1] for item in items]
            mels = np.empty(shape, np.float32)
            for mel, item, length in zip(mels[:, 0], items, lengths):
                mel[:, :length] = item[key].numpy()
                mel[:, length:] = self.config.pad_value
            net_input[key] = torch.from_numpy(mels)
            net_input[f"{key}_lengths"] = torch.tensor(lengths)
        for key in ("label", "ref_label"):
            net_input[key] = torch.tensor([item[key] for item in items])
        for key in ("z_trg", "z_trg2"):
            net_input[key] = torch.stack([item[key] for item in items])
        return {"net_input": net_input}

    def _crop(self, row: int, rng: np.random.Generator) -> torch.Tensor:
        try:
            energies = self._read_window(self.clips.audio_path(row), rng)
        except DataError as error:
            line, name = int(self.clips.lines[row]), self.utt_id(row)
            raise DataError(str(error), path=self.clips.path, line=line, item=name) from error
        if self.training:
            energies *= rng.uniform(0.5, 1) ** 2  # the waveform's gain, as power
        return torch.from_numpy(normalise(energies))

    def _read_window(self, path: str, rng: np.random.Generator) -> np.ndarray:
        rate, frames = self.config.sr, self.config.max_mel_length
        length = audio_info(path).samples_at(rate)
        if not length:
            raise DataError(f"has no sample at {rate} Hz", path=path, fix="Leave it out.")

        def read(start: int, stop: int) -> np.ndarray:
            samples = read_audio(path, rate, start=start, stop=stop)
            if len(samples) < stop - start:
                raise DataError(
                    f"ends before the {length} samples that its header promises",
                    path=path,
                    fix="Replace the file or leave it out.",
                )
            return samples

        spare = max(self._analysis.frame_count(length) - frames, 0)
        return self._analysis.read(read, length, int(rng.integers(spare + 1)), frames)
