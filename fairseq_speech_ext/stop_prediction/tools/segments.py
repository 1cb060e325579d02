"""A split from a Kaldi data folder: each line of `segments` is a sentence."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...formats.audio.stream import stream_clip
from ...formats.kaldi.wav_scp import Segment, WavScp
from ..config import StopPredictionTaskConfig
from .clips import MARGIN_SECONDS, OVERSHOOT_SECONDS, Passage, write_split


class _UncutRecordings(WavScp):
    """Reading a segment gives all of its recording, in the segment's channel."""

    def segment(self, position: int) -> Segment:
        return self.sentence(position)._replace(start=0.0, end=-1.0)

    def sentence(self, position: int) -> Segment:
        return super().segment(position)


def write_segments_split(
    source: Path, out: Path, config: StopPredictionTaskConfig, *, allow_pipes: bool = False
) -> None:
    """Whatever lies between two segments is taught as a pause."""
    rate = config.sample_rate
    audio = _UncutRecordings(source / "wav.scp", source / "segments", allow_pipes=allow_pipes)
    tracks = defaultdict(list)
    for position in range(len(audio)):
        _, recording, _, _, channel = audio.sentence(position)
        tracks[recording if channel is None else f"{recording} {channel}"].append(position)
    with write_split(out, config, source) as writer:
        for name, positions in tqdm(sorted(tracks.items()), unit="recording", disable=None):
            with stream_clip(audio.open(positions[0]), rate) as (stream, length):
                times = np.array([_times(audio, row, length / rate) for row in positions])
                passage = Passage.around(times, MARGIN_SECONDS, MARGIN_SECONDS, length, rate)
                writer.add(name, passage, stream, f"{audio.recordings.path}: {name}")


def _times(audio: _UncutRecordings, position: int, seconds: float) -> tuple[float, float]:
    _, recording, start, end, _ = audio.sentence(position)
    if start >= seconds or end > seconds + OVERSHOOT_SECONDS:
        problem = f"runs from {start:g} to {end:g} s, but {recording!r} lasts {seconds:g} s"
        raise audio.table.error(position, problem, "Correct the times.")
    return start, seconds if end == -1 else end
