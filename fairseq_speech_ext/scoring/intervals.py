"""Scores of a test set, with confidence intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    """The 95% confidence interval. One utterance gives none."""


def estimate(totals: Sequence[float], counts: Sequence[float] | None = None) -> Estimate:
    """Return sum(totals) / sum(counts), with a seeded percentile bootstrap over the utterances.

    For an error rate, give each utterance's errors and words. Without `counts` it is the mean.
    """
    columns = np.array([totals, np.ones(len(totals)) if counts is None else counts], float)

    def ratio(totals: np.ndarray, counts: np.ndarray, axis: int = -1) -> np.ndarray:
        return totals.sum(axis) / np.maximum(counts.sum(axis), 1)

    value = float(ratio(*columns))
    if len(totals) < 2:
        return Estimate(value, None)
    low, high = scipy.stats.bootstrap(
        tuple(columns),
        ratio,
        paired=True,
        vectorized=True,
        n_resamples=_RESAMPLES,
        batch=100,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, (float(low), float(high)))
