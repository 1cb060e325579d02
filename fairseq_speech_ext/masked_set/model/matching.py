"""The search at the heart of kNN-VC (Baas, van Niekerk and Kamper, 2023)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK_FRAMES = 2048


def nearest_neighbours(frames: Tensor, pool: Tensor, count: int) -> Tensor:
    """Find for each of `frames` [T, D] the `count` rows of `pool` [M, D] nearest by cosine.

    Both go in blocks, since all distances for an hour of each would take 130 GB.
    """
    found = []
    for queries in frames.split(_BLOCK_FRAMES):  # a query's own length does not change the order
        scores = queries.new_empty(len(queries), 0)
        rows = scores.long()
        for start in range(0, len(pool), _BLOCK_FRAMES):
            block = F.normalize(pool[start : start + _BLOCK_FRAMES], dim=1)
            best, places = (queries @ block.T).topk(min(count, len(block)))
            scores, rows = torch.cat([scores, best], 1), torch.cat([rows, places + start], 1)
            scores, kept = scores.topk(min(count, scores.shape[1]))
            rows = rows.gather(1, kept)
        found.append(rows)
    return torch.cat(found)
