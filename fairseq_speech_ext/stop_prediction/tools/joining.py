"""A corpus from single sentences: each speaker's are joined, with pauses of varied length."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import scipy
import soxr

from ... import api
from ..data.features import within_full_scale
from .clips import ClipWriter, Passage
from .pauses import find_speech, join
from .prepare import PrepareClips, Source

_SENTENCES_PER_PASSAGE = 20
_LONGEST_PAUSE_SECONDS = 60
_SPEEDS = (0.85, 1.15)
_LARGEST_TILT = 0.7
_SNRS_DB = (20, 60)
_PEAKS_DB = (-20, 0)


@dataclass
class PrepareSentences(api.HoldOutOptions, PrepareClips):
    """all splits, by joining recordings of single sentences"""

    test_speakers: list[str] = api.flag([], "write a split `test` of these", affects_work=False)
    min_pause: float = api.flag(0.3, "in seconds", minimum=0)
    max_pause: float = api.flag(1.2, "in seconds")
    repeats: int = api.flag(1, "uses of a sentence in train", minimum=1, affects_work=False)
    held_out_repeats: int = api.flag(1, "uses in other splits", minimum=1, affects_work=False)
    perturb: bool = api.flag(False, "vary speed, tilt, noise and level in train")

    unit_name = "passage"
    example = (
        "fairseq-speech prepare stop_prediction sentences corpus --out data "
        "--valid-speakers anna,ben"
    )

    def check(self) -> None:
        super().check()
        if self.split is not None:
            self.refuse("with --split", "test_speakers")
        if not self.min_pause <= self.max_pause <= _LONGEST_PAUSE_SECONDS:
            raise api.ConfigError(
                f"pauses cannot last from {self.min_pause} to {self.max_pause} s",
                fix=f"Keep --min-pause <= --max-pause <= {_LONGEST_PAUSE_SECONDS}.",
            )

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus() as corpus:
            splits, units = self.split_corpus(corpus, test_speakers=self.test_speakers), []
            for split, recordings in splits.items():
                repeats = self.repeats if split == "train" else self.held_out_repeats
                for name, members in _arrange(recordings, repeats, self.config.seed):
                    order = [members.index(each) for each in members]  # a file may come twice
                    source = Source(split, name, members)
                    units.append(corpus.unit(members, order, name=f"{split}/{name}", item=source))
            yield corpus.extend(self.plan_splits(units, self.split))

    def write_clips(self, unit: api.Unit, writer: ClipWriter) -> None:
        split, name, recordings = unit.item
        rate, rng = self.config.sample_rate, api.keyed_generator(self.config.seed, name, "join")
        found = {}
        for each in dict.fromkeys(recordings):
            samples = each.read(rate)
            with each.citing():
                found[each] = find_speech(within_full_scale(samples, each.path), rate, each.path)
        is_perturbed = self.perturb and split == "train"
        speed = rng.uniform(*_SPEEDS) if is_perturbed else 1.0
        seconds = rng.uniform(self.min_pause, self.max_pause, len(recordings) + 1)
        pauses = np.rint(seconds * rate * speed).astype(int).tolist()
        samples, starts, ends = join([found[each] for each in recordings], pauses, rng)
        if is_perturbed:
            samples = _recoloured(soxr.resample(samples, rate * speed, rate), rng)
            starts, ends = (starts / speed).astype(int), (ends / speed).astype(int)
        writer.add(Passage(starts, ends, 0, len(samples)), samples, recordings[0].path)


def _recoloured(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the sound with a new tilt, noise floor and level, as if from another room."""
    tilted = scipy.signal.lfilter([1, rng.uniform(-_LARGEST_TILT, _LARGEST_TILT)], 1, samples)
    noise = scipy.signal.lfilter([1], [1, -rng.uniform(0, 0.99)], rng.standard_normal(len(samples)))
    noise *= tilted.std() / noise.std() * 10 ** (-rng.uniform(*_SNRS_DB) / 20)
    mixed = tilted + noise
    return mixed * (10 ** (rng.uniform(*_PEAKS_DB) / 20) / np.abs(mixed).max())


def _arrange(
    recordings: Sequence[api.Recording], repeats: int, seed: int
) -> Iterator[tuple[str, list[api.Recording]]]:
    """Yield named passages of one speaker each, which use every recording `repeats` times."""
    by_speaker = defaultdict(list)
    for recording in recordings:
        by_speaker[recording.speaker].append(recording)
    for speaker, own in sorted(by_speaker.items()):
        rng = api.keyed_generator(seed, speaker, "order")
        order = np.concatenate([rng.permutation(len(own)) for _ in range(repeats)])
        passages = np.array_split(order, -(-len(order) // _SENTENCES_PER_PASSAGE))
        for number, part in enumerate(passages):
            yield f"{speaker}-{number}", [own[index] for index in part]
