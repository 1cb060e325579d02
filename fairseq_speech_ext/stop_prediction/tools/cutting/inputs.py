"""The recordings to cut, with ids that are safe as Kaldi keys and as file names."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath

from ....formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ....formats.folders import find_files
from ....formats.kaldi.table import as_key
from ....formats.text import composed
from ....tools.corpus.recordings import SPEAKER_TABLE, Recording, name_recordings
from .account import LEFT_OUT_TABLE

_NAME_BYTES = 200  # leaves room for the numbers and the suffix in a file name


def find_inputs(source: Path, speaker: str | None) -> tuple[list[Recording], dict[Path, str]]:
    """The recordings, named by their ids, and the reason for each file that is passed over."""
    if not source.is_dir():
        name = _key(source.stem)
        return [_identified(Recording(name, speaker or name, source), set())], {}
    root = source.resolve()
    files = [name for name in find_files(root, ("",)) if name != SPEAKER_TABLE]
    results = {path.parent for path in map(PurePosixPath, files) if path.name == LEFT_OUT_TABLE}
    results.discard(PurePosixPath())  # whoever names a result wants it cut again
    reasons = {}
    for name in files:
        if results.intersection(PurePosixPath(name).parents):
            reasons[name] = "part of an earlier result"
        elif not name.lower().endswith(AUDIO_SUFFIXES):
            reasons[name] = "no audio suffix"
    audio = [name for name in files if name not in reasons]
    chosen = choose_recordings(audio)
    reasons |= dict.fromkeys(set(audio) - set(chosen), "a video, or a copy in another format")
    taken: set[str] = set()
    recordings = [
        _identified(recording._replace(speaker=speaker or recording.speaker), taken)
        for recording in name_recordings(root, chosen)
    ]
    return recordings, {root / name: reasons[name] for name in sorted(reasons)}


def _identified(recording: Recording, taken: set[str]) -> Recording:
    """Ids start with the speaker, as Kaldi's sorting needs, and differ by more than case."""
    name, speaker = _key(recording.name), _key(recording.speaker)
    if not f"{name}-".startswith(f"{speaker}-"):
        name = _key(f"{speaker}-{name}")
    unique, count = name, 1
    while (folded := composed(unique).casefold()) in taken:
        count += 1
        unique = f"{name}_{count}"
    taken.add(folded)
    return Recording(unique, speaker, recording.path)


def _key(name: str) -> str:
    """Without a leading dot, which would hide the clips."""
    key = as_key(name.replace("/", "-")).lstrip(".")
    return os.fsencode(key)[:_NAME_BYTES].decode(errors="ignore") or "recording"
