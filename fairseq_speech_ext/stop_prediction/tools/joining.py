"""A corpus from single sentences: each speaker's are joined, with pauses of varied length."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
import soxr
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...formats.atomic import atomic_folder
from ...problems import ConfigError
from ...tools.corpus.reader import Corpus
from ...tools.corpus.recordings import Recording
from ..config import StopPredictionTaskConfig
from ..data.features import within_full_scale
from .clips import ClipWriter, Passage, write_split
from .pauses import find_speech, join

_SENTENCES_PER_PASSAGE = 20
_SPEEDS = (0.85, 1.15)
_LARGEST_TILT = 0.7
_SNRS_DB = (20, 60)
_PEAKS_DB = (-20, 0)


class JoinOptions(NamedTuple):
    min_pause: float = 0.3
    max_pause: float = 1.2
    repeats: int = 1
    held_out_repeats: int = 1
    perturb: bool = False


def write_joined_corpus(
    corpus: Corpus,
    out: Path,
    config: StopPredictionTaskConfig,
    options: JoinOptions,
    *,
    valid_every: int = 8,
    valid_speakers: Sequence[str] = (),
    test_speakers: Sequence[str] = (),
) -> None:
    """Write `train`, `valid` and, if there is one, `test` under a new folder `out`."""
    if not 0 <= options.min_pause <= options.max_pause < np.inf:
        raise ConfigError(
            f"pauses cannot last from {options.min_pause} to {options.max_pause} s",
            fix="Keep 0 <= --min-pause <= --max-pause.",
        )
    splits = corpus.split(valid_every, valid_speakers=valid_speakers, test_speakers=test_speakers)
    held_out = options._replace(repeats=options.held_out_repeats, perturb=False)
    with atomic_folder(out) as folder:
        corpus.require_readable()
        for split, recordings in splits.items():
            own = options if split == "train" else held_out
            passages = list(_arrange(recordings, own.repeats, config.seed))
            with write_split(folder / split, config, corpus.root) as writer:
                for name, members in tqdm(passages, desc=split, unit="passage", disable=None):
                    _add_passage(writer, name, members, own)


def _add_passage(
    writer: ClipWriter, name: str, recordings: Sequence[Recording], options: JoinOptions
) -> None:
    rate, rng = writer.config.sample_rate, keyed_generator(writer.config.seed, name, "join")
    found = {}
    for each in dict.fromkeys(recordings):
        samples = each.read(rate)
        with each.citing():
            found[each] = find_speech(within_full_scale(samples, each.path), rate, each.path)
    speed = rng.uniform(*_SPEEDS) if options.perturb else 1.0
    seconds = rng.uniform(options.min_pause, options.max_pause, len(recordings) + 1)
    pauses = np.rint(seconds * rate * speed).astype(int).tolist()
    samples, starts, ends = join([found[each] for each in recordings], pauses, rng)
    if options.perturb:
        samples = _recoloured(soxr.resample(samples, rate * speed, rate), rng)
        starts, ends = (starts / speed).astype(int), (ends / speed).astype(int)
    passage = Passage(starts, ends, 0, len(samples))
    writer.add(name, passage, samples, recordings[0].path)


def _recoloured(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As if from another microphone in another room: a new tilt, noise floor and level."""
    tilted = scipy.signal.lfilter([1, rng.uniform(-_LARGEST_TILT, _LARGEST_TILT)], 1, samples)
    noise = scipy.signal.lfilter([1], [1, -rng.uniform(0, 0.99)], rng.standard_normal(len(samples)))
    noise *= tilted.std() / noise.std() * 10 ** (-rng.uniform(*_SNRS_DB) / 20)
    mixed = tilted + noise
    return mixed * (10 ** (rng.uniform(*_PEAKS_DB) / 20) / np.abs(mixed).max())


def _arrange(
    recordings: Sequence[Recording], repeats: int, seed: int
) -> Iterator[tuple[str, list[Recording]]]:
    """Named passages of one speaker each, which use every recording `repeats` times."""
    by_speaker = defaultdict(list)
    for recording in recordings:
        by_speaker[recording.speaker].append(recording)
    for speaker, own in sorted(by_speaker.items()):
        rng = keyed_generator(seed, speaker, "order")
        order = np.concatenate([rng.permutation(len(own)) for _ in range(repeats)])
        passages = np.array_split(order, -(-len(order) // _SENTENCES_PER_PASSAGE))
        for number, part in enumerate(passages):
            yield f"{speaker}-{number}", [own[index] for index in part]
