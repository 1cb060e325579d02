"""Integrated loudness after ITU-R BS.1770, of a recording of any length."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

_STEPS_PER_SECOND, _STEPS_PER_BLOCK = 10, 4
_ABSOLUTE_GATE, _RELATIVE_GATE = -70, -10


def integrated_loudness(chunks: Iterable[np.ndarray], rate: int) -> float | None:
    """Return the LUFS of consecutive mono chunks, or None for silence or less than 0.4 seconds.

    pyloudnorm measures the blocks. It can gate only what it holds whole, so that is done here.
    """
    import pyloudnorm  # it imports scipy.signal, which is slow

    meter, step = pyloudnorm.Meter(rate), rate // _STEPS_PER_SECOND
    levels, held = [], np.zeros(0)
    for chunk in chunks:
        held = np.concatenate([held, chunk])
        if (steps := len(held) // step) >= _STEPS_PER_BLOCK:
            meter.integrated_loudness(held[: steps * step])
            levels += meter.blockwise_loudness
            held = held[(steps - _STEPS_PER_BLOCK + 1) * step :]
    audible = np.array([level for level in levels if level > _ABSOLUTE_GATE])
    if not len(audible):
        return None
    return _mean_level(audible[audible > _mean_level(audible) + _RELATIVE_GATE])


def _mean_level(levels: np.ndarray) -> float:
    return 10 * math.log10(np.mean(10 ** (levels / 10)))
