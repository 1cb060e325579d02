"""Which frames of an utterance are the prompt, which the target, and which samples they own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..config import Vec2WavTaskConfig

MIN_FRAMES = 24
"""The shortest utterance whose every target has the five frames that the mel loss needs."""


class Cut(NamedTuple):
    """The target's mel frames, and the prompt's own frames, which may be twice as long."""

    target: range
    prompt: range


def draw_cut(rng: np.random.Generator, frames: int, fold: int, margin: int) -> Cut:
    """Draw a prompt of a third to a half, within `margin` frames of one end, and a target.

        | margin | prompt |      target      |   or   |      target      | prompt | margin |

    The margin shrinks to a quarter of a short utterance, which leaves a quarter for the target.
    """

    def between(low: int, high: int) -> int:
        return int(rng.integers(low, high, endpoint=True))

    margin = min(margin, frames // 4)
    size = between(frames // (3 * fold), frames // (2 * fold))
    if rng.random() < 0.5:
        start = between(0, margin // fold)
        return Cut(range(fold * (start + size), frames), range(start, start + size))
    start = between((frames - margin) // fold, frames // fold) - size
    return Cut(range(fold * start), range(start, start + size))


def first_sample(
    config: Vec2WavTaskConfig, samples: int, mel_frames: int, kept_frames: int
) -> int | None:
    """Return where frame 0 starts in the audio, or None if the audio does not fit the mel."""
    hop, slack = config.hop_size, config.length_tolerance
    if samples in (kept_frames * hop, mel_frames * hop):  # it has been cut to the frames already
        return 0
    if config.mel_framing == "centred":
        return 0 if abs(samples - mel_frames * hop) <= (slack + 1) * hop else None
    start = (config.win_length - hop) // 2
    fits = abs(1 + (samples - config.win_length) // hop - mel_frames) <= slack
    return start if fits and start + kept_frames * hop <= samples else None
