"""Which files in a folder are recordings."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable

logger = logging.getLogger(__name__)

_VIDEO = (".mp4", ".mov", ".mkv")
# Of several files with one name, those of the earliest group count.
_GROUPS = (
    (".wav", ".flac"),
    (".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph"),
    (".w64", ".rf64", ".au", ".snd", ".aifc", ".caf", ".wv", ".ape"),
    (".m4a", ".m4b", ".aac", ".oga", ".mka", ".weba", ".mp2", ".wma", ".ac3", ".amr", ".3gp"),
    (".webm",),
    _VIDEO,
)
_RANKS = {suffix: rank for rank, group in enumerate(_GROUPS) for suffix in group}
AUDIO_SUFFIXES = tuple(_RANKS)
COPIES = "videos or copies of other recordings"


def choose_recordings(names: Iterable[str], *, quiet: bool = False) -> list[str]:
    """Return the names, which end in `AUDIO_SUFFIXES`, without copies in another format.

    Videos count only where there is no other recording, since many have no sound.
    """
    ranks = {name: _RANKS[name[name.rindex(".") :].lower()] for name in names}
    best: dict[str, int] = {}
    for name in sorted(ranks, key=ranks.__getitem__):
        best.setdefault(_recording(name), ranks[name])
    worst = max(min(ranks.values(), default=0), _RANKS[".webm"])
    chosen = [name for name, rank in ranks.items() if rank == best[_recording(name)] <= worst]
    if not quiet and (others := ranks.keys() - chosen):
        logger.warning("passed over %d %s, such as %s", len(others), COPIES, min(others))
    return chosen


def _recording(name: str) -> str:
    """Return a key that all files of a recording share, as `video/ID.webm` and `audio/ID.wav`."""
    return re.sub(r"^video/", "audio/", name.rpartition(".")[0])
