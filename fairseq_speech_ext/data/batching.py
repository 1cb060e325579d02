"""Which items share a batch."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from fairseq.data import data_utils

from ..problems import DataError

logger = logging.getLogger(__name__)


def without_oversized(dataset: Any, indices: np.ndarray, max_sizes: Any) -> np.ndarray:
    """Filter a dataset's indices by size, and name what is left out."""
    kept, skipped = dataset.filter_indices_by_size(indices, max_sizes)
    if skipped:
        problem = f"{_describe(dataset, skipped)} longer than the limit of {max_sizes}"
        if not len(kept):
            raise DataError(f"all {problem}", fix="Raise max_tokens.")
        logger.warning("skipping %s; raise max_tokens to keep them", problem)
    return kept


def cut_into_batches(
    dataset: Any,
    indices: np.ndarray,
    max_tokens: int | None = None,
    max_sentences: int | None = None,
    required_batch_size_multiple: int = 1,
) -> list[np.ndarray]:
    """Return fairseq's batches, except that an item above `max_tokens` gets a batch of its own."""
    indices = np.asarray(indices, np.int64)
    if dataset.batch_budget is not None:
        limits = dataset.batch_budget, max_tokens, max_sentences, required_batch_size_multiple
        return _batches_within_budget(indices, dataset.sizes[indices].tolist(), *limits)
    costs = dataset.num_tokens_vec(indices).astype(np.int64)
    if max_tokens is not None and (costs > max_tokens).any():
        oversized = _describe(dataset, indices[costs > max_tokens].tolist())
        logger.warning("%s longer than max_tokens=%d go one to a batch", oversized, max_tokens)
        costs = np.minimum(costs, max_tokens)
    return data_utils.batch_by_size(
        indices,
        num_tokens_fn=dataset.num_tokens,
        num_tokens_vec=costs,
        max_tokens=max_tokens,
        max_sentences=max_sentences,
        required_batch_size_multiple=required_batch_size_multiple,
    )


def _describe(dataset: Any, indices: Sequence[int]) -> str:
    examples = ", ".join(f"{dataset.utt_id(n)!r}: {dataset.size(n)}" for n in indices[:3])
    return f"{len(indices)} items of split {dataset.split!r} (such as {examples})"


def _batches_within_budget(
    indices: np.ndarray,
    sizes: list[int],
    budget: int,
    max_tokens: int | None,
    max_sentences: int | None,
    multiple: int,
) -> list[np.ndarray]:
    batches, start = [], 0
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
