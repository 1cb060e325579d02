"""Overlapping windows over a long recording, and the joining of their text.

window 1   |----- kept -----|--|
window 2                 |--|---- kept ----|--|
window 3                                |--|-- kept --|
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...api import without_tf32
from .recordings import Recording

_MARGINS_IN_A_WINDOW = 8
_CUT_WORDS = 2  # each window may spoil the word at its edge


class Features(NamedTuple):
    """The frames from `start` to `end`, in seconds."""

    start: float
    end: float
    features: Tensor


class Text(NamedTuple):
    """The words from `start` to `end`, in seconds."""

    start: float
    end: float
    text: str


class Window(NamedTuple):
    """A part of a long recording that the model runs on at once.

    `frames` and `kept` count from the recording's start. Each frame is kept by one window.
    """

    net_input: dict[str, Any]
    frames: range
    kept: range
    rate: float

    @property
    def seconds(self) -> tuple[float, float]:
        return self.kept.start / self.rate, self.kept.stop / self.rate

    @property
    def own(self) -> slice:
        """Where the kept frames lie in the window."""
        return slice(self.kept.start - self.frames.start, self.kept.stop - self.frames.start)


def cut_windows(recording: Recording, size: int, device: torch.device) -> Iterator[Window]:
    margin = size // _MARGINS_IN_A_WINDOW
    for start in itertools.count(0, size - 2 * margin):
        source = recording.read(start, start + size + 1)  # one more shows whether this is the last
        found = next(iter(source.values())).shape[1]
        frames = range(start, start + min(found, size))
        net_input = {
            "source": {
                name: torch.from_numpy(np.ascontiguousarray(x[None, :, :size])).to(device)
                for name, x in source.items()
            },
            "padding_mask": torch.zeros(1, len(frames), dtype=torch.bool, device=device),
        }
        kept = range(start and start + margin, frames.stop - margin * (found > size))
        yield Window(net_input, frames, kept, recording.frame_rate)
        if found <= size:
            return


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Run the model as for a test, and then put each of its parts back into its own mode."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), without_tf32():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training


def join_texts(texts: Iterable[tuple[Window, str]]) -> Iterator[Text]:
    """Yield each window's text, without the words that the one before has given."""
    earlier, words, earlier_count = None, list[str](), 0
    for window, text in texts:
        following = text.split()
        count = len(following)
        if earlier is not None:
            shared = earlier.frames.stop - window.frames.start
            expected = shared * (earlier_count + count) / (len(earlier.frames) + len(window.frames))
            stop, start = find_seam(words, following, expected)
            if stop:
                yield Text(*earlier.seconds, " ".join(words[:stop]))
            following = following[start:]
        earlier, words, earlier_count = window, following, count
    if earlier is not None and words:
        yield Text(*earlier.seconds, " ".join(words))


def find_seam(before: Sequence[str], after: Sequence[str], expected: float) -> tuple[int, int]:
    """Return (i, j) for `before[:i] + after[j:]`, where the texts share about `expected` words.

    The seam is in the middle of their longest common run. Without one, no word is dropped.
    """
    reach, runs = 2 * expected + 2 * _CUT_WORDS, []
    for i, j in itertools.product(range(len(before)), range(len(after))):
        shared = len(before) - i + j
        if before[i] == after[j] and shared <= reach:
            pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(before[i:], after[j:]))
            length = len(list(pairs))
            # Words recur by chance, so a short run must account for much of what it would drop.
            if shared <= length + _CUT_WORDS or (length > 1 and shared <= 4 * length):
                runs.append((length, -abs(shared - expected), i + length // 2, j + length // 2))
    return max(runs)[2:] if runs else (len(before), 0)
