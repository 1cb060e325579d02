"""From one folder for each speaker to lists."""

from __future__ import annotations

import logging
from pathlib import Path

from tqdm import tqdm

from ...formats.atomic import atomic_folder, write_lines
from ...formats.audio.clips import read_audio, write_wav
from ...problems import ConfigError, DataError, PathLike
from ...tools.corpus.recordings import (
    Recording,
    list_recordings,
    require_readable,
    split_recordings,
)
from ..config import MelConversionConfig
from ..data.features import with_unit_peak
from ..data.lists import SPEAKER_NAMES

logger = logging.getLogger(__name__)


def write_lists(
    source: PathLike, out: PathLike, *, valid_every: int = 10, copy_audio: bool = False
) -> None:
    """Write `train_list.txt`, `valid_list.txt` and `speakers.txt` into a new folder.

    With `copy_audio` the lists name copies under `audio/`: mono, 24 kHz, with a peak of 1.
    """
    recordings = list_recordings(source)
    splits = split_recordings(recordings, valid_every=valid_every)
    speakers = sorted({recording.speaker for recording in recordings})
    # A speaker needs a clip to train on, so one with very few gives none to validation.
    unseen_speakers = set(speakers) - {recording.speaker for recording in splits["train"]}
    splits["train"] += [each for each in splits["valid"] if each.speaker in unseen_speakers]
    splits["valid"] = [each for each in splits["valid"] if each.speaker not in unseen_speakers]
    if not splits["valid"]:
        raise ConfigError("no recording is left to validate on", fix="Lower --valid-every.")
    if len(speakers) == 1:
        logger.warning("found one speaker, %r; put each speaker in a folder", speakers[0])
    require_readable(recordings)
    numbers = {name: number for number, name in enumerate(speakers)}
    with atomic_folder(out) as folder:
        paths = {}
        for recording in tqdm(recordings, desc="reading", unit="clip", disable=None):
            paths[recording] = recording.path
            if copy_audio:
                relative, rate = Path("audio", f"{recording.name}.wav"), MelConversionConfig.sr
                write_wav(folder / relative, with_unit_peak(read_audio(recording.path, rate)), rate)
                paths[recording] = Path(out).resolve() / relative
            _check_fits_a_line(recording, paths[recording])
        for split, members in splits.items():
            lines = (f"{paths[each]}|{numbers[each.speaker]}" for each in members)
            write_lines(folder / f"{split}_list.txt", lines)
        write_lines(folder / SPEAKER_NAMES, speakers)
    counts = len(splits["train"]), len(splits["valid"]), len(speakers)
    logger.info("listed %d training and %d validation clips of %d speakers in %s", *counts, out)


def _check_fits_a_line(recording: Recording, listed: Path) -> None:
    text = str(listed)
    if "\n" in text or "\r" in text or any("\ud800" <= char <= "\udfff" for char in text):
        raise DataError(
            f"the path {text!r} has a line break or is not UTF-8",
            item=recording.name,
            fix="Rename it.",
        )
