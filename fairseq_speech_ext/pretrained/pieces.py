"""Running a network on a recording of any length, in the memory that one piece needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

Run = Callable[[slice], Any]


def in_pieces(run: Run, frames: int, *, scale: int = 1, **lengths: int) -> np.ndarray:
    """All the blocks of `stream_pieces` as one array."""
    joined, filled = None, 0
    for block in stream_pieces(run, frames, scale=scale, **lengths):
        if joined is None:
            joined = np.empty((frames * scale, *block.shape[1:]), block.dtype)
        joined[filled : filled + len(block)] = block
        filled += len(block)
    assert joined is not None
    return joined


def frames_in_pieces(
    run: Callable[[np.ndarray], Any], samples: Any, length: int, hop: int, span: int, **lengths: int
) -> np.ndarray:
    """`in_pieces` for a `run` from samples to frames, which cover `span` and start every `hop`.

    `samples` is an array or a stream of that `length`. If it makes no frame, `run` must say so.
    """
    return in_pieces(
        lambda part: run(samples[part.start * hop : part.stop * hop + span - 1]),
        1 + max(0, length - span) // hop,
        **lengths,
    )


def stream_pieces(
    run: Run,
    frames: int,
    *,
    longest: int,
    context: int,
    fade: int = 0,
    scale: int = 1,
    multiple: int = 1,
    whole: int = 0,
) -> Iterator[np.ndarray]:
    """What `run` gives for all `frames`, in consecutive blocks, with time as the first axis.

        blocks = stream_pieces(lambda part: vocoder(mel[part]), len(mel),
                               longest=1500, context=50, fade=2, scale=300)

    `run` gets a slice of the frames and returns an array or a tensor with `scale` rows for each.
    Up to `longest` frames, or `whole` if that is more, are done whole. More are cut into pieces of
    about equal length, which start on multiples of `multiple` and overlap. All these lengths count
    frames.

        one piece  ... kept kept | fade out | context |
        the next       | context | fade in  | kept kept ...

    The `context` is thrown away. If the network sees no further than that, the result is the same
    as from one run. If it does (attention, norms over time, noise), the `fade` hides the step.
    """
    overlap = 2 * context + fade
    if longest < overlap + multiple:
        raise ValueError(f"pieces of {longest} frames are too short to overlap by {overlap}")

    def rows(start: int, stop: int) -> np.ndarray:
        with torch.no_grad():
            piece = torch.as_tensor(run(slice(start, stop))).cpu().numpy()
        if len(piece) != (stop - start) * scale:
            raise ValueError(f"{stop - start} frames gave {len(piece)} rows, not {scale} for each")
        return piece

    if frames <= max(longest, whole):
        yield rows(0, frames)
        return
    units = math.ceil((frames - overlap) / multiple)
    count = math.ceil(units / ((longest - overlap) // multiple))
    step = math.ceil(units / count) * multiple

    rising = np.sin(np.linspace(0, np.pi / 2, fade * scale + 2)[1:-1]) ** 2
    fading, starts = None, range(0, frames - overlap, step)
    for start in tqdm(starts, unit="piece", leave=False, delay=2, disable=None):
        piece = rows(start, min(start + step + overlap, frames))
        if fading is not None:
            piece = piece[context * scale :].copy()
            piece[: len(rising)] = fading + (rising * (piece[: len(rising)] - fading).T).T
        end = len(piece) if start == starts[-1] else len(piece) - (context + fade) * scale
        fading = piece[end : end + len(rising)].copy()
        yield piece[:end]
