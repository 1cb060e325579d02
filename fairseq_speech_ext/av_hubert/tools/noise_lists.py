"""Noise lists from corpora, with no recording in two splits."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...dsp.filterbank import RATE
from ...formats.atomic import atomic_folder, write_lines
from ...formats.audio.clips import write_wav
from ...problems import ConfigError, DataError
from ...tools.corpus.reader import Corpus, Splits, open_corpus
from ...tools.corpus.recordings import Recording

logger = logging.getLogger(__name__)

BABBLE = "babble"
_SPLITS = ("train", "valid", "test")
_HELD_OUT_SHARE = 0.1
_CLIP_SAMPLES = 10 * RATE
_LINES_OF_A_KIND = 20_000
_BABBLE_VOICES = 30
_MOST_BABBLE_CLIPS = 1000


def write_noise_lists(
    folders: Sequence[Path],
    out: Path,
    *,
    babble: Path | None = None,
    seed: int = 1,
    allow_pipes: bool = False,
) -> None:
    """Each folder is a kind of noise, and the speech in `babble` makes one more.

    `KIND/SPLIT.tsv` lists one kind, and `SPLIT.tsv` all of them with the same number of lines each.
    """
    kinds = _by_name(folders, babble)
    final = out.resolve()
    mixed: dict[str, list[Path]] = {split: [] for split in _SPLITS}
    with atomic_folder(out) as partial:
        for kind, folder in kinds.items():
            rng = keyed_generator(seed, "noise lists", kind)
            with open_corpus(folder, allow_pipes=allow_pipes) as corpus:
                for split, recordings in _split(corpus, rng).items():
                    babbles = babble is not None and kind == BABBLE
                    clips = _babble(recordings, rng) if babbles else _short_clips(recordings)
                    if not (paths := _write_clips(clips, Path(kind, split), partial, final)):
                        raise DataError(f"all that it has for {split} is silent", path=folder)
                    write_lines(partial / kind / f"{split}.tsv", map(_as_line, paths))
                    order = np.resize(rng.permutation(len(paths)), _LINES_OF_A_KIND)
                    mixed[split] += [paths[position] for position in order]
        for split, paths in mixed.items():
            write_lines(partial / f"{split}.tsv", map(str, paths))
    logger.info("wrote lists of %s; set noise_wav to %s or to a kind in it", ", ".join(kinds), out)


def _by_name(folders: Sequence[Path], babble: Path | None) -> dict[str, Path]:
    kinds = {} if babble is None else {BABBLE: babble}
    for folder in folders:
        if (name := folder.resolve().name) in kinds:
            raise ConfigError(
                f"{kinds[name]} and {folder} would both be called {name!r}", fix="Rename one."
            )
        kinds[name] = folder
    if not kinds:
        raise ConfigError("name a folder of noise, or one of speech with --babble")
    return kinds


def _split(corpus: Corpus, rng: np.random.Generator) -> Splits:
    """The corpus's own splits, in random order. One that it lacks gets a tenth of `train`."""
    own = corpus.own_splits()
    shuffled = [corpus.recordings[position] for position in rng.permutation(len(own))]
    pool = [each.name for each in shuffled if own[each.name] == "train"]
    lacking = [split for split in ("test", "valid") if split not in own.values()]
    if len(pool) <= len(lacking):
        raise DataError(
            f"holds {len(own)} recordings, too few for {', '.join(_SPLITS)}",
            path=corpus.root,
            fix="Add more, or cut one into several files.",
        )
    count = max(1, round(_HELD_OUT_SHARE * len(pool)))
    for number, split in enumerate(lacking):
        own |= dict.fromkeys(pool[number * count : (number + 1) * count], split)
    parts = {
        split: [each for each in shuffled if own[each.name] == split][:_LINES_OF_A_KIND]
        for split in _SPLITS
    }
    kept = {each.name for part in parts.values() for each in part}
    reason = f"recordings beyond the {_LINES_OF_A_KIND} that a split takes"
    corpus.keep(lambda each: each.name in kept, reason, expected=True)
    corpus.use(own)
    return parts


def _write_clips(
    clips: Iterator[Path | np.ndarray], folder: Path, partial: Path, final: Path
) -> list[Path]:
    """Where each clip will be, once `partial` has become `final`."""
    paths: list[Path] = []
    for clip in tqdm(clips, " ".join(folder.parts), unit="clip", disable=None):
        if isinstance(clip, np.ndarray):
            write_wav(partial / (name := folder / f"{len(paths):06d}.wav"), clip, RATE)
        paths.append(final / name if isinstance(clip, np.ndarray) else clip)
    return paths


def _short_clips(recordings: Sequence[Recording]) -> Iterator[Path | np.ndarray]:
    """Mixing takes the start of a file, so a long one is cut up. Others are listed as they are."""
    for recording in recordings:
        with recording.open() as audio:
            audio.require_end()
            is_short = audio.info.samples_at(RATE) < 2 * _CLIP_SAMPLES
            samples = None if is_short and recording.is_file else audio.read(RATE)
        if samples is None or is_short:
            yield recording.path if samples is None else samples
            continue
        whole = samples[: len(samples) // _CLIP_SAMPLES * _CLIP_SAMPLES]
        yield from (clip for clip in whole.reshape(-1, _CLIP_SAMPLES) if clip.any())


def _babble(recordings: Sequence[Recording], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Sums of equally loud recordings, each looped from a random start."""
    for _ in range(min(len(recordings), _MOST_BABBLE_CLIPS)):
        total = np.zeros(_CLIP_SAMPLES, np.float32)
        few = len(recordings) < _BABBLE_VOICES
        for position in rng.choice(len(recordings), _BABBLE_VOICES, replace=few):
            voice = recordings[position].read(RATE)
            if voice.any():
                looped = np.resize(np.roll(voice, rng.integers(len(voice))), _CLIP_SAMPLES)
                total += looped / np.sqrt(np.square(voice).mean())
        if total.any():
            yield 0.9 * total / np.abs(total).max()


def _as_line(path: Path) -> str:
    if not str(path).isprintable():
        raise DataError(f"{str(path)!r} cannot stand on one line of a list", fix="Rename it.")
    return str(path)
