"""A source clip, two references of one target speaker, and two latents."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..core.dataset import Batch, Item, SpeechDataset
from ..core.pack_reading import PackSpec, file_digest
from ..errors import DataError
from ..formats.audio import audio_info, read_audio
from ..formats.pack_shard import Record
from .config import MelConversionConfig
from .features import normalise
from .lists import ClipList, list_path

_MELS = ("mel", "ref_mel", "ref2_mel")
_FEATURE_KEYS = ("sr", "filterbank_rate", "n_mels", "n_fft", "win_length", "hop_length")
_REFERENCE_DRAWS = 100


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
        rng, mel = self.draw(index, "references"), self._crop(index, self.draw(index, "mel"))
        reference, ref_mel = self._draw_clip(index, "ref_mel", range(len(self.clips)), rng, index)
        target = int(self.clips.speakers[reference])
        _, ref2_mel = self._draw_clip(index, "ref2_mel", self.clips.rows_of(target), rng, reference)
        latents = rng.standard_normal((2, self.config.latent_dim), np.float32)
        return {
            "mel": mel,
            "ref_mel": ref_mel,
            "ref2_mel": ref2_mel,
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

    def _draw_clip(
        self, index: int, key: str, rows: range | np.ndarray, rng: np.random.Generator, good: int
    ) -> tuple[int, torch.Tensor]:
        """One of `rows`, among which is `good`. A bad one counts when it comes as a source."""

        def crop(row: int) -> torch.Tensor:
            return self._crop(row, self.draw(index, key))

        for _ in range(_REFERENCE_DRAWS):
            row = int(rows[rng.integers(len(rows))])
            if mels := self.bad_items.attempt(crop, [row], hurried=[row])[0]:
                return row, mels[row]
        return good, crop(good)

    def _crop(self, row: int, rng: np.random.Generator) -> torch.Tensor:
        count = self.config.max_mel_length

        def window(frames: int) -> tuple[int, int]:
            return int(rng.integers(max(frames - count, 0) + 1)), count

        if self.pack is None:
            energies = self._read_energies(row, window)
        else:
            energies = self.record(row)["energies"]
            energies = energies[:, window(energies.shape[1])[0] :][:, :count]
        gain = rng.uniform(0.5, 1) ** 2 if self.training else 1  # the waveform's gain, as power
        return torch.from_numpy(normalise(energies * np.float32(gain)))

    def _read_energies(self, row: int, window: Callable[[int], tuple[int, int]]) -> np.ndarray:
        """`window` takes the clip's frame count, and gives the first frame and how many."""
        path, rate = self.clips.audio_path(row), self.config.sr

        def read(start: int, stop: int) -> np.ndarray:
            samples = read_audio(path, rate, start=start, stop=stop)
            if len(samples) < stop - start:
                raise DataError(
                    f"ends before the {length} samples that its header promises",
                    path=path,
                    fix="Replace the file or leave it out.",
                )
            return samples

        try:
            if not (length := audio_info(path).samples_at(rate)):
                raise DataError(f"has no sample at {rate} Hz", path=path, fix="Leave it out.")
            return self._analysis.read(read, length, *window(self._analysis.frame_count(length)))
        except DataError as error:
            line, name = int(self.clips.lines[row]), self.utt_id(row)
            raise DataError(str(error), path=self.clips.path, line=line, item=name) from error
