"""Summing a spectrum's bins into overlapping bands."""

from __future__ import annotations

import numpy as np

from ..kernels import kernels

_RUN = 8  # neighbouring bins that are weighed at once


class Bands:
    """Multiplies sparse filters [bands, bins] with magnitudes (`power` 1) or their squares.

    BLAS would round differently with the number of threads or of frames. This does not, so a worker
    gets the same bits as the main process, and a crop the same as the whole.
    """

    def __init__(self, filters: np.ndarray, power: int) -> None:
        padded = np.pad(filters.astype(np.float32), ((0, 0), (0, _RUN)))
        runs = [
            (band, first)
            for band, used in enumerate(map(np.flatnonzero, padded))
            for first in (range(used[0], used[-1] + 1, _RUN) if len(used) else ())
        ]
        bands, firsts = np.array(runs, np.int64).reshape(-1, 2).T.copy()
        weights = padded[bands[:, None], firsts[:, None] + np.arange(_RUN)]
        ends = np.searchsorted(bands, np.arange(len(filters)), "right")
        self._layout = power, weights, firsts, ends

    def write(self, out: np.ndarray, bins: np.ndarray) -> None:
        """Fill float32 `out` [bands, frames] from complex [frames, bins]."""
        parts = np.ascontiguousarray(bins, np.complex64).view(np.float32)
        kernels.sum_bands(out, parts, *self._layout)
