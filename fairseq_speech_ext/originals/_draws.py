"""Random choices for the originals' scripts, which never set an epoch."""

from __future__ import annotations

import numpy as np

from ..api import SpeechDataset


def fresh_seed() -> int:
    """Draw a seed from NumPy's global generator."""
    return int(np.random.randint(2**63, dtype=np.int64))


class FreshDraws(SpeechDataset):
    """A dataset without epochs, which makes new random choices at each access.

    In training, each draw is keyed by NumPy's global generator. Validation stays fixed.

    Scripts and fairseq seed that generator, and a `DataLoader` seeds it anew in each worker.
    """

    repeats_without_epoch = False

    def draw_key(self, index: int) -> tuple[int, ...]:
        if not self.training:
            return super().draw_key(index)
        return fresh_seed(), index
