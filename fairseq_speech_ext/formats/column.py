"""Millions of short texts in little memory, with no Python object for each."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class TextColumn:
    """Texts by position. They come in blocks, and what starts all of a block is kept once.

    In a list of files, that is most of each path.
    """

    def __init__(self, *arrays: np.ndarray) -> None:
        """Take the arrays that `join_blocks` returns."""
        prefixes, firsts, self._tails, self._offsets = arrays
        self._prefixes, self._firsts = prefixes.tobytes().split(b"\n")[:-1], firsts.tolist()

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, position: int) -> str:
        prefix = self._prefixes[bisect(self._firsts, position) - 1]
        return (prefix + self._tails_of(position, position + 1)).decode()

    def __iter__(self) -> Iterator[str]:
        blocks = map(self._tails_of, self._firsts, self._firsts[1:])
        return chain.from_iterable(
            (prefix + tails.replace(b"\n", b"\n" + prefix)).decode().split("\n")
            for prefix, tails in zip(self._prefixes, blocks)
        )

    def _tails_of(self, first: int, end: int) -> bytes:
        return self._tails[self._offsets.item(first) : self._offsets.item(end) - 1].tobytes()


def text_block(raw: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the common prefix, the tails and their sizes for the texts `raw[start:end]`.

    `raw` is UTF-8 lines, and each `end` an LF.
    """
    heads = sliding_window_view(raw, (ends - starts).min() + 1)[starts]
    shared = np.append((heads == heads[0]).all(axis=0)[:-1], False).argmin()
    # Stretches to drop and to keep, in turn.
    runs = np.diff(np.column_stack([starts + shared, ends + 1]).ravel(), prepend=0)
    tails = raw[np.repeat(np.tile([False, True], len(starts)), runs)]
    return np.append(heads[0, :shared], raw[ends[0]]), tails, runs[1::2].astype(np.uint32)


def join_blocks(blocks: Sequence[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Join results of `text_block` to the arrays of a `TextColumn`."""
    prefixes, tails, sizes = map(np.concatenate, zip(*blocks))
    firsts = np.cumsum([0, *(len(block[-1]) for block in blocks)])
    offsets = np.insert(sizes, 0, 0).cumsum(dtype=np.min_scalar_type(len(tails)))
    return [prefixes, firsts, tails, offsets]


def fixed_width(raw: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return `raw[start:end]` for each pair, as an array of NumPy's byte strings."""
    sizes = ends - starts
    width = sizes.max(initial=1)
    rows = sliding_window_view(np.append(raw, np.zeros(width, np.uint8)), width)[starts]
    rows *= np.tri(width + 1, width, -1, np.uint8).take(sizes, axis=0)
    return rows.view(f"S{width}")[:, 0]
