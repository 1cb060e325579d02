"""Hugging Face's datasets: Parquet files, and the Arrow files of `save_to_disk`."""

from __future__ import annotations

import fnmatch
import functools
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from ....formats.archives import write_tar
from ....formats.binary import REPLACE, reading
from ....formats.kaldi.scp import Location
from ....formats.text import TextFile, composed
from ....problems import DataError, import_extra
from ..metadata.columns import STATED, Columns, Rows, as_row, stated, unclear
from ..recordings import Recording, path_key
from ..splits.names import split_named, strictness
from .context import Context
from .kaldi import start_of
from .nemo import recordings_of

SUFFIXES = (".parquet", ".arrow")
_ROWS_WITH_MEDIA = 16  # in memory at one time
_ROWS_WITHOUT_MEDIA = 4096
_BUFFER_BYTES = 1 << 20  # without it, pyarrow reads a whole group of rows at once


def has_media(path: Path, columns: Columns) -> bool:
    """Return whether a table has a column of audio or video, or one of paths to them."""
    table = _Table(path)
    return bool(table.media_columns(columns)) or columns.has("audio", table.plain_columns())


def read_table(path: Path, split: str | None, context: Context) -> Iterator[Recording]:
    """Yield a recording for each row. Its media are written out once, as they are."""
    context.tree.use(path)
    table, columns = _Table(path), context.columns
    media, plain = table.media_columns(columns), table.plain_columns()
    if not (media or columns.has("audio", plain)):
        raise unclear("has no column of audio or video files", "audio", table.schema.names, path)
    fields = {part.name for field in table.schema for part in field.flatten()}
    paths = {role: column.removesuffix("bytes") + "path" for role, column in media.items()}
    read = [*plain, *fields.intersection(paths.values())]
    rows = list(enumerate(map(as_row, table.rows(read, _ROWS_WITHOUT_MEDIA)), 1)) if read else []
    if not media:
        yield from recordings_of(rows, path, split, context)
        return
    write = functools.partial(_write_media, table, media, path.stat().st_size)
    members = context.unpacked.written(path, write, media)
    rows = rows or [(line, {}) for line in sorted({int(name.split(".")[0]) for name in members})]
    files = {role: [row.pop(name.lower(), "") for _, row in rows] for role, name in paths.items()}
    roles = columns.by_role(rows, path, ["id", *STATED], split=split)
    ids, base = _ids(roles, next(iter(files.values())), path, "id" in columns.named), ""
    for position, (name, (line, row)) in enumerate(zip(ids, roles)):
        found = {}
        for role in media:
            if member := members.get(f"{line}.{role}"):
                found[role] = Path(str(member))
            elif given := files[role][position]:
                base = base or start_of(Location(given), path.parent, context.summary)
                found[role] = Path(base, given)
        if not found:
            problem = f"has no {' or '.join(media)}"
            raise DataError(problem, path=path, line=line, item=name, fix="Remove the row.")
        sound = found.get("audio") or found["video"]
        each = Recording(name, "", sound, video=found.get("video"), listed_in=path, line=line)
        yield each._replace(**stated(row, path, line))


def subsets_in_card(card: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the subset of each file that `configs` in a dataset's README.md puts into a split."""
    subsets: dict[str, str] = {}
    text = "\n".join(TextFile(card)) if card.is_file() else ""
    if not (front := re.match(r"---\n(.*?)\n---", text, re.DOTALL)):
        return subsets
    try:
        for config in (yaml.safe_load(front[1]) or {}).get("configs") or ():
            prefix = f"{config['config_name']}/".removeprefix("default/")
            entries = config.get("data_files")
            for entry in entries if isinstance(entries, list) else ():
                paths = entry["path"] if isinstance(entry, dict) else []
                for pattern in [paths] if isinstance(paths, str) else paths:
                    for name in fnmatch.filter(names, pattern.replace("**/", "*")):
                        rivals = prefix + entry["split"], subsets.get(name, "")
                        subsets[name] = max(filter(None, rivals[::-1]), key=_strictness)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"its list of configs cannot be read ({' '.join(str(error).split())[:200]})"
        raise DataError(problem, path=card, fix="Correct it, or remove the file.") from error
    return subsets


def _strictness(subset: str) -> int:
    return strictness(split_named(subset))


class _Table:
    """A Parquet or Arrow file that is read a few rows at a time."""

    def __init__(self, path: Path) -> None:
        self._path, self._arrow = path, import_extra("pyarrow", "parquet")
        self._parquet = import_extra("pyarrow.parquet", "parquet")
        with self._opened() as file:
            self.schema = file.schema_arrow if path.suffix == ".parquet" else file.schema

    def rows(self, columns: list[str], at_once: int) -> Iterator[dict[str, Any]]:
        """Yield these columns of each row. A name such as `audio.path` is a field of a column."""
        with self._opened() as file:
            if self._path.suffix == ".parquet":
                file = file.iter_batches(at_once, columns=columns, use_threads=False)
            for batch in file:
                table = self._arrow.Table.from_batches([batch]).flatten().select(columns)
                for first in range(0, len(table), at_once):
                    yield from table.slice(first, at_once).to_pylist()

    def plain_columns(self) -> list[str]:
        types = self._arrow.types
        return [
            field.name
            for field in self.schema
            if not (types.is_nested(field.type) or types.is_temporal(field.type))
            and "binary" not in str(field.type)
        ]

    def media_columns(self, columns: Columns) -> dict[str, str]:
        """Return the column with the bytes of the `audio`, and that of the `video`."""
        features: Any = {}
        with suppress(LookupError, TypeError, ValueError):
            features = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"]
        candidates, stored = defaultdict(list), {}
        for field in self.schema:
            name, parts = field.name.lower(), [part.name for part in field.flatten()]
            if (inner := f"{field.name}.bytes") in parts or str(field.type).endswith("binary"):
                stored[name] = inner if inner in parts else field.name
                feature = features.get(field.name)
                if isinstance(feature, dict) and feature.get("_type") != "Value":
                    candidates[str(feature.get("_type")).lower()].append(name)
                elif inner in parts or re.search("audio|video|wav|flac|mp[34]|speech", name):
                    candidates["video" if re.search("video|mp4", name) else "audio"].append(name)
        names = [name.lower() for name in self.schema.names]
        chosen = {
            r: columns.choose(r, candidates[r], names, self._path) for r in ("audio", "video")
        }
        return {role: stored[name] for role, name in chosen.items() if name and name in stored}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with reading(self._path) as stream:
            try:
                if self._path.suffix == ".parquet":
                    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
                    yield self._parquet.ParquetFile(stream, **options)
                else:
                    yield self._arrow.ipc.open_stream(stream)
            except (self._arrow.ArrowException, UnicodeError) as error:
                raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error


def _write_media(table: _Table, media: Mapping[str, str], stored: int, tar: BinaryIO) -> None:
    files = (
        (f"{line}.{role}", len(row[column]), io.BytesIO(row[column]))
        for line, row in enumerate(table.rows(list(media.values()), _ROWS_WITH_MEDIA), 1)
        for role, column in media.items()
        if row[column]
    )
    write_tar(files, tar, stored)


def _ids(rows: Rows, files: Sequence[str], path: Path, is_named: bool) -> list[str]:
    """Return the ids, or else the files' names, if they tell the rows apart; or else numbers."""
    ids = [composed(row.get("id", "")) for _, row in rows]
    for names in (ids, [path_key(file, 1) for file in files]):
        if all(names) and (len(set(names)) == len(rows) or (is_named and names is ids)):
            return names
    return [f"{path.stem}-{line:06d}" for line, _ in rows]
