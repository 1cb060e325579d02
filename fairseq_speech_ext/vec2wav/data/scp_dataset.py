"""Tokens and prompts from Kaldi scp files: all that decoding needs, and the base of training."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np
import torch

from ...data.dataset import Batch, Item, SpeechDataset
from ...dsp.widen import widen_into
from ...formats.kaldi.table import KaldiTable, read_counts
from ..config import Vec2WavTaskConfig
from .codebook import read_codebook
from .features import FeatureScp, TokenScp

logger = logging.getLogger(__name__)


class ScpDataset(SpeechDataset):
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

    def _measure(self, scp: FeatureScp) -> np.ndarray:
        """The lengths in `utt2num_frames`, and those of the headers for what it lacks."""
        self.tokens.require_codebook_fits()
        lengths = np.full(len(scp), -1)
        if path := self.config.optional_file("utt2num_frames", self.split):
            table = KaldiTable(path)
            rows = table.find(scp.keys)
            lengths = np.where(rows >= 0, read_counts(table)[rows], -1)
            if missing := np.count_nonzero(rows < 0):
                example = scp.key(int(np.argmin(rows)))
                logger.warning(
                    "%s lacks %d keys, such as %r; measuring them", path, missing, example
                )
        if len(unknown := np.flatnonzero(lengths < 0)):
            lengths[unknown] = scp.lengths(unknown, self.bad_items)
        return lengths.astype(np.int64)

    def _match(self, table: KaldiTable, scp: FeatureScp) -> np.ndarray:
        """The table's row for each key of `scp`; -1 where a bad item may be skipped."""
        if not self.bad_items.skips:
            return table.require(scp.keys, scp.path)
        rows = table.find(scp.keys)
        for row in np.flatnonzero(rows < 0).tolist():
            self.bad_items.report(scp.error(row, f"is not in {table.path}", "Add it there."))
        return rows

    @staticmethod
    def _net_input(items: Sequence[Item]) -> dict[str, torch.Tensor]:
        return {
            "vqidx": padded(items, "vqidx"),
            "lengths": torch.tensor([len(item["vqidx"]) for item in items]),
            "prompt": padded(items, "prompt"),
            "prompt_lengths": torch.tensor([len(item["prompt"]) for item in items]),
        }


class MelSCPDataset(ScpDataset):
    """The utterances of `vqidx.scp`, for decoding. Despite its name it holds no mel.

    An item is `vqidx` [T,G] and `prompt` [P,D], with `utt_id`. The prompt may be anybody's and of
    any length; nothing is cut or left out. A batch has `id`, `utt_id` and the `net_input` of
    `AudioMelSCPDataset`.
    """

    def __init__(
        self, config: Vec2WavTaskConfig, split: str, *, codebook: np.ndarray | None = None
    ) -> None:
        super().__init__(config, split, False, codebook)
        self._prompt_rows, lengths = (
            self._match(self.prompts, self.tokens),
            self._measure(self.tokens),
        )
        bad = {"bad": (self._prompt_rows < 0) | (lengths < 0)}
        kept = self.keep_rows(self.tokens.path, len(lengths), bad, "Correct the entries.")
        self.utterances, self.sizes = self.tokens.keys[kept], lengths[kept]

    def load_item(self, index: int) -> Item:
        row = self.rows[index]
        return {
            "utt_id": self.utt_id(index),
            "vqidx": torch.from_numpy(self.tokens.whole(row)),
            "prompt": torch.from_numpy(self.prompts.whole(self._prompt_rows[row])),
        }

    def collate(self, items: Sequence[Item]) -> Batch:
        return {"net_input": self._net_input(items)}


def batch_type(key: str) -> type:
    return np.int64 if key == "vqidx" else np.float32


def padded(items: Sequence[Item], key: str) -> torch.Tensor:
    """Writes each value once, and zeros only where there is padding."""
    parts = [np.asarray(item[key]) for item in items]
    shape = len(parts), max(map(len, parts)), *parts[0].shape[1:]
    batch: np.ndarray = np.empty(shape, batch_type(key))
    for row, part in zip(batch, parts):
        widen_into(row[: len(part)], part)
        row[len(part) :] = 0
    return torch.from_numpy(batch)
