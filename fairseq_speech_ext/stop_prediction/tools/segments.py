"""A split from Kaldi's segments or lhotse's supervisions, each of which is a sentence."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...formats.audio.stream import stream_clip
from ...formats.kaldi.wav_scp import Segment
from ...problems import DataError
from ...tools.corpus.reader import Corpus
from ...tools.corpus.recordings import Recording
from ..config import StopPredictionTaskConfig
from .clips import MARGIN_SECONDS, OVERSHOOT_SECONDS, Passage, write_split


def write_segments_split(corpus: Corpus, out: Path, config: StopPredictionTaskConfig) -> None:
    """Whatever lies between two segments is taught as a pause."""
    rate = config.sample_rate
    if not any(each.span for each in corpus.recordings):
        fix = "Add the file `segments`, or prepare whole sentences with the kind `sentences`."
        raise DataError("has no segments", path=corpus.root, fix=fix)
    tracks = defaultdict(list)
    for each in corpus.recordings:
        _, recording, _, _, channel = _span(each)
        name = recording if channel is None else f"{recording} {channel}"
        tracks[name, each.path, each.entry].append(each)
    with write_split(out, config, corpus.root) as writer:
        for track in tqdm(sorted(tracks, key=lambda key: key[0]), unit="recording", disable=None):
            name, first = track[0], tracks[track][0]
            uncut = first._replace(span=_span(first)._replace(start=0.0, end=-1.0))
            with stream_clip(uncut.open(), rate) as (stream, length):
                times = np.array([_times(each, length / rate) for each in tracks[track]])
                passage = Passage.around(times, MARGIN_SECONDS, MARGIN_SECONDS, length, rate)
                writer.add(name, passage, stream, f"{first.listed_in}: {name}")


def _span(sentence: Recording) -> Segment:
    return sentence.span or Segment(sentence.name, sentence.name, 0.0, -1.0)


def _times(sentence: Recording, seconds: float) -> tuple[float, float]:
    _, recording, start, end, _ = _span(sentence)
    if start >= seconds or end > seconds + OVERSHOOT_SECONDS:
        problem = f"runs from {start:g} to {end:g} s, but {recording!r} lasts {seconds:g} s"
        raise sentence.cited(DataError(problem, fix="Correct the times."))
    return start, seconds if end == -1 else end
