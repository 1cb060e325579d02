"""The step `noise`: noise lists from corpora, with no recording in two splits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Optional

import numpy as np

from ... import api
from ...api import ConfigError, DataError, Recording, flag, keyed_generator
from ...dsp.filterbank import RATE
from ...formats.atomic import write_lines
from ...formats.audio.clips import write_wav
from ...formats.digests import value_digest

_BABBLE = "babble"
_SPLITS = ("train", "valid", "test")
_HELD_OUT_EVERY = 10
_CLIP_SAMPLES = 10 * RATE
_LINES_OF_A_KIND = 20_000
_BABBLE_VOICES = 30
_MOST_BABBLE_CLIPS = 1000


class _Source(NamedTuple):
    """One recording of noise, or the voices of one clip of babble."""

    kind: str
    split: str
    recordings: Sequence[Recording]


@dataclass
class NoiseLists(api.Job):
    """write noise lists

    `KIND/SPLIT.tsv` lists one kind, and `SPLIT.tsv` all of them with the same number of lines each.
    """

    folders: list[Path] = flag(
        [], "recordings of one kind of noise", positional=True, metavar="folder", affects_work=False
    )
    babble: Optional[Path] = flag(
        None, "a corpus of speech to make 30-voice babble from", affects_work=False
    )
    columns: list[str] = flag(
        [], "a table's columns with unusual names", metavar="ROLE=NAME", affects_work=False
    )
    allow_pipes: bool = flag(
        False, "run the shell commands in Kaldi's or lhotse's lists", affects_work=False
    )
    allow_test_in_train: bool = flag(
        False, "train on recordings that are, or may be, meant for testing", affects_work=False
    )
    seed: int = flag(1, "of the splits and the babble")

    name = "prepare av_hubert_pretraining noise"
    example = f"fairseq-speech {name} musan/music musan/noise --babble musan/speech --out noise"
    unit_name = "noise"

    def check(self) -> None:
        self._kinds = {_BABBLE: self.babble} if self.babble else {}
        for folder in self.folders:
            if (kind := folder.resolve().name) in self._kinds:
                problem = f"{self._kinds[kind]} and {folder} would both be called {kind!r}"
                raise ConfigError(problem, fix="Rename one.")
            self._kinds[kind] = folder
        if not self._kinds:
            raise ConfigError("name a folder of noise, or one of speech with --babble")

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        lists = [f"{split}.tsv" for split in _SPLITS]
        lists += [f"{kind}/{name}" for kind in self._kinds for name in lists]
        plan = api.Plan(join_settings=[self.out.resolve()], writes=lists)
        shared: Any = {
            "job": self.name,
            "columns": self.columns,
            "allow_pipes": self.allow_pipes,
            "allow_test_in_train": self.allow_test_in_train,
        }
        corpora: list[api.Corpus] = []
        with ExitStack() as stack:
            for kind, folder in self._kinds.items():
                corpus = stack.enter_context(api.Corpus(folder, out=self.out, part=kind, **shared))
                units = list(self._units(corpus, kind, corpora))
                corpora.append(corpus)
                plan = corpus.extend(plan._replace(units=[*plan.units, *units]))
            yield plan

    def work(self, unit: api.Unit, folder: Path) -> list[str] | None:
        """Return the names of the wavs, or None for a recording that is listed as it is."""
        kind, split, recordings = unit.item
        if self._is_babble(kind):
            clips = _babble(recordings, keyed_generator(self.seed, unit.name))
        elif (short := _short_clips(recordings[0])) is None:
            return None
        else:
            clips = short
        stem = f"{kind}/{split}/{value_digest(unit.name)[:12]}"
        names = [f"{stem}-{number}.wav" for number in range(len(clips))]
        for name, clip in zip(names, clips):
            write_wav(folder / name, clip, RATE)
        return names

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        paths: dict[tuple[str, str], list[Path]] = defaultdict(list)
        out = self.out.resolve()
        for each in done:
            (kind, split, recordings), names = each.unit.item, each.result
            paths[kind, split] += (
                [recordings[0].path] if names is None else map(out.joinpath, names)
            )
        for split in _SPLITS:
            mixed = []
            for kind, source in self._kinds.items():
                if not (lines := list(map(_as_line, paths[kind, split]))):
                    raise DataError(f"all that it has for {split} is silent", path=source)
                write_lines(folder / kind / f"{split}.tsv", lines)
                order = keyed_generator(self.seed, kind, split).permutation(len(lines))
                mixed += [lines[position] for position in np.resize(order, _LINES_OF_A_KIND)]
            write_lines(folder / f"{split}.tsv", mixed)
        return f"lists of {', '.join(self._kinds)}: set noise_wav to {self.out} or to a kind in it"

    def _is_babble(self, kind: str) -> bool:
        return bool(self.babble) and kind == _BABBLE

    def _units(self, corpus: api.Corpus, kind: str, others: list[api.Corpus]) -> Iterator[api.Unit]:
        if len(corpus.recordings) < len(_SPLITS):
            problem = f"holds {len(corpus.recordings)} recordings, too few for {', '.join(_SPLITS)}"
            raise DataError(problem, path=corpus.root, fix="Add more, or cut one into several.")
        splits = corpus.split(
            _HELD_OUT_EVERY, test_every=_HELD_OUT_EVERY, seed=self.seed, beside=others
        )
        for split, pool in splits.items():
            rng = keyed_generator(self.seed, "noise lists", kind, split)
            if self._is_babble(kind):
                groups = {
                    str(number): rng.choice(len(pool), _BABBLE_VOICES, len(pool) < _BABBLE_VOICES)
                    for number in range(min(len(pool), _MOST_BABBLE_CLIPS))
                }
            else:
                chosen = np.sort(rng.permutation(len(pool))[:_LINES_OF_A_KIND])
                groups = {pool[position].name: np.array([position]) for position in chosen}
            for name, positions in groups.items():
                members = [pool[position] for position in positions]
                settings = [self._is_babble(kind), [each.name for each in members]]
                source = _Source(kind, split, members)
                yield corpus.unit(members, settings, name=f"{kind}/{split}/{name}", item=source)


def _short_clips(recording: Recording) -> list[np.ndarray] | None:
    """Cut a long recording up, as mixing takes only the start. Return None for a short file."""
    with recording.open() as audio:
        audio.require_end()
        if audio.info.samples_at(RATE) < 2 * _CLIP_SAMPLES:
            return None if recording.is_file else [audio.read(RATE)]
        samples = audio.read(RATE)
    whole = samples[: len(samples) // _CLIP_SAMPLES * _CLIP_SAMPLES]
    return [clip for clip in whole.reshape(-1, _CLIP_SAMPLES) if clip.any()]


def _babble(recordings: Sequence[Recording], rng: np.random.Generator) -> list[np.ndarray]:
    """Return the sum of equally loud voices, each looped from a random start, unless silent."""
    total = np.zeros(_CLIP_SAMPLES, np.float32)
    for recording in recordings:
        if (voice := recording.read(RATE)).any():
            looped = np.resize(np.roll(voice, rng.integers(len(voice))), _CLIP_SAMPLES)
            total += looped / np.sqrt(np.square(voice).mean())
    return [0.9 * total / np.abs(total).max()] if total.any() else []


def _as_line(path: Path) -> str:
    if not str(path).isprintable():
        raise DataError(f"{str(path)!r} cannot stand on one line of a list", fix="Rename it.")
    return str(path)
