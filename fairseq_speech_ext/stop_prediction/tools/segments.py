"""A split from Kaldi's segments or lhotse's supervisions, each of which is a sentence."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import api
from ...formats.audio.stream import AudioStream, stream_clip
from ...formats.kaldi.wav_scp import Segment
from ...problems import DataError
from .clips import GUARD_SECONDS, MARGIN_SECONDS, OVERSHOOT_SECONDS, ClipWriter, Passage
from .cutting.report import SENTENCES
from .prepare import PrepareClips, Source

_FRAME_SECONDS = 0.05
_BLOCK_FRAMES = 1000
_TIMING_ERROR_FRAMES = 5  # speech may reach this far out of its segment
_WORD_FRAMES = 6  # less sound than this in a pause is a breath or a click
_SPEECH_RANGE_DB, _ABOVE_NOISE_DB = 15, 10


@dataclass
class PrepareSegments(PrepareClips):
    """one split from Kaldi's segments or lhotse's supervisions, or from the cuts of `infer`"""

    source: Path = api.flag(
        api.REQUIRED,
        "a folder with wav.scp and segments, lhotse's manifests, or the --out of `infer`",
        positional=True,
        affects_work=False,
    )
    split: str = api.flag("train", "the split to write")

    example = "fairseq-speech prepare stop_prediction segments kaldi/train --out data"

    def check(self) -> None:
        super().check()
        # The clips of `infer` have margins, and may have been merged, split or left out.
        if (self.source / "left_out.tsv").exists() and (self.source / SENTENCES).is_dir():
            self.source /= SENTENCES

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus(find="segments") as corpus:
            sentences = corpus.as_split(self.split)[self.split]
            if not any(each.span for each in sentences):
                fix = "Add the file `segments`, or prepare whole sentences with `sentences`."
                raise DataError("has no segments", path=corpus.root, fix=fix)
            tracks = defaultdict(list)
            for each in sentences:
                _, recording, _, _, channel = _span(each)
                name = recording if channel is None else f"{recording} {channel}"
                tracks[name, each.path, each.entry].append(each)
            units = [
                corpus.unit(own, name, item=Source(self.split, name, own))
                for (name, *_), own in sorted(tracks.items(), key=lambda track: track[0][0])
            ]
            yield corpus.extend(self.plan_splits(units, self.split))

    def write_clips(self, unit: api.Unit, writer: ClipWriter) -> None:
        sentences, rate = unit.item.recordings, self.config.sample_rate
        uncut = sentences[0]._replace(span=_span(sentences[0])._replace(start=0.0, end=-1.0))
        with stream_clip(uncut.open(), rate) as (stream, length):
            times = np.array(sorted(_times(each, length / rate) for each in sentences))
            frame = math.ceil(_FRAME_SECONDS * rate)
            levels = _frame_levels(stream, length, frame)
        is_speech = _gaps_with_speech((times * rate / frame).astype(int), levels)
        writer.left_out = int(is_speech.sum())
        margins = np.where(is_speech, GUARD_SECONDS, MARGIN_SECONDS)
        edges = sorted({0, *np.flatnonzero(is_speech).tolist(), len(times)})
        with stream_clip(uncut.open(), rate) as (stream, _):
            for low, high in zip(edges, edges[1:]):
                passage = Passage.around(times[low:high], margins[low], margins[high], length, rate)
                writer.add(passage, stream, f"{uncut.listed_in}: {unit.item.name}")


def _frame_levels(stream: AudioStream, length: int, frame: int) -> np.ndarray:
    """Return the level of each frame of a recording, in decibels."""
    powers = []
    for first in range(0, length, _BLOCK_FRAMES * frame):
        samples = stream[first : first + _BLOCK_FRAMES * frame]
        powers.append(np.pad(samples, (0, -len(samples) % frame)).reshape(-1, frame).var(axis=1))
    return 10 * np.log10(np.concatenate(powers) + 1e-12)


def _gaps_with_speech(frames: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return whether unlisted speech lies before each of the sorted segments, and after the last.

    `frames` is [segments, 2]. No clip may hold such speech: its labels would teach it as a pause.
    """
    starts, ends = np.minimum(frames, len(levels) - 1).T
    listed = np.concatenate([levels[start : end + 1] for start, end in zip(starts, ends)])
    speech, noise = np.percentile(listed, 95), np.percentile(levels, 5)
    is_loud = levels > max(speech - _SPEECH_RANGE_DB, noise + _ABOVE_NOISE_DB)
    loud_before = np.r_[0, is_loud.cumsum()]
    margin = round(MARGIN_SECONDS / _FRAME_SECONDS)
    firsts = np.r_[starts[0] - margin, np.maximum.accumulate(ends) + _TIMING_ERROR_FRAMES]
    lasts = np.r_[starts - _TIMING_ERROR_FRAMES, ends.max() + margin]
    counts = loud_before.take(lasts, mode="clip") - loud_before.take(firsts, mode="clip")
    return counts >= _WORD_FRAMES


def _span(sentence: api.Recording) -> Segment:
    return sentence.span or Segment(sentence.name, sentence.name, 0.0, -1.0)


def _times(sentence: api.Recording, seconds: float) -> tuple[float, float]:
    _, recording, start, end, _ = _span(sentence)
    if start >= seconds or end > seconds + OVERSHOOT_SECONDS:
        problem = f"runs from {start:g} to {end:g} s, but {recording!r} lasts {seconds:g} s"
        raise sentence.cited(DataError(problem, fix="Correct the times."))
    return start, seconds if end == -1 else end
