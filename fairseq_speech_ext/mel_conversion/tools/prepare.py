"""From a corpus to lists of recordings and speakers."""

from __future__ import annotations

import logging
from pathlib import Path

from tqdm import tqdm

from ...formats.atomic import atomic_folder, write_lines
from ...formats.audio.clips import write_wav
from ...problems import ConfigError, DataError, PathLike
from ...tools.corpus.reader import Corpus, Splits
from ...tools.corpus.recordings import Recording
from ..config import MelConversionConfig
from ..data.features import with_unit_peak
from ..data.lists import SPEAKER_NAMES

logger = logging.getLogger(__name__)


def write_lists(
    corpus: Corpus, out: PathLike, *, valid_every: int = 10, copy_audio: bool = False
) -> None:
    """Write `speakers.txt` and a `SPLIT_list.txt` for each split into a new folder.

    With `copy_audio` the lists name copies under `audio/`: mono, 24 kHz, with a peak of 1.
    Recordings that are not files of their own are always written there.
    """
    splits = _split(corpus, valid_every)
    speakers = sorted({recording.speaker for recording in corpus.recordings})
    if len(speakers) == 1:
        logger.warning("found one speaker, %r; put each speaker in a folder", speakers[0])
    corpus.require_readable()
    numbers = {name: number for number, name in enumerate(speakers)}
    with atomic_folder(out) as folder:
        paths, rate = {}, MelConversionConfig.sr
        for recording in tqdm(corpus.recordings, desc="reading", unit="clip", disable=None):
            relative = Path("audio", f"{recording.name}.wav")
            paths[recording] = Path(out).resolve() / relative
            if copy_audio:
                write_wav(folder / relative, with_unit_peak(recording.read(rate)), rate)
            elif recording.is_file:
                paths[recording] = recording.path
            else:
                recording.write(folder / relative)
            _check_fits_a_line(recording, paths[recording])
        for split, members in splits.items():
            lines = (f"{paths[each]}|{numbers[each.speaker]}" for each in members)
            write_lines(folder / f"{split}_list.txt", lines)
        write_lines(folder / SPEAKER_NAMES, speakers)
    counts = len(splits["train"]), len(splits["valid"]), len(speakers)
    logger.info("listed %d training and %d validation clips of %d speakers in %s", *counts, out)


def _split(corpus: Corpus, valid_every: int) -> Splits:
    """The model has a part for each speaker, so it can score only those whom it trains on."""
    own = corpus.own_splits()
    trained = {each.speaker for each in corpus.recordings if own[each.name] == "train"}
    reason = "held-out recordings of speakers who have no training clip"
    corpus.keep(lambda each: each.speaker in trained, reason, expected=False)
    splits = corpus.split(valid_every)
    # A speaker with very few clips gives none to validation.
    unseen = trained - {each.speaker for each in splits["train"]}
    moved = {each.name: "train" for each in splits["valid"] if each.speaker in unseen}
    if len(moved) == len(splits["valid"]):
        raise ConfigError("no recording is left to validate on", fix="Lower --valid-every.")
    splits = corpus.use({each.name: name for name in splits for each in splits[name]} | moved)
    splits["train"].sort(key=lambda each: each.name in moved)  # so that a seed's batches stay
    return splits


def _check_fits_a_line(recording: Recording, listed: Path) -> None:
    text = str(listed)
    if "\n" in text or "\r" in text or any("\ud800" <= char <= "\udfff" for char in text):
        raise DataError(
            f"the path {text!r} has a line break or is not UTF-8",
            item=recording.name,
            fix="Rename it.",
        )
