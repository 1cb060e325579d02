"""Tokens and prompts from Kaldi scp files: all that decoding needs, and the base of training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...api import Batch, SpeechDataset, integers, lazy_values, pad_batch
from ...formats.kaldi.table import KaldiTable, read_counts
from ...problems import Problems
from ..config import Vec2WavTaskConfig
from .codebook import read_codebook
from .features import FeatureScp, TokenScp


class ScpDataset(SpeechDataset):
    """Tokens and prompts, in the order of `utterances`, and batches within `batch_frames`."""

    _keys: np.ndarray
    """The keys of all rows, kept or not."""

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        split: str,
        training: bool,
        codebook: np.ndarray | None,
        problems: Problems | None,
    ) -> None:
        super().__init__(config, split, training=training, problems=problems)
        self.config = config
        self.sampling_rate = config.sampling_rate
        self.batch_budget = config.batch_frames
        self.tokens = self._open_tokens(codebook)
        self.prompts = FeatureScp(config, "prompt_scp", split, problems=self.problems)

    @property
    def utterances(self) -> np.ndarray:
        return self._keys[self.rows]

    def utt_id(self, index: int) -> str:
        return self._keys[self.rows[index]].decode()

    def ordered_indices(self) -> np.ndarray:
        if self.shuffle:
            return super().ordered_indices()
        return np.argsort(-self.sizes, kind="stable")

    def item_seconds(self, most: int) -> np.ndarray:
        return self.sizes * self.config.hop_size / self.sampling_rate

    def shared_properties(self) -> dict[str, Any]:
        return {"prompt width": self.prompts.width}

    def _open_tokens(self, codebook: np.ndarray | None) -> TokenScp:
        codebook = read_codebook(self.config) if codebook is None else codebook
        return TokenScp(self.config, self.split, codebook, self.problems)

    def _measure(self, scp: FeatureScp) -> np.ndarray:
        """Return the lengths in `utt2num_frames`, and those of the headers for what it lacks."""
        self.tokens.require_codebook_fits()
        lengths = np.full(len(scp), -1)
        if path := self.config.optional_file("utt2num_frames", self.split):
            table = KaldiTable(path, self.problems)
            rows = table.find(scp.keys)
            lengths = np.where(rows >= 0, read_counts(table)[rows], -1)
            if missing := np.count_nonzero(rows < 0):
                example = scp.key(int(np.argmin(rows)))
                self.problems.note(
                    f"{path} lacks {missing} keys, such as {example!r}; measuring them"
                )
        if len(unknown := np.flatnonzero(lengths < 0)):
            lengths[unknown] = scp.lengths(unknown)
        return lengths.astype(np.int64)

    def _match(self, table: KaldiTable, scp: FeatureScp) -> np.ndarray:
        """Return the table's row for each key of `scp`; -1 where a bad item may be skipped."""
        if not self.problems.skips:
            return table.require(scp.keys, scp.path)
        rows = table.find(scp.keys)
        for row in np.flatnonzero(rows < 0).tolist():
            self.problems.report(scp.error(row, f"is not in {table.path}", "Add it there."))
        return rows

    @staticmethod
    def _net_input(
        items: Sequence[dict[str, Any]], targets: Sequence[range], prompts: Sequence[range]
    ) -> dict[str, torch.Tensor]:
        """Return a batch's `net_input`, made of these frames of each item."""
        return {
            "vqidx": pad_batch(lazy_values(items, "vqidx"), windows=targets),
            "lengths": integers(list(map(len, targets))),
            "prompt": pad_batch(lazy_values(items, "prompt"), windows=prompts),
            "prompt_lengths": integers(list(map(len, prompts))),
        }


class MelSCPDataset(ScpDataset):
    """The utterances of `vqidx.scp`, for decoding. Despite its name it holds no mel.

    An item is `vqidx` [T,G] and `prompt` [P,D], with `utt_id`. The prompt may be anybody's and of
    any length; nothing is cut or left out. A batch has `id`, `utt_id` and the `net_input` of
    `AudioMelSCPDataset`.
    """

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        split: str,
        *,
        codebook: np.ndarray | None = None,
        problems: Problems | None = None,
    ) -> None:
        super().__init__(config, split, False, codebook, problems)
        self._prompt_rows, lengths = (
            self._match(self.prompts, self.tokens),
            self._measure(self.tokens),
        )
        bad = {"bad": (self._prompt_rows < 0) | (lengths < 0)}
        kept = self.keep_rows(self.tokens.path, len(lengths), bad, "Correct the entries.")
        self._keys, self.sizes = self.tokens.keys, lengths[kept]

    def load_item(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        return {
            "vqidx": torch.from_numpy(self.tokens.whole(row)),
            "prompt": torch.from_numpy(self.prompts.whole(self._prompt_rows[row])),
        }

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        tokens, prompts = ([range(len(item[key])) for item in items] for key in ("vqidx", "prompt"))
        return {"net_input": self._net_input(items, tokens, prompts)}
