"""A folder of audio, as every `prepare` sees it: recordings, their speakers, and a split."""

from __future__ import annotations

import logging
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...formats.audio.clips import audio_info
from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...formats.folders import find_files
from ...formats.table import read_table
from ...formats.text import composed
from ...problems import ConfigError, DataError, PathLike, Problems, nearest_hint

logger = logging.getLogger(__name__)

SPEAKER_TABLE = "transcripts.tsv"


class Recording(NamedTuple):
    name: str
    """The path below the folder, with `/` and without the suffix. No two recordings share it."""
    speaker: str
    path: Path
    """Absolute."""


def list_recordings(folder: PathLike) -> list[Recording]:
    """All audio below `folder`, sorted by name. No audio file is opened.

    Speakers come from `transcripts.tsv`, if it has the columns `speaker` and either `path` (below
    the folder) or `id` (the file's name without suffix). Otherwise the speaker is the first folder
    of the name, as in LibriSpeech and VCTK, and for files at the top it is `folder`'s own name.
    """
    root = Path(folder).resolve()
    recordings = name_recordings(root, choose_recordings(find_files(root, AUDIO_SUFFIXES)))
    first: dict[str, Path] = {}
    for name, _, path in recordings:
        if first.setdefault(name, path) != path:
            raise DataError(
                f"differs from {first[name].name} only in its suffix",
                path=path,
                fix="Keep one of them, or rename one.",
            )
    return sorted(recordings)


def name_recordings(root: Path, files: Sequence[str]) -> list[Recording]:
    """As `list_recordings`, for these paths below `root` and in their order. Names may repeat."""
    speakers = _read_speakers(root / SPEAKER_TABLE)
    recordings, unlisted = [], []
    for relative in files:
        name = _without_suffix(relative)
        speaker = speakers.get(key := composed(name)) or speakers.get(posixpath.basename(key))
        if speaker is None:
            speaker = composed(name.partition("/")[0] if "/" in name else root.name)
            unlisted.append(relative)
        recordings.append(Recording(name, speaker, root / relative))
    if not recordings:
        raise DataError(
            f"holds no audio ({', '.join(AUDIO_SUFFIXES)})", path=root, fix="Correct the path."
        )
    if speakers and unlisted:
        logger.warning(
            "%s lacks %d recordings, such as %s; their folders stand in for their speakers",
            *(root / SPEAKER_TABLE, len(unlisted), unlisted[0]),
        )
    return recordings


def require_readable(recordings: Sequence[Recording]) -> None:
    """Read all headers, before the slow work starts."""
    problems = Problems("collect")
    for recording in tqdm(recordings, "reading headers", unit="file", delay=2, leave=False):
        with problems.rejecting():
            audio_info(recording.path)
    problems.raise_findings()


def split_recordings(
    recordings: Sequence[Recording], *, valid_every: int = 8, valid_speakers: Sequence[str] = ()
) -> dict[str, list[Recording]]:
    """`train` and `valid`, neither empty, in the given order.

    All that `valid_speakers` say is held out. Without them it is every `valid_every`th recording,
    counted speaker by speaker so that each gives an equal share.
    """
    speakers = {recording.speaker for recording in recordings}
    valid_speakers = list(map(composed, valid_speakers))
    for unknown in sorted(set(valid_speakers) - speakers):
        raise ConfigError(f"there is no speaker {unknown!r}", fix=nearest_hint(unknown, speakers))
    if valid_speakers:
        held_out = {recording for recording in recordings if recording.speaker in valid_speakers}
    else:
        by_speaker = sorted(recordings, key=lambda recording: recording.speaker)
        held_out = set(by_speaker[valid_every - 1 :: valid_every])
    if not 0 < len(held_out) < len(recordings):
        raise ConfigError(
            f"holding out {len(held_out)} of {len(recordings)} recordings leaves a split empty",
            fix=f"Change {'--valid-speakers' if valid_speakers else '--valid-every'}.",
        )
    return {
        "train": [recording for recording in recordings if recording not in held_out],
        "valid": [recording for recording in recordings if recording in held_out],
    }


def _read_speakers(table: Path) -> dict[str, str]:
    """Speakers by name or by id."""
    speakers: dict[str, str] = {}
    if not table.is_file():
        return speakers
    for line, row in read_table(table, []):
        if len(row) == 1 and (header := next(iter(row))) not in ("id", "path", "speaker"):
            raise DataError(
                f"the header {header[:80]!r} has no tabs",
                path=table,
                fix="Separate the columns with tabs, and put nothing above the header.",
            )
        if "speaker" not in row or not row.keys() & {"path", "id"}:
            logger.warning("%s lacks the column speaker, or both path and id; not using it", table)
            return speakers
        given = row["path"] if "path" in row else row["id"]
        key = composed(_without_suffix(posixpath.normpath(given.replace("\\", "/"))))
        speaker = composed(row["speaker"])
        if not speaker:
            raise DataError("has no speaker", path=table, line=line, item=given, fix="Name one.")
        if speakers.setdefault(key, speaker) != speaker:
            raise DataError(
                f"has the speaker {speaker!r} here and {speakers[key]!r} on an earlier line",
                path=table,
                line=line,
                item=given,
                fix="Keep one of the lines.",
            )
    if not speakers:
        logger.warning("%s has no rows; folders stand in for the speakers", table)
    return speakers


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(AUDIO_SUFFIXES) else path
