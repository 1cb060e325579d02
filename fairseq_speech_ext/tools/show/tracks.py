"""What a picture of one item consists of. Nothing here knows how it is plotted.

Tracks lie one above the other on a common axis, and step t of a track covers t / rate to
(t + 1) / rate. Steps from `length` on are padding.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


@dataclass
class Track:
    name: str
    values: Any
    """An array, a tensor or a list, with time on its first axis."""
    rate: float = 1.0
    length: int | None = None

    @property
    def duration(self) -> float:
        return len(self.values) / self.rate


@dataclass
class Heatmap(Track):
    """A track of colours. `values` is [T, rows]. Masked values stay blank."""

    scale: str | None = None
    """Heatmaps with the same `scale`, or else the same name, share their range of colours."""
    marks: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The times of upright lines, by what they mean."""


class Film(Track):
    """A track of video frames. `values` is [T, height, width], from 0 for black to 1 for white."""


class Labels(Track):
    """A track of T symbols, in which each run of one symbol is a box."""


class Wave(Track):
    """A track that is a curve. `values` is [T]."""


@dataclass
class Example:
    tracks: Sequence[Track]
    facts: Mapping[str, str] = field(default_factory=dict)
    """Text that goes with the item, such as its transcript."""
    axis: str = "seconds"


class Sound(NamedTuple):
    samples: np.ndarray
    """Mono samples in [-1, 1]."""
    rate: int


class Lengths(NamedTuple):
    values: np.ndarray
    unit: str
