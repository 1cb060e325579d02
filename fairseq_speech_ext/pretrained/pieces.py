"""Running a network on a recording of any length, in the memory that one piece needs."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch


def in_pieces(
    run: Callable[[slice], torch.Tensor | np.ndarray],
    frames: int,
    *,
    longest: int,
    context: int,
    fade: int = 0,
    scale: int = 1,
    multiple: int = 1,
) -> np.ndarray:
    """What `run` gives for all `frames`, on the CPU, with time as the first axis.

        audio = in_pieces(lambda part: vocoder(mel[part]), len(mel),
                          longest=1500, context=50, fade=2, scale=300)

    `run` gets a slice of the frames and returns `scale` rows for each. Up to `longest` frames are
    done whole. More are cut into pieces of about equal length, which start on multiples of
    `multiple` and overlap. All these lengths count frames.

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

    if frames <= longest:
        return rows(0, frames)
    units = math.ceil((frames - overlap) / multiple)
    count = math.ceil(units / ((longest - overlap) // multiple))
    step = math.ceil(units / count) * multiple

    first = rows(0, step + overlap)
    joined = np.empty((frames * scale, *first.shape[1:]), first.dtype)
    joined[: len(first)] = first
    rising = np.sin(np.linspace(0, np.pi / 2, fade * scale + 2)[1:-1]) ** 2
    rising = rising.reshape(len(rising), *[1] * (first.ndim - 1))
    for start in range(step, frames - overlap, step):
        piece = rows(start, min(start + step + overlap, frames))[context * scale :]
        place = joined[(start + context) * scale :][: len(piece)]
        faded = len(rising)
        place[:faded] = place[:faded] + rising * (piece[:faded] - place[:faded])
        place[faded:] = piece[faded:]
    return joined
