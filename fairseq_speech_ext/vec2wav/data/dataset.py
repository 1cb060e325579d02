"""Utterances from Kaldi scp files, for training."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
import torch

from ...data.dataset import Batch, Item
from ...data.packs import PackSpec, file_digest
from ...formats.arrays.pack_shard import Record, narrowest
from ...formats.audio.plain_wav import INT16_SCALE, scale_pcm16
from ...formats.kaldi.wav_scp import WavScp
from ...training import fairseq_patches
from ..config import TABLE_KEYS, Vec2WavTaskConfig
from .cuts import MIN_FRAMES, Cut, draw_cut, first_sample
from .features import FeatureScp
from .scp_dataset import ScpDataset, batch_type, padded

logger = logging.getLogger(__name__)

_FIELDS = ("audio", "vqidx", "mel", "prompt")
_FEATURE_KEYS = (
    "sampling_rate",
    "hop_size",
    "win_length",
    "num_mels",
    "mel_framing",
    "length_tolerance",
    "prompt_fold_by_2",
)


class AudioMelSCPDataset(ScpDataset):
    """The utterances of `mel.scp`. Each is cut into a prompt and a target that do not overlap.

    An item is a whole utterance of L frames: `audio` [L*H], `vqidx` [L,G], `mel` [L,M] and `prompt`
    [L//2,D] (or [L,D] if not folded), with `utt_id` and `sampling_rate`. A batch is padded with 0:

        id, utt_id
        net_input
            vqidx           int64 [B,T,G]    the targets' tokens
            lengths         int64 [B]        the targets' frames
            prompt          float32 [B,P,D]
            prompt_lengths  int64 [B]
        mel                 float32 [B,T,M]
        audio               float32 [B,T*H]  in [-1, 1]

    B utterances, T target frames, P prompt frames, G token groups, D prompt width, M mel bands,
    H `hop_size`. A size, for `max_tokens` and `batch_frames`, is the mel's length before the cut.
    """

    pack_name = "vec2wav"

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        split: str,
        *,
        training: bool,
        codebook: np.ndarray | None = None,
    ) -> None:
        super().__init__(config, split, training, codebook)
        self.fold = 2 if config.prompt_fold_by_2 else 1
        self.mels = FeatureScp(config, "mel_scp", split, config.num_mels)
        self.audio = WavScp(
            config.file("wav_scp", split),
            config.optional_file("segments", split),
            allow_pipes=config.allow_pipes,
            base=fairseq_patches.launch_directory(),
        )
        others = (self.tokens, self.prompts, self.audio.table)
        rows = [self._match(table, self.mels) for table in others]
        for table in others:
            if len(table) > len(self.mels):
                unused = len(table) - len(self.mels)
                logger.warning("%s has %d keys that %s lacks", table.path, unused, self.mels.path)
        self.open_pack()
        if self.pack is None:
            self.index = {
                "lengths": self._measure(self.mels),
                "prompt_width": np.array([self.prompts.width]),
            }
        lengths, self.prompts.width = self.index["lengths"], int(self.index["prompt_width"][0])
        table_rows = np.column_stack([np.arange(len(lengths)), *rows])
        kept = self._select(lengths, (lengths < 0) | (table_rows < 0).any(axis=1))
        self._rows = table_rows[kept]
        self.utterances, self.sizes = self.mels.keys[kept], lengths[kept]

    def seconds(self, batch: Batch) -> float:
        return self.padding(batch)[0] * self.config.hop_size / self.sampling_rate

    def padding(self, batch: Batch) -> tuple[int, int]:
        return int(batch["net_input"]["lengths"].sum()), batch["mel"].shape[:2].numel()

    def pack_spec(self) -> PackSpec:
        config = self.config
        settings = {key: getattr(config, key) for key in _FEATURE_KEYS}
        settings["codebook"] = [self.tokens.width, self.tokens.entries]
        paths = {key: config.optional_file(key, self.split) for key in TABLE_KEYS}
        sources = {key: file_digest(path) for key, path in paths.items() if path}
        return PackSpec(_FIELDS, settings, sources)

    def pack_item(self, index: int) -> Record:
        """The whole utterance, so that the cut can still be drawn."""
        arrays = self._read(index, cut_now=False)
        return {
            **arrays,
            "audio": narrowest(arrays["audio"] * INT16_SCALE, np.int16),
            "prompt": narrowest(arrays["prompt"], np.float16),
        }

    def load_item(self, index: int) -> Item:
        if self.pack is None:
            arrays = self._read(index, cut_now=False)
        else:
            arrays = _unpacked(self.record(index))
            arrays = {key: np.array(arrays[key], batch_type(key)) for key in _FIELDS}
        tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
        return {"utt_id": self.utt_id(index), "sampling_rate": self.sampling_rate, **tensors}

    def load_for_collate(self, index: int) -> Item:
        """Only the cut is read."""
        if self.pack is None:
            return {"is_cut": True, **self._read(index, cut_now=True)}
        return {"is_cut": True, **_unpacked(self._cut(index, self.record(index)))}

    def collate(self, items: Sequence[Item]) -> Batch:
        cut = [item if item.get("is_cut") else self._cut(item["id"], item) for item in items]
        return {
            "net_input": self._net_input(cut),
            "mel": padded(cut, "mel"),
            "audio": padded(cut, "audio"),
        }

    def check_lengths(self, index: int, tokens: int, prompt: int, mel: int, samples: int) -> None:
        """What loading would say of an utterance with these lengths."""
        self._audio_start(index, samples, mel, self._common_length(index, mel, tokens, prompt))

    def _select(self, lengths: np.ndarray, bad: np.ndarray) -> np.ndarray:
        config = self.config
        limits = {
            "bad": bad,
            f"below min_num_frames={config.min_num_frames}": lengths < (config.min_num_frames or 0),
            f"above max_num_frames={config.max_num_frames}": lengths
            > (config.max_num_frames or np.inf),
            f"below the {MIN_FRAMES} frames that a prompt and a target need": lengths < MIN_FRAMES,
        }
        if self.training and config.batch_frames:
            limits[f"above batch_frames={config.batch_frames}"] = lengths > config.batch_frames
        drop, earlier = {}, np.zeros(len(lengths), bool)
        for reason, marked in limits.items():
            drop[f"{reason} (such as {self.mels.key(int(np.argmax(marked & ~earlier)))!r})"] = (
                marked
            )
            earlier |= marked
        fix = f"The lengths run from {lengths.min()} to {lengths.max()} frames; change the limits."
        return self.keep_rows(self.mels.path, len(lengths), drop, fix)

    def _draw_cut(self, index: int, frames: int) -> Cut:
        second = self.config.sampling_rate // self.config.hop_size
        return draw_cut(self.draw(index, "cut"), frames, self.fold, second)

    def _cut(self, index: int, item: Item) -> Item:
        (target, prompt), hop = self._draw_cut(index, len(item["mel"])), self.config.hop_size
        return {
            "audio": item["audio"][target.start * hop : target.stop * hop],
            "vqidx": item["vqidx"][target.start : target.stop],
            "mel": item["mel"][target.start : target.stop],
            "prompt": item["prompt"][prompt.start : prompt.stop],
        }

    def _read(self, index: int, *, cut_now: bool) -> Record:
        mel_row, token_row, prompt_row, _ = self._rows[index].tolist()
        with (
            self.mels.matrix(mel_row) as mel,
            self.tokens.matrix(token_row) as tokens,
            self.prompts.matrix(prompt_row) as prompt,
        ):
            frames = self._common_length(index, mel.shape[0], tokens.shape[0], prompt.shape[0])
            whole = Cut(range(frames), range(frames // self.fold))
            cut = self._draw_cut(index, frames) if cut_now else whole
            arrays = {
                "vqidx": self.tokens.window(token_row, tokens, cut.target),
                "mel": self.mels.window(mel_row, mel, cut.target),
                "prompt": self.prompts.window(prompt_row, prompt, cut.prompt),
            }
        arrays["audio"] = self._read_audio(index, mel.shape[0], frames, cut.target)
        return arrays

    def _common_length(self, index: int, mel: int, tokens: int, prompt: int) -> int:
        lengths, tolerance = (mel, tokens, self.fold * prompt), self.config.length_tolerance
        row = self._rows[index, 0]
        if max(lengths) - min(lengths) > tolerance or min(lengths) < 4 * self.fold:
            raise self.mels.error(
                row,
                f"has {mel} mel frames, {tokens} token frames and {self.fold} x {prompt} prompt "
                f"frames, expected the same within length_tolerance={tolerance}",
                "Extract all three from the same audio, and check prompt_fold_by_2.",
            )
        if abs(mel - self.size(index)) > tolerance:
            raise self.mels.error(
                row,
                f"has {mel} frames, but utt2num_frames says {self.size(index)}",
                "Write utt2num_frames again, or delete it.",
            )
        return min(lengths)

    def _audio_start(self, index: int, count: int, mel_frames: int, frames: int) -> int:
        config = self.config
        if (start := first_sample(config, count, mel_frames, frames)) is None:
            rate, hop = config.sampling_rate, config.hop_size
            raise self.audio.table.error(
                self._rows[index, 3],
                f"has {count} samples at {rate} Hz, which do not fit its {mel_frames} mel "
                f"frames: those cover {mel_frames * hop} at hop_size={hop}",
                "Set sampling_rate, hop_size, win_length and mel_framing to the mels' own.",
            )
        return start

    def _read_audio(self, index: int, mel_frames: int, frames: int, target: range) -> np.ndarray:
        rate, hop = self.config.sampling_rate, self.config.hop_size
        with self.audio.open(self._rows[index, 3]) as audio:
            start = self._audio_start(index, audio.info.samples_at(rate), mel_frames, frames)
            samples = audio.read(rate, start + target.start * hop, start + target.stop * hop)
        missing = len(target) * hop - len(samples)  # centred frames reach past the end
        return np.pad(samples, (0, missing)) if missing else samples


def _unpacked(record: Record) -> Record:
    return {**record, "audio": scale_pcm16(record["audio"])}
