"""Recordings in tar or zip archives, with their `KEY.json` and `KEY.txt` as in WebDataset."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import webencodings

from ....formats.audio.suffixes import AUDIO_SUFFIXES, COPIES
from ....formats.binary import reading
from ....formats.json_objects import parse_json
from ....formats.limits import MAX_LINE_BYTES
from ....formats.members import Member
from ....formats.text import composed, split_lines
from ....formats.video.container import is_video
from ....problems import DataError, citing
from ..metadata.columns import STATED, Columns, as_row, stated
from ..metadata.texts import is_documentation, transcript_in
from ..recordings import MEDIA_SUFFIXES, Recording
from ..splits.names import FolderSplits
from .context import Context

_TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".jsonl.gz", ".list", ".scp")


def read_archive(path: Path, split: str | None, context: Context) -> Iterator[Recording]:
    """Yield a recording for each key that has audio or video. Its folder may name its speaker."""
    members = context.unpacked.members(path)
    media, fields = defaultdict(list), defaultdict[str, dict[str, Member]](dict)
    for name, member in members.items():
        key, suffix = posixpath.splitext(name)
        if suffix.lower() in MEDIA_SUFFIXES:
            media[key].append(name)
        else:
            fields[key][suffix[1:].lower()] = member
    # WebDataset ends a key at its first dot, as in `KEY.audio.flac` beside `KEY.json`.
    owners = {key: key if key in fields else _before_first_dot(key) for key in media}
    for key in fields.keys() - owners.values():
        for name in (f"{key}.{suffix}" for suffix in fields[key]):
            if media and name.endswith(_TABLE_SUFFIXES) and not is_documentation(name):
                problem = f"holds {name!r}, which belongs to no recording and may describe many"
                raise DataError(problem, path=path, fix="Unpack the archive, and name its folder.")
    rows = []
    for position, key in enumerate(media):
        with citing(path, item=key):
            rows.append((position, _row(fields.get(owners[key], {}), context.columns)))
    folder_splits = FolderSplits(media, "")
    for key, (_, row) in zip(media, context.columns.by_role(rows, path, STATED, split=split)):
        sound, *others = sorted(media[key], key=_rank)
        video = next(filter(is_video, media[key]), None)
        context.summary.pass_over(COPIES, (name for name in others if name != video))
        speaker = composed(posixpath.basename(posixpath.dirname(key)))
        each = Recording(composed(key), speaker, Path(str(members[sound])), listed_in=path)
        yield each._replace(
            video=Path(str(members[video])) if video and not video.endswith(".webm") else None,
            **folder_splits.attributes(each)
            | stated(row, path, None)
            | context.tables.attributes(f"{path.parent}/{sound}", each.name),
        )


def _before_first_dot(key: str) -> str:
    folder, slash, name = key.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _rank(name: str) -> int:
    suffix = posixpath.splitext(name)[1].lower()
    return AUDIO_SUFFIXES.index(suffix) if suffix in AUDIO_SUFFIXES else len(AUDIO_SUFFIXES)


def _row(fields: Mapping[str, Member], columns: Columns) -> dict[str, str]:
    """Return the values in a key's JSON, and the text of its other small files by their suffix."""
    values = parse_json(_text(fields["json"])) if "json" in fields else {}
    row = as_row(values) if isinstance(values, dict) else {}
    for suffix, member in fields.items():
        if suffix == "txt" and columns.named.get("text") != suffix:
            if columns.with_text:
                row["text"] = transcript_in(split_lines(_text(member)))
        elif columns.has_role(suffix):
            row[suffix] = _text(member).strip()
    return row


def _text(member: Member) -> str:
    if member.size > MAX_LINE_BYTES:
        problem = f"has a text of {member.size} bytes, and the limit is {MAX_LINE_BYTES >> 20} MiB"
        raise DataError(problem, fix="Check that this is the right file.")
    with reading(member.archive, buffering=0) as stream:
        stream.seek(member.offset)
        try:
            return webencodings.decode(stream.read(member.size), "utf-8", "strict")[0]
        except UnicodeError as error:
            raise DataError(f"has a text that is not UTF-8 ({error})") from error
