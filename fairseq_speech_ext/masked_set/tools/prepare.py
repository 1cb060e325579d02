"""Feature files from a corpus."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...data.origin import ORIGIN_FILE, Origin, encoder_facts, origin_bytes
from ...formats.arrays.tensors import array_layout, write_npy
from ...formats.atomic import write_bytes, write_lines
from ...formats.folders import find_files
from ...pretrained.speech_encoder import ENCODER_RATE, SpeechEncoder
from ...problems import ConfigError, DataError
from ...tools.corpus.recordings import Recording
from ..data.extraction import SETTINGS_FILE, folder_origin, read_settings, settings_of
from ..data.index import FEATURE_SUFFIXES

logger = logging.getLogger(__name__)

_PROGRESS_LINES = 10


def write_features(
    splits: Mapping[str, Sequence[Recording]],
    out: Path,
    encoder: SpeechEncoder,
    shard: tuple[int, int],
) -> list[DataError]:
    """Write `SPLIT/NAME.npy` in float16 for each recording that has none, or only an older one.

    Meanwhile the folders are named `SPLIT.unfinished`, so that a run that is cut off can be
    resumed, and cannot be trained on. A bad recording does not stop the others; the errors are
    returned. Part I of N > 1 leaves the folders unfinished, for a last run of the whole.
    """
    _record_settings(out, encoder)
    part, parts = shard
    members = [(split, each) for split, recordings in splits.items() for each in recordings]
    folders = {split: out / split for split in splits}
    if not all(_is_done(each, folders[split] / f"{each.name}.npy") for split, each in members):
        folders = {split: _mark_unfinished(out / split) for split in splits}
    _follow_split_changes(splits, folders)
    targets = {
        each: folders[split] / f"{each.name}.npy" for split, each in members[part - 1 :: parts]
    }
    todo = [recording for recording, path in targets.items() if not _is_done(recording, path)]
    logger.info("%d of %d recordings are done already", len(targets) - len(todo), len(targets))
    failures = []
    progress = tqdm(todo, desc="encoding", unit="file", disable=None)
    for count, recording in enumerate(progress, 1):
        try:
            samples = recording.read(ENCODER_RATE)
            with recording.citing():
                features = encoder.encode(samples)
            write_npy(targets[recording], _narrow(features))
        except DataError as error:
            failures.append(error)
        if progress.disable and count % -(-len(todo) // _PROGRESS_LINES) == 0:  # in a log file
            logger.info("encoded %d of %d", count, len(todo))
    if parts > 1:
        logger.info("when all parts are done, give this command once more without --shard")
        return failures
    for folder in folders.values():
        write_bytes(folder / ORIGIN_FILE, origin_bytes(encoder_facts(settings_of(encoder))))
    for split, folder in folders.items():
        folder.rename(out / split)
        _warn_of_others(out / split, splits[split])
    if not failures:
        counts = ", ".join(f"{len(recordings)} in {split}" for split, recordings in splits.items())
        logger.info("the features are in %s: %s", out, counts)
    return failures


def _record_settings(out: Path, encoder: SpeechEncoder) -> None:
    """Record the settings, so that a later run cannot mix in features of another kind."""
    earlier, settings = read_settings(out), settings_of(encoder)
    if earlier is None and out.is_dir() and find_files(out, (*FEATURE_SUFFIXES, ".tfrecords")):
        raise ConfigError(
            f"holds features, but no {SETTINGS_FILE} to say how they were made",
            path=out,
            fix="Name another --out.",
        )
    fix = "Use the same settings, or name another --out."
    asked = Origin("this command", encoder_facts(settings))
    folder_origin(out).require_same(asked, fix, ConfigError)
    write_lines(out / SETTINGS_FILE, [json.dumps(settings, indent=2)])


def _mark_unfinished(folder: Path) -> Path:
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    with suppress(FileNotFoundError):  # it is new, or another part was here first
        folder.rename(unfinished)
    unfinished.mkdir(exist_ok=True)
    return unfinished


def _follow_split_changes(
    splits: Mapping[str, Sequence[Recording]], folders: Mapping[str, Path]
) -> None:
    """Added recordings shift the held-out ones, and no file may end up in both splits."""
    for split, recordings in splits.items():
        for other in splits.keys() - {split}:
            for name in (f"{recording.name}.npy" for recording in recordings):
                if (folders[other] / name).is_file():
                    (folders[split] / name).parent.mkdir(parents=True, exist_ok=True)
                    with suppress(FileNotFoundError):  # another part has moved it
                        (folders[other] / name).replace(folders[split] / name)


def _warn_of_others(folder: Path, recordings: Sequence[Recording]) -> None:
    """An earlier run may have put recordings here that this one keeps out."""
    own = {f"{each.name}.npy" for each in recordings}
    if others := [name for name in find_files(folder, FEATURE_SUFFIXES) if name not in own]:
        logger.warning(
            "%s keeps %d files of an earlier run, such as %s", folder, len(others), others[0]
        )


def _is_done(recording: Recording, features: Path) -> bool:
    try:
        array_layout(features)
        sources = [None if recording.is_command else recording.path, recording.listed_in]
        changed = max(path.stat().st_mtime_ns for path in sources if path)
        return features.stat().st_mtime_ns >= changed
    except (DataError, OSError):
        return False


def _narrow(features: np.ndarray) -> np.ndarray:
    fits = np.abs(features).max() <= np.finfo(np.float16).max
    return features.astype(np.float16) if fits else features
