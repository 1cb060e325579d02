"""Utterances from Kaldi scp files, for training and for decoding."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
import torch

from ..core import compat
from ..core.dataset import Batch, Item, SpeechDataset
from ..formats.kaldi_audio import WavScp
from ..formats.kaldi_table import KaldiTable, read_counts
from .codebook import read_codebook
from .config import Vec2WavTaskConfig
from .cuts import MIN_FRAMES, Cut, draw_cut, first_sample
from .features import FeatureScp, TokenScp

logger = logging.getLogger(__name__)


class _ScpDataset(SpeechDataset):
    """Tokens and prompts, in the order of `utterances`, and batches within `batch_frames`."""

    utterances: np.ndarray

    def __init__(
        self, config: Vec2WavTaskConfig, split: str, training: bool, codebook: np.ndarray | None
    ) -> None:
        super().__init__(config, split, training=training)
        self.config = config
        self.sampling_rate = config.sampling_rate
        self.limits_batches = config.batch_frames is not None
        self.tokens = TokenScp(
            config, split, read_codebook(config) if codebook is None else codebook
        )
        self.prompts = FeatureScp(config, "prompt_scp", split)

    def utt_id(self, index: int) -> str:
        return self.utterances[index].decode()

    def ordered_indices(self) -> np.ndarray:
        if self.shuffle:
            return super().ordered_indices()
        return np.argsort(-self.sizes, kind="stable")

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        budget, multiple = self.config.batch_frames, required_batch_size_multiple
        if budget is None:
            return super().batch_by_size(indices, max_tokens, max_sentences, multiple)
        indices = np.asarray(indices, np.int64)
        sizes, batches, start = self.sizes[indices].tolist(), [], 0
        while start < len(sizes):
            count, total, longest = 1, sizes[start], sizes[start]
            while start + count < len(sizes) and count != max_sentences:
                total, longest = total + sizes[start + count], max(longest, sizes[start + count])
                if total > budget or (max_tokens and (count + 1) * longest > max_tokens):
                    count = count - count % multiple or count
                    break
                count += 1
            batches.append(indices[start : start + count])
            start += count
        return batches

    def _measure(self, scp: FeatureScp, split: str) -> np.ndarray:
        """The lengths in `utt2num_frames`, and those of the headers for what it lacks."""
        lengths = np.full(len(scp), -1)
        if path := self.config.optional_file("utt2num_frames", split):
            table = KaldiTable(path)
            rows = table.find(scp.keys)
            lengths = np.where(rows >= 0, read_counts(table)[rows], -1)
            if missing := np.count_nonzero(rows < 0):
                example = scp.key(int(np.argmin(rows)))
                logger.warning(
                    "%s lacks %d keys, such as %r; measuring them", path, missing, example
                )
        for position in np.flatnonzero(lengths < 0).tolist():
            lengths[position] = scp.length(position)
        return lengths.astype(np.int64)

    @staticmethod
    def _net_input(items: Sequence[Item]) -> dict[str, torch.Tensor]:
        return {
            "vqidx": _padded(items, "vqidx"),
            "lengths": torch.tensor([len(item["vqidx"]) for item in items]),
            "prompt": _padded(items, "prompt"),
            "prompt_lengths": torch.tensor([len(item["prompt"]) for item in items]),
        }


class AudioMelSCPDataset(_ScpDataset):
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
            base=compat.launch_directory(),
        )
        others = (self.tokens, self.prompts, self.audio.table)
        rows = [table.require(self.mels.keys, self.mels.path) for table in others]
        for table in others:
            if len(table) > len(self.mels):
                unused = len(table) - len(self.mels)
                logger.warning("%s has %d keys that %s lacks", table.path, unused, self.mels.path)
        lengths = self._measure(self.mels, split)
        kept = self._select(lengths)
        self._rows = np.column_stack([np.arange(len(lengths)), *rows])[kept]
        self.utterances, self.sizes = self.mels.keys[kept], lengths[kept]

    def load_item(self, index: int) -> Item:
        return self._read(index, cut_now=False)

    def load_for_collate(self, index: int) -> Item:
        """Only the cut is read."""
        return {"is_cut": True, **self._read(index, cut_now=True)}

    def collate(self, items: Sequence[Item]) -> Batch:
        cut = [item if item.get("is_cut") else self._cut_item(item) for item in items]
        return {
            "net_input": self._net_input(cut),
            "mel": _padded(cut, "mel"),
            "audio": _padded(cut, "audio"),
        }

    def _select(self, lengths: np.ndarray) -> np.ndarray:
        config = self.config
        limits = {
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

    def _cut_item(self, item: Item) -> Item:
        (target, prompt), hop = self._draw_cut(item["id"], len(item["mel"])), self.config.hop_size
        return {
            "audio": item["audio"][target.start * hop : target.stop * hop],
            "vqidx": item["vqidx"][target.start : target.stop],
            "mel": item["mel"][target.start : target.stop],
            "prompt": item["prompt"][prompt.start : prompt.stop],
        }

    def _read(self, index: int, *, cut_now: bool) -> Item:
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
        tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
        return {"utt_id": self.utt_id(index), "sampling_rate": self.sampling_rate, **tensors}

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

    def _read_audio(self, index: int, mel_frames: int, frames: int, target: range) -> np.ndarray:
        config, row = self.config, self._rows[index, 3]
        rate, hop = config.sampling_rate, config.hop_size
        with self.audio.open(row) as audio:
            count = audio.info.samples_at(rate)
            start = first_sample(config, count, mel_frames, frames)
            if start is None:
                raise self.audio.table.error(
                    row,
                    f"has {count} samples at {rate} Hz, which do not fit its {mel_frames} mel "
                    f"frames: those cover {mel_frames * hop} at hop_size={hop}",
                    "Set sampling_rate, hop_size, win_length and mel_framing to the mels' own.",
                )
            samples = audio.read(rate, start + target.start * hop, start + target.stop * hop)
        missing = len(target) * hop - len(samples)  # centred frames reach past the end
        return np.pad(samples, (0, missing)) if missing else samples


class MelSCPDataset(_ScpDataset):
    """The utterances of `vqidx.scp`, for decoding. Despite its name it holds no mel.

    An item is `vqidx` [T,G] and `prompt` [P,D], with `utt_id`. The prompt may be anybody's and of
    any length; nothing is cut or left out. A batch has `id`, `utt_id` and the `net_input` of
    `AudioMelSCPDataset`.
    """

    def __init__(
        self, config: Vec2WavTaskConfig, split: str, *, codebook: np.ndarray | None = None
    ) -> None:
        super().__init__(config, split, False, codebook)
        self.utterances = self.tokens.keys
        self._prompt_rows = self.prompts.require(self.utterances, self.tokens.path)
        self.sizes = self._measure(self.tokens, split)

    def load_item(self, index: int) -> Item:
        return {
            "utt_id": self.utt_id(index),
            "vqidx": torch.from_numpy(self.tokens.whole(index)),
            "prompt": torch.from_numpy(self.prompts.whole(self._prompt_rows[index])),
        }

    def collate(self, items: Sequence[Item]) -> Batch:
        return {"net_input": self._net_input(items)}


def _padded(items: Sequence[Item], key: str) -> torch.Tensor:
    """Writes each value once, and zeros only where there is padding."""
    parts = [item[key] for item in items]
    batch = parts[0].new_empty(len(parts), max(map(len, parts)), *parts[0].shape[1:])
    for row, part in zip(batch.numpy(), parts):
        row[: len(part)] = part.numpy()
        row[len(part) :] = 0
    return batch
