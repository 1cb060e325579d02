"""Where to cut a scanned recording.

A clip runs from one pause to a later one, and pauses hold no sound. The model only chooses among
the pauses, so whatever it says, all sound is in exactly one clip.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Optional

import numpy as np

from .... import api
from ...model.boundaries import pair_boundaries, peaks_above
from .scan import Scan
from .sound import is_noisy, sound_runs

Span = tuple[float, float]

# In seconds:
_MARGIN, _MARGIN_IN_NOISE = 0.05, 0.75
_TOLERANCE = 0.2  # how far the model may be from the boundary that it means
_BREATH = 1.0  # less sound than this between an end and a start is no sentence of its own
_SYLLABLE = 0.25  # unbroken sound offers one place to cut in each stretch of this length
# A pause costs up to 2. So a sentence is parted to spare a short clip, and a word is not.
_SHORT_CLIP_COST, _WITHIN_SOUND_COST = 3, 10


@dataclass
class CutOptions(api.Options):
    """The flags of `infer` that decide where a recording is cut."""

    margin: Optional[float] = api.flag(
        None,
        f"seconds around a clip (default: {_MARGIN}, and up to {_MARGIN_IN_NOISE} in noise)",
        minimum=0,
    )
    max_pause: float = api.flag(1.5, "always cut at a pause of more seconds")
    target_seconds: Optional[tuple[float, float]] = api.flag(
        None,
        "merge and split sentences to reach these lengths; nothing is left out",
        metavar=("MIN", "MAX"),
        minimum=0,
    )

    def check(self) -> None:
        super().check()
        if not self.max_pause > 0:
            raise api.ConfigError(f"expected --max-pause above 0, found {self.max_pause:g}")
        shortest, longest = self.target_seconds or (0, math.inf)
        margin = _MARGIN if self.margin is None else self.margin
        if not (shortest < longest and longest >= 2 * margin + _SYLLABLE):
            raise api.ConfigError(
                f"found --target-seconds {shortest:g} {longest:g}, expected MIN < MAX, and a "
                f"MAX that holds both margins and {_SYLLABLE} s more"
            )

    def margin_for(self, scan: Scan) -> float:
        """Return the margin. In noise it is wide, since a pause may then hide a soft word."""
        if self.margin is not None:
            return self.margin
        if not is_noisy(scan.sound, scan.level):
            return _MARGIN
        _, longest = self.target_seconds or (0, math.inf)
        return min(max(longest / 8, _MARGIN), _MARGIN_IN_NOISE)


class Pause(NamedTuple):
    """Slots [first, last) without sound. A cut within sound is a pause of no length."""

    first: int
    last: int


def plan_clips(scan: Scan, threshold: float, options: CutOptions) -> list[Span]:
    """Return the start and end of each clip in seconds, in order and without overlap."""
    if not scan.sound.any():
        return []
    runs, margin = sound_runs(scan.sound), options.margin_for(scan)
    pauses = np.r_[0, runs.ravel(), len(scan.sound)].reshape(-1, 2)
    must_cut = (pauses[:, 1] - pauses[:, 0]) * scan.slot_seconds > options.max_pause
    must_cut[[0, -1]] = True
    required = {Pause(*pause) for pause in pauses[must_cut].tolist()}
    predicted = set(_predicted_cuts(scan, threshold, pauses))
    if options.target_seconds is None:
        ends, starts = _clip_edges(scan, sorted(required | predicted), margin)
        return list(zip(starts[:-1].tolist(), ends[1:].tolist()))

    shortest, longest = options.target_seconds
    possible = {*map(Pause._make, pauses.tolist()), *predicted}
    cuts = sorted({*possible, *_cuts_within_sound(scan, runs, longest - 2 * margin)})
    ends, starts = _clip_edges(scan, cuts, margin)
    costs = [_cost(scan, cut, cut in predicted) for cut in cuts]
    chosen = _cheapest_cuts(
        ends, starts, costs, [cut in required for cut in cuts], shortest, longest
    )
    return list(zip(starts[chosen[:-1]].tolist(), ends[chosen[1:]].tolist()))


def _predicted_cuts(scan: Scan, threshold: float, pauses: np.ndarray) -> Iterator[Pause]:
    """Yield the pauses that the model means by each end and the start that follows it."""
    slots = len(scan.sound)
    tolerance, breath = (round(seconds / scan.slot_seconds) for seconds in (_TOLERANCE, _BREATH))
    firsts, lasts = np.ascontiguousarray(pauses.T)

    def length(pause: Pause) -> float:
        return math.inf if pause.first == 0 or pause.last == slots else pause.last - pause.first

    def longest(low: int, high: int) -> Pause | None:
        near = pauses[
            lasts.searchsorted(low - tolerance) : firsts.searchsorted(high + tolerance + 1)
        ]
        return max(map(Pause._make, near.tolist()), key=length, default=None)

    starts, ends = (peaks_above(row, threshold) for row in scan.scores)
    edges = [0, *np.ravel(pair_boundaries(starts, ends, slots)).tolist(), slots]
    for end, start in zip(edges[::2], edges[1::2]):
        early = longest(end, min(start, end + breath))
        late = longest(max(end, start - breath), start)
        if early and late and late.first - early.last >= breath:  # it missed a sentence
            yield from (early, late)
        elif early or late:
            yield max(filter(None, (early, late)), key=length)
        else:
            yield longest(end, start) or _best_place(scan, end, start + 1)


def _cuts_within_sound(scan: Scan, runs: np.ndarray, longest: float) -> Iterator[Pause]:
    """Yield places to part sound that goes on for more than `longest` seconds."""
    step = max(1, int(min(_SYLLABLE, longest / 2) / scan.slot_seconds))
    for first, last in runs.tolist():
        if (last - first) * scan.slot_seconds > longest:
            for low in range(first + 1, last, step):
                yield _best_place(scan, low, min(low + step, last))


def _best_place(scan: Scan, low: int, high: int) -> Pause:
    slot = low + int(_merits(scan, low, high).argmax())
    return Pause(slot, slot)


def _merits(scan: Scan, low: int, high: int) -> np.ndarray:
    """Rate each slot from 0 to 3 as a cut, by the scores of the model and by how quiet it is."""
    return scan.scores[:, low:high].mean(axis=0) + np.clip(scan.level[low:high] / -40, 0, 2)


def _cost(scan: Scan, cut: Pause, is_predicted: bool) -> float:
    """Return the cost of a cut: low at a likely boundary, and negative at a predicted one."""
    if cut.first == cut.last and not is_predicted:
        return _WITHIN_SOUND_COST - float(_merits(scan, cut.first, cut.first + 1).sum())
    tolerance = round(_TOLERANCE / scan.slot_seconds)
    score = scan.scores[:, max(0, cut.first - tolerance) : cut.last + tolerance + 1].max(axis=1)
    likelihood = float(score.mean()) + min((cut.last - cut.first) * scan.slot_seconds, 1) / 2
    return -0.1 * (1 + likelihood) if is_predicted else 2 - likelihood


def _clip_edges(scan: Scan, cuts: list[Pause], margin: float) -> tuple[np.ndarray, np.ndarray]:
    """Return where the clip before each cut ends, and the next starts. Margins meet halfway."""
    first, last = np.minimum(np.array(cuts).T * scan.slot_seconds, scan.seconds)
    middle = (first + last) / 2
    middle[[0, -1]] = 0, scan.seconds
    return np.minimum(first + margin, middle), np.maximum(last - margin, middle)


def _cheapest_cuts(
    ends: np.ndarray,
    starts: np.ndarray,
    costs: list[float],
    required: list[bool],
    shortest: float,
    longest: float,
) -> list[int]:
    """Return the cuts of least total cost. A short clip adds to it; a long one is not allowed."""
    total, previous = np.zeros(len(costs)), np.zeros(len(costs), int)
    barrier = 0
    for cut in range(1, len(costs)):
        low = max(barrier, min(int(starts.searchsorted(ends[cut] - longest)), cut - 1))
        lengths = ends[cut] - starts[low:cut]
        missing = np.maximum(shortest - lengths, 0) / (shortest or 1)
        sums = total[low:cut] + _SHORT_CLIP_COST * ((missing > 0) + missing)
        previous[cut], total[cut] = low + sums.argmin(), sums.min() + costs[cut]
        if required[cut]:
            barrier = cut
    chosen = [len(costs) - 1]
    while chosen[-1]:
        chosen.append(int(previous[chosen[-1]]))
    return chosen[::-1]
