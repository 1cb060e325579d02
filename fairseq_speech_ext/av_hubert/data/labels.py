"""`{split}.{label}`: one line for each row of the manifest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ...formats.text import TextFile, line_starts, split_lines
from ...problems import DataError, Problems
from ..config import TRANSCRIPT_RATE
from .manifest import Manifest
from .vocabulary import Vocabulary

_ROWS_CHECKED_FOR_UNKNOWNS = 200
_TOLERANCE_SECONDS = 0.1
_OTHER_RATE_FACTOR = 1.5
_MOST_AT_OTHER_RATE = 0.01  # of the rows; large corpora have a few clips whose sound is cut short


class LabelFile:
    """Frame labels at `rate` per second, or transcripts. `counts` gives each row's tokens."""

    def __init__(
        self,
        path: str,
        manifest: Manifest,
        vocabulary: Vocabulary,
        *,
        rate: float,
        append_eos: bool = False,
        in_memory: bool = False,
    ) -> None:
        self._text = TextFile(path, in_memory=in_memory)
        self.path = self._text.path
        self.vocabulary = vocabulary
        self.rate = rate
        self.pad, self.eos = vocabulary.dictionary.pad(), vocabulary.dictionary.eos()
        self._closing = self.eos if append_eos else None
        (counts,) = self._text.indexed("token counts", lambda: [self._count_tokens()])
        self._positions = self._match_rows(counts, manifest)
        if len(manifest.bad_lines):
            rows = np.searchsorted(manifest.lines, manifest.bad_lines)
            self._positions = np.delete(self._positions, rows + np.arange(len(rows)))
        self.counts = counts[self._positions]

    @property
    def is_transcript(self) -> bool:
        return self.rate == TRANSCRIPT_RATE

    def text(self, row: int) -> str:
        return self._text[self._positions[row]]

    def line(self, row: int) -> int:
        return int(self._positions[row]) + 1

    def mismatched_rows(self, seconds: np.ndarray) -> np.ndarray:
        """Return which rows' frame labels do not cover their durations."""
        return np.abs(seconds - self.counts / self.rate) >= _TOLERANCE_SECONDS

    def require_rate(self, seconds: np.ndarray) -> None:
        """Raise if so many rows miss their durations that the cause must be a rate."""
        if self.is_transcript:
            return
        rows = np.flatnonzero(self.mismatched_rows(seconds) & (seconds > 0))
        factors = self.counts[rows] / seconds[rows] / self.rate
        far = rows[(factors >= _OTHER_RATE_FACTOR) | (factors <= 1 / _OTHER_RATE_FACTOR)]
        if len(far) > _MOST_AT_OTHER_RATE * len(seconds) or len(rows) > len(seconds) / 2:
            rows = far if len(far) else rows
            raise DataError(
                f"{len(rows)} of {len(seconds)} lines have about "
                f"{np.median(self.counts[rows] / seconds[rows]):.3g} labels a second, but "
                f"label_rate is {self.rate:g}",
                path=self.path,
                line=self.line(rows[0]),
                fix="Correct label_rate, or label all rows in one way.",
            )

    def check_tokens(self, problems: Problems, *, training: bool) -> None:
        """Look for tokens that the dictionary lacks, in a sample of the lines."""
        rows = range(0, len(self.counts), -(-len(self.counts) // _ROWS_CHECKED_FOR_UNKNOWNS) or 1)
        tokens = [
            (row, token) for row in rows for token in self.vocabulary.tokenize(self.text(row))
        ]
        if not (unknown := [pair for pair in tokens if pair[1] not in self.vocabulary]):
            return
        (row, token), share = unknown[0], len(unknown) / len(tokens)
        error = DataError(
            f"{token!r} is not in the dictionary; {share:.1%} of the tokens in {len(rows)} "
            "sampled lines become <unk>",
            path=self.path,
            line=self.line(row),
            fix="Check that dictionary, labels and tokenizer belong together.",
        )
        # One missing cluster, as in the original's dictionaries, is still a class of its own.
        merges_clusters = not self.is_transcript and len({token for _, token in unknown}) > 1
        if merges_clusters or (self.is_transcript and training and share > 0.5):
            problems.reject(error)
        else:
            problems.note(str(error))

    def __getitem__(self, row: int) -> torch.Tensor:
        indices = self.vocabulary.encode(self.text(row))
        return torch.from_numpy(
            indices if self._closing is None else np.append(indices, self._closing)
        )

    def _count_tokens(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int32), *map(count_tokens, self._text.blocks())])

    def _match_rows(self, counts: np.ndarray, manifest: Manifest) -> np.ndarray:
        """Return each row's line. A blank line is an empty transcript.

        It is passed over only where it can be nothing else: at the end, where the manifest has one
        too, or after every line. Otherwise it could hide that a row has been deleted.
        """
        rows = len(manifest.lines) + len(manifest.bad_lines)
        if len(counts) >= rows and not counts[rows:].any():
            return np.arange(rows)
        lines, filled = np.union1d(manifest.lines, manifest.bad_lines), np.flatnonzero(counts)
        is_double_spaced = len(counts) > 3 and np.array_equal(filled, 2 * np.arange(rows))
        if is_double_spaced or np.array_equal(filled, lines - 2):  # the manifest has a root line
            return filled
        line = min(len(counts), rows) + 1
        fix = "Give every manifest row one line, in the same order."
        if len(filled) == rows:
            line = int(np.argmin(counts)) + 1
            fix += " This blank line counts as an empty transcript; if it is none, delete it."
        raise DataError(
            f"has {len(counts)} lines ({len(filled)} not blank), "
            f"but {manifest.path} has {rows} rows",
            path=self.path,
            line=line,
            fix=fix,
        )


def count_tokens(block: str) -> np.ndarray:
    """Count each line's tokens. On cluster ids, NumPy is several times faster than `str.split`."""
    if not block.isascii():
        return np.array([len(line.split()) for line in split_lines(block)], np.int32)
    raw = block.encode()
    in_token = np.frombuffer(raw + b" ", np.uint8) > ord(" ")
    ends_token = (in_token[:-1] > in_token[1:]).view(np.uint8)
    starts = line_starts(raw)
    # Adding 16 bits is twice as fast, and cannot overflow while lines are short.
    kind = np.uint16 if np.diff(starts, append=len(raw)).max() < 1 << 16 else np.int32
    return np.add.reduceat(ends_token, starts, dtype=kind).astype(np.int32)


def crop_frame_labels(
    labels: Sequence[torch.Tensor],
    starts: Sequence[int],
    frames: int,
    *,
    per_frame: float,
    equal_length: bool,
) -> list[torch.Tensor]:
    """Return the labels under each item's frames [start, start + frames)."""
    tails = [row[round(start * per_frame) :] for row, start in zip(labels, starts)]
    count = round(frames * per_frame)
    if equal_length:
        count = min(count, *map(len, tails))
    return [tail[:count] for tail in tails]
