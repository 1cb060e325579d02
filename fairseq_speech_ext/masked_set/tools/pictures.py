"""What `show` draws: a set's observed rows over its hidden ones."""

from __future__ import annotations

import numpy as np

from ...api import Batch, Example, Heatmap, Lengths, Pictures


class MaskedSetPictures(Pictures):
    def example(self, batch: Batch, row: int) -> Example:
        x, b = (batch["net_input"][key][row].numpy() for key in "xb")
        tracks = [
            Heatmap(name, np.ma.masked_array(x, blank), scale="x")
            for name, blank in (("observed", b == 0), ("hidden", b != 0))
        ]
        facts = {"observed": f"{np.count_nonzero(b[:, 0])} of {len(b)} rows"}
        return Example(tracks, facts, "row of the set")

    def lengths(self) -> Lengths:
        # The features do not say how many frames make a second.
        return Lengths(self.dataset.index["lengths"][self.dataset.rows], "frames")
