"""Millions of short texts in little memory, with no Python object for each."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class TextColumn:
    """Texts by position. They come in blocks, and what starts all of a block is kept once.

    In a list of files, that is most of each path.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[bytes, bytes, np.ndarray]] = []
        self._firsts = [0]

    def extend(self, raw: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        """Add `raw[start:end]` for each pair. `raw` is UTF-8 lines, and each `end` an LF."""
        heads = sliding_window_view(raw, (ends - starts).min() + 1)[starts]
        shared = np.append((heads == heads[0]).all(axis=0)[:-1], False).argmin()
        # Stretches to drop and to keep, in turn.
        runs = np.diff(np.column_stack([starts + shared, ends + 1]).ravel(), prepend=0)
        tails = raw[np.repeat(np.tile([False, True], len(starts)), runs)]
        offsets = (np.cumsum(runs[1::2]) - runs[1::2]).astype(np.uint32)
        self._blocks.append((heads[0, :shared].tobytes(), tails.tobytes(), offsets))
        self._firsts.append(len(self) + len(starts))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, position: int) -> str:
        block = bisect(self._firsts, position) - 1
        prefix, tails, offsets = self._blocks[block]
        start = offsets.item(position - self._firsts[block])
        return (prefix + tails[start : tails.index(b"\n", start)]).decode()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(
            (prefix + tails[:-1].replace(b"\n", b"\n" + prefix)).decode().split("\n")
            for prefix, tails, _ in self._blocks
        )


def fixed_width(raw: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return `raw[start:end]` for each pair, as an array of NumPy's byte strings."""
    sizes = ends - starts
    width = sizes.max(initial=1)
    rows = sliding_window_view(np.append(raw, np.zeros(width, np.uint8)), width)[starts]
    rows *= np.tri(width + 1, width, -1, np.uint8).take(sizes, axis=0)
    return rows.view(f"S{width}")[:, 0]
