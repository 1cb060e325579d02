"""The recordings to cut, with ids that are safe as Kaldi keys and as file names."""

from __future__ import annotations

import os
from pathlib import Path

from .... import api
from ....formats.kaldi.table import as_key
from ....formats.text import composed

_NAME_BYTES = 200  # leaves room for the numbers and the suffix in a file name


def find_inputs(
    source: Path, out: Path, speaker: str | None, *, allow_test: bool = False
) -> tuple[list[api.Recording], dict[Path, str]]:
    """Return the recordings, named by their ids, and why each other file is passed over."""
    if source.is_dir():
        found, passed_over = api.find_recordings(source, out, for_training=not allow_test)
    elif not source.exists():
        raise api.DataError("no such file or folder", path=source, fix="Correct the path.")
    else:
        name = _key(source.stem)
        found, passed_over = [api.Recording(name, name, source.absolute())], {}
    taken: set[str] = set()
    return [_identified(each, speaker or each.speaker, taken) for each in found], passed_over


def _identified(recording: api.Recording, speaker: str, taken: set[str]) -> api.Recording:
    """Give it an id that starts with the speaker, for Kaldi, and differs by more than case."""
    name, speaker = _key(recording.name), _key(speaker)
    if not f"{name}-".startswith(f"{speaker}-"):
        name = _key(f"{speaker}-{name}")
    unique, count = name, 1
    while (folded := composed(unique).casefold()) in taken:
        count += 1
        unique = f"{name}_{count}"
    taken.add(folded)
    return api.Recording(unique, speaker, recording.path, split=recording.split)


def _key(name: str) -> str:
    """Return the name as a key, without a leading dot, which would hide the clips."""
    key = as_key(name.replace("/", "-")).lstrip(".")
    return os.fsencode(key)[:_NAME_BYTES].decode(errors="ignore") or "recording"
