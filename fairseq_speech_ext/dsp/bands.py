"""Summing a spectrum's bins into overlapping bands."""

from __future__ import annotations

import cv2
import numpy as np
import torch


class Bands:
    """A product with sparse filters [bands, bins].

    BLAS would round differently with the number of threads or of frames. This does not, so a worker
    gets the same bits as the main process, and a crop the same as the whole.
    """

    def __init__(self, filters: np.ndarray) -> None:
        weights = filters.astype(np.float32)
        bands, bins = np.nonzero(weights)
        self.used_bins = 1 + int(bins.max(initial=0))
        self._bins, self._weights = torch.tensor(bins), torch.tensor(weights[bands, bins])
        self._starts = torch.tensor(np.searchsorted(bands, np.arange(len(filters))))

    def __call__(self, spectrum: np.ndarray) -> np.ndarray:
        """[bands, frames] from float32 [frames, at least `used_bins`]."""
        by_bin = torch.from_numpy(cv2.transpose(spectrum))
        # A weighted sum of some rows for each band: twice as fast as SciPy's sparse product.
        sums = torch.embedding_bag(by_bin, self._bins, self._starts, False, 0, False, self._weights)
        return sums[0].numpy()
