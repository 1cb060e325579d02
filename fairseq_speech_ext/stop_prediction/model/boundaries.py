"""From scores to boundaries, from boundaries to sentences, and how well they match the truth."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

_LONGEST_DIP = 3  # slots; a run of high scores may sink below the threshold for this long


def pick_peaks(slots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the best slot of each run among the rising `slots` that passed a threshold."""
    if not len(slots):
        return slots
    runs = np.split(np.arange(len(slots)), np.flatnonzero(np.diff(slots) > _LONGEST_DIP + 1) + 1)
    return slots[[run[scores[run].argmax()] for run in runs]]


def peaks_above(scores: np.ndarray, threshold: float) -> np.ndarray:
    slots = np.flatnonzero(scores > threshold)
    return pick_peaks(slots, scores[slots])


def count_hits(found: np.ndarray, true: np.ndarray, tolerance: float) -> int:
    """Return the largest number of one-to-one matches between two rising sequences."""
    hits = position = 0
    for boundary in true:
        while position < len(found) and found[position] < boundary - tolerance:
            position += 1
        if position < len(found) and found[position] <= boundary + tolerance:
            hits += 1
            position += 1
    return hits


def precision_recall_f1(hits: float, found: float, true: float) -> dict[str, float]:
    return {
        "precision": hits / max(found, 1),
        "recall": hits / max(true, 1),
        "f1": 2 * hits / max(found + true, 1),
    }


def pair_boundaries(
    starts: Iterable[int], ends: Iterable[int], slots: int
) -> list[tuple[int, int]]:
    """Return sentences as [first slot, last slot + 1), in a recording of `slots` slots.

    A cut is made only where an end is followed by a start. So a missed boundary joins two
    sentences, and no speech between the first boundary and the last is lost.
    """
    # In a shared slot the end comes first: it belongs to the sentence before.
    events = sorted([*((slot, False) for slot in ends), *((slot, True) for slot in starts)])
    sentences = []
    begin, end = 0, None
    for position, (slot, is_start) in enumerate(events):
        if not is_start:
            end = slot + 1
        elif end is not None:
            sentences.append((begin, min(end, slot)))
            begin, end = slot, None
        elif position == 0:
            begin = slot
    if events:
        sentences.append((begin, slots if end is None else end))
    return [(begin, end) for begin, end in sentences if begin < end]
