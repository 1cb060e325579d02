"""Cutting a long video into clips that each show one face in one shot."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...config import VIDEO_FPS
from ..alignment import runs
from ..speech import Speech
from .talks import PAUSE_SECONDS, WHOLE_UNDER_FRAMES, Word, split_at_pauses

_SHORTEST_FRAMES = 10
_MARGIN_FRAMES = 5  # of speech that a subtitle may lose, and of silence that it keeps
_SPARE_CUT_EVERY = 6  # frames


class Span(NamedTuple):
    first_frame: int
    end_frame: int
    text: str | None = None
    flaw: str = ""
    """Why it can be no clip, whatever face it shows."""


def cut_at_pauses(stretches: np.ndarray, speech: Speech, max_frames: int | None) -> Iterator[Span]:
    """Yield spans that cover the video: its stretches, cut at the longest pauses to fit."""
    depths, has_sound = _pause_depths(speech), speech.is_heard.any()
    is_peak = (depths > np.roll(depths, 1)) & (depths >= np.roll(depths, -1))
    # Spare cuts serve where no pause is left: they trim silence, or else go through speech.
    scores = np.where(is_peak, depths, np.minimum(depths, 0.5))
    for run in runs(stretches):
        if stretches[run.start] < 0:
            yield Span(run.start, run.stop)
            continue
        inner = np.arange(run.start + _SHORTEST_FRAMES, run.stop - _SHORTEST_FRAMES)
        cuts = [run.start, *inner[is_peak[inner] | (inner % _SPARE_CUT_EVERY == 0)].tolist()]
        ends, limit = [*cuts[1:], run.stop], max_frames or WHOLE_UNDER_FRAMES
        for first, end in split_at_pauses([(0, len(cuts))], cuts, ends, scores[cuts], limit):
            span = Span(cuts[first], ends[end - 1])
            if has_sound and not speech.is_heard[span.first_frame : span.end_frame].any():
                span = span._replace(flaw="no speech")
            elif span.end_frame - span.first_frame < _SHORTEST_FRAMES:
                span = span._replace(flaw="too short")
            yield span


def cut_by_subtitles(
    cues: Sequence[Word], stretches: np.ndarray, speech: Speech, max_frames: int | None
) -> Iterator[Span]:
    """Yield spans of whole cues. Those that follow closely in one stretch are joined."""
    depths = _pause_depths(speech)
    numbers = np.cumsum(np.diff(stretches, prepend=stretches[0]) != 0)  # of the runs
    placed = [_placed(cue, numbers, speech.is_heard, max_frames) for cue in cues]
    for (_, flaw), group in itertools.groupby(
        placed, lambda span: (numbers[span.first_frame], span.flaw)
    ):
        spans = list(group)
        starts, ends = np.array([span[:2] for span in spans]).T
        gaps = starts - np.r_[starts[0], ends[:-1]]
        cuts = [0, *np.flatnonzero(gaps > PAUSE_SECONDS * VIDEO_FPS), len(spans)]
        pauses, limit = gaps + depths[starts], max_frames or WHOLE_UNDER_FRAMES
        for first, end in split_at_pauses(zip(cuts, cuts[1:]), starts, ends, pauses, limit):
            text = " ".join(span.text or "" for span in spans[first:end])
            brevity = "too short" if ends[end - 1] - starts[first] < _SHORTEST_FRAMES else ""
            yield Span(int(starts[first]), int(ends[end - 1]), text, flaw or brevity)


def _placed(cue: Word, numbers: np.ndarray, is_heard: np.ndarray, max_frames: int | None) -> Span:
    """Return a cue's frames, without the silence that would take it past a cut or the limit."""
    first = min(round(cue.start * VIDEO_FPS), len(numbers) - 1)
    frames = np.arange(first, np.clip(round(cue.end * VIDEO_FPS), first + 1, len(numbers)))
    spoken = frames[is_heard[frames]] if is_heard[frames].any() else frames
    own = np.bincount(numbers[spoken]).argmax()
    if (numbers[spoken] != own).sum() > _MARGIN_FRAMES:
        return Span(first, frames[-1] + 1, cue.text, "a subtitle crosses a change of shot or face")
    frames = frames[numbers[frames] == own]
    if max_frames and len(frames) > max_frames:
        margin = np.clip((max_frames - (spoken[-1] + 1 - spoken[0])) // 2, 0, _MARGIN_FRAMES)
        frames = frames[(spoken[0] - margin <= frames) & (frames <= spoken[-1] + margin)]
    is_too_long = max_frames and len(frames) > max_frames
    flaw = "a subtitle is longer than --max-seconds" if is_too_long else ""
    return Span(frames[0], frames[-1] + 1, cue.text, flaw)


def _pause_depths(speech: Speech) -> np.ndarray:
    """Return how well each frame suits a cut: its distance from speech, or below 0 its softness."""
    if not speech.is_heard.any():
        return np.zeros(len(speech.is_heard))
    softness = (speech.loudness.min() - speech.loudness) / 100
    return np.where(speech.is_heard, softness, ndimage.distance_transform_edt(~speech.is_heard))
