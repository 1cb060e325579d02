"""`pack.json`, which says what a packed split was made from and which files it has."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...problems import DataError, PathLike
from .. import store
from ..binary import reading
from ..digests import value_digest
from ..limits import MAX_PACK_HEADER_BYTES
from ..urls import is_url

PACK_FORMAT = 4
HEADER_NAME = "pack.json"
PACK_AGAIN = "Run `fairseq-speech pack` again, or leave pack_dir out."


class Header(NamedTuple):
    dataset: str
    settings: dict[str, Any]
    """The config keys that the records depend on."""
    sources: dict[str, str]
    """A digest of each manifest, or of a folder's listing."""
    fields: list[str]
    columns: dict[str, str]
    """A digest of each index column."""
    shard_items: list[int]
    problems: list[str]
    """The errors of the items that were left out while the split was indexed."""
    format_version: int = PACK_FORMAT
    # From format 4 on:
    shard_keys: Sequence[int] = []
    shard_pages: Sequence[int] = []
    unreadable: Mapping[str, str] = {}
    """The error of each row that has no record."""

    def shard_names(self) -> list[str]:
        if self.format_version >= 4:
            return list(map(shard_name, range(len(self.shard_keys)), self.shard_keys))
        values = self[: 8 if self.format_version == 3 else 7]
        digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
        return [shard_name(number, int(digest, 16)) for number in range(len(self.shard_items))]


def shard_name(number: int, key: int) -> str:
    return f"{number:05d}-{key:08x}.npy"


def write_header(folder: Path, header: Header) -> None:
    values = json.loads(json.dumps(header._asdict()))
    text = json.dumps({**values, "checksum": value_digest(values)}, indent=1)
    (folder / HEADER_NAME).write_text(text + "\n")


def read_header(folder: PathLike) -> Header:
    path = os.path.join(folder, HEADER_NAME)
    if is_url(path):
        content = store.read_file(path, MAX_PACK_HEADER_BYTES)
    else:
        with reading(path) as stream:
            content = stream.read(MAX_PACK_HEADER_BYTES)
    try:
        values = json.loads(content)
        version = values["format_version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"the format version is {version!r}")
        if version <= PACK_FORMAT:
            if version >= 4 and values.pop("checksum") != value_digest(values):
                raise ValueError("it fails its checksum")
            return _checked(Header(**values))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DataError(f"is damaged ({error})", path=path, fix=PACK_AGAIN) from error
    problem = f"the pack has format {version}; we read up to {PACK_FORMAT}"
    raise DataError(problem, path=path, fix="Upgrade fairseq_speech_ext.")


def _checked(header: Header) -> Header:
    def holds(values: Any, container: type, kind: type) -> bool:
        parts = values.values() if isinstance(values, dict) else values
        return type(values) is container and all(type(part) is kind for part in parts)

    shards = len(header.shard_items) * (header.format_version >= 4)
    sound = {
        "dataset": type(header.dataset) is str,
        "settings": type(header.settings) is dict,
        "sources": holds(header.sources, dict, str),
        "fields": holds(header.fields, list, str),
        "columns": holds(header.columns, dict, str)
        and all(re.fullmatch(r"\w+", name) for name in header.columns),
        "shard_items": holds(header.shard_items, list, int) and min(header.shard_items) > 0,
        "problems": holds(header.problems, list, str),
        "shard_keys": holds(header.shard_keys, list, int) and len(header.shard_keys) == shards,
        "shard_pages": holds(header.shard_pages, list, int) and len(header.shard_pages) == shards,
        "unreadable": holds(header.unreadable, dict, str),
    }
    for key in sound:
        if not sound[key]:
            raise ValueError(f"bad value of {key}")
    return header
