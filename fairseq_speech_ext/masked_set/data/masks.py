"""Which rows of a set are observed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...problems import DataError
from ..config import FEW

# A half-space and its opposite are equally likely, so at least every second draw succeeds.
_MAX_HALF_SPACES = 64


def draw_observed(
    mask_type: str, rows: Any, observed_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return bool [N] for the set `rows` [N, D]. Only the mask type `complete` reads its values."""
    size = len(rows)
    if mask_type == "complete":
        return _draw_half_space(np.asarray(rows), rng)
    low, stop = {
        "arb_expand": (0, size),
        "expand": (size // FEW, size),
        "few_expand": (0, size // FEW),
        "det_expand": (observed_count, observed_count + 1),
    }[mask_type]
    return rng.permutation(size) < rng.integers(low, stop)


def _draw_half_space(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for _ in range(_MAX_HALF_SPACES):
        plane = rng.uniform(-0.5, 0.5, rows.shape[1] + 1)
        # Not a matrix product, whose rounding may depend on the number of threads.
        observed = np.einsum("nd,d->n", rows, plane[:-1]) + plane[-1] > 0
        if np.count_nonzero(observed) >= len(rows) // FEW:
            return observed
    raise DataError(
        f"none of {_MAX_HALF_SPACES} half-spaces holds one row in {FEW}",
        fix="Check that the features are finite.",
    )
