"""Tables with a row for each recording and a column of paths, such as NeMo's manifests."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ....formats.audio.clips import audio_info
from ....formats.folders import as_stored
from ....formats.kaldi.scp import Location
from ....formats.kaldi.wav_scp import Segment
from ....formats.text import composed
from ....problems import DataError, citing
from ..metadata.columns import STATED, Rows, stated, unclear
from ..metadata.rows import read_rows
from ..recordings import Recording, path_key
from ..tree import head_of
from .context import Context
from .kaldi import start_of

_ROUNDING_SECONDS = 0.06  # a duration may have only one decimal
_FOLDERS_IN_ID = 2  # of a path that leads out of the table's folder


def is_manifest(path: Path) -> bool:
    """Return whether a file is a manifest of NeMo. With `shard_id`, it describes tars instead."""
    if not (head := head_of(path).strip()):
        return "manifest" in path.name  # so that it is an error
    return '"audio_filepath"' in head and '"shard_id"' not in head


def read_manifest(path: Path, split: str | None, context: Context) -> Iterator[Recording]:
    context.tree.use(path)
    if not (rows := read_rows(path, context.columns)):
        raise DataError("lists no recordings", path=path, fix="Add the rows, or remove it.")
    return recordings_of(rows, path, split, context)


def recordings_of(
    rows: Rows, path: Path, split: str | None, context: Context
) -> Iterator[Recording]:
    """Yield the file that each row names, or the part that its `offset` and `duration` give."""
    roles = context.columns.by_role(rows, path, ["id", "audio", "video", *STATED], split=split)
    base, seen, length_of = "", dict[object, tuple[object, ...]](), functools.cache(_seconds)
    for (line, written), (_, row) in zip(rows, roles):
        if not (given := row.get("audio") or row.get("video")):
            raise unclear("has a row that names no audio", "audio", written, path).at(line=line)
        base = base or start_of(Location(given), path.parent, context.summary)
        file = as_stored(os.path.abspath(os.path.join(base, given)))
        name = _name_of(file, path.parent)
        with citing(path, line, given):
            times = _times(written, functools.partial(length_of, file))
        own = composed(row.get("id") or (f"{name}-{round(1000 * times[0]):08d}" if times else name))
        attributes = stated(row, path, line)
        if "text" not in row and (text_file := written.get("text_filepath")):
            attributes["text_file"] = os.path.join(base, text_file)
        facts = tuple(map(attributes.get, ("text", "speaker")))
        if seen.setdefault((file, times), facts) != facts:
            problem, fix = "has another text or speaker on an earlier line", "Keep one of them."
            raise DataError(problem, path=path, line=line, item=given, fix=fix)
        yield Recording(
            own,
            "",
            Path(file),
            span=times and Segment(own, name, *times),
            video=Path(os.path.abspath(os.path.join(base, v))) if (v := row.get("video")) else None,
            listed_in=path,
            line=line,
        )._replace(**attributes)


def _name_of(file: str, folder: Path) -> str:
    below = file.removeprefix(os.path.join(folder, ""))
    parts = path_key(below, _FOLDERS_IN_ID + 1 if below == file else None).split("/")
    return "/".join(filter(None, (part.lstrip(".") for part in parts)))


def _times(row: Mapping[str, str], length: Callable[[], float]) -> tuple[float, float] | None:
    """Return the start and the end of a row's part, or None if it is the whole file."""
    offset, duration = row.get("offset") or "0", row.get("duration") or "inf"
    try:
        start, seconds = float(offset), float(duration)
    except ValueError:
        start = seconds = math.nan
    if not (0 <= start < math.inf and seconds > 0):
        problem = f"has the offset {offset[:40]!r} and the duration {duration[:40]!r}"
        raise DataError(problem, fix="Give both in seconds, and a duration above 0.")
    if seconds == math.inf:
        return (start, -1) if start else None
    is_whole = not start and seconds > length() - _ROUNDING_SECONDS
    return None if is_whole else (start, start + seconds)


def _seconds(file: str) -> float:
    with suppress(DataError):  # the job reports it, if it needs this recording
        info = audio_info(file)
        return info.samples / info.rate
    return 0
