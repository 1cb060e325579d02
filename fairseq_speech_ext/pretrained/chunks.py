"""Running a network on a recording of any length, in the memory that one chunk needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

Run = Callable[[slice], Any]


def plan_chunks(frames: int, longest: int, overlap: int, multiple: int = 1) -> list[slice]:
    """Cover `frames` with overlapping chunks of about equal length, none above `longest`.

    Each chunk starts on a multiple of `multiple`.
    """
    if frames <= longest:
        return [slice(0, frames)]
    units = math.ceil((frames - overlap) / multiple)
    count = math.ceil(units / ((longest - overlap) // multiple))
    step = math.ceil(units / count) * multiple
    starts = range(0, frames - overlap, step)
    return [slice(start, min(start + step + overlap, frames)) for start in starts]


def run_in_chunks(run: Run, frames: int, *, scale: int = 1, **lengths: int) -> np.ndarray:
    """Return all that `stream_chunks` yields, joined into one array."""
    joined, filled = None, 0
    for block in stream_chunks(run, frames, scale=scale, **lengths):
        if joined is None:
            joined = np.empty((frames * scale, *block.shape[1:]), block.dtype)
        joined[filled : filled + len(block)] = block
        filled += len(block)
    assert joined is not None
    return joined


def frames_in_chunks(
    run: Callable[[np.ndarray], Any], samples: Any, length: int, hop: int, span: int, **lengths: int
) -> np.ndarray:
    """Run a network from samples to frames in chunks. A frame covers `span` and steps by `hop`.

    `samples` is an array or a stream of that `length`. If it makes no frame, `run` must say so.
    """
    return run_in_chunks(
        lambda part: run(samples[part.start * hop : part.stop * hop + span - 1]),
        1 + max(0, length - span) // hop,
        **lengths,
    )


def stream_chunks(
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
    """Yield what `run` gives for all `frames`, in consecutive blocks, with time as the first axis.

        blocks = stream_chunks(lambda part: vocoder(mel[part]), len(mel),
                               longest=1500, context=50, fade=2, scale=300)

    `run` gets a slice of the frames and returns an array or a tensor with `scale` rows for each.
    Up to `longest` frames, or `whole` if that is more, are done whole. More are cut into chunks of
    about equal length, which start on multiples of `multiple` and overlap. All these lengths count
    frames.

        one chunk  ... kept kept | fade out | context |
        the next       | context | fade in  | kept kept ...

    The `context` is thrown away. If the network sees no further than that, the result is the same
    as from one run. If it does (attention, norms over time, noise), the `fade` hides the step.
    """
    overlap = 2 * context + fade
    if longest < overlap + multiple:
        raise ValueError(f"chunks of {longest} frames are too short to overlap by {overlap}")

    def rows(part: slice) -> np.ndarray:
        with torch.no_grad():
            chunk = torch.as_tensor(run(part)).cpu().numpy()
        if len(chunk) != (count := part.stop - part.start) * scale:
            raise ValueError(f"{count} frames gave {len(chunk)} rows, not {scale} for each")
        return chunk

    if frames <= max(longest, whole):
        yield rows(slice(0, frames))
        return
    rising = np.sin(np.linspace(0, np.pi / 2, fade * scale + 2)[1:-1]) ** 2
    fading, parts = None, plan_chunks(frames, longest, overlap, multiple)
    for part in tqdm(parts, unit="chunk", leave=False, delay=2, disable=None):
        chunk = rows(part)
        if fading is not None:
            chunk = chunk[context * scale :].copy()
            chunk[: len(rising)] = fading + (rising * (chunk[: len(rising)] - fading).T).T
        end = len(chunk) if part is parts[-1] else len(chunk) - (context + fade) * scale
        fading = chunk[end : end + len(rising)].copy()
        yield chunk[:end]
