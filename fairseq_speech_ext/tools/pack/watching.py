"""Finding out what records are made from, for a dataset that does not name its `source_files`."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from ...data.sources import Source
from ...formats.digests import array_digest
from ...problems import DataError

_NO_DATA_FOLDERS = ("/proc/", "/sys/", f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/")
_watchers: list[set[str]] = []


def watch_rows(source: Source, rows: Sequence[int]) -> tuple[list[list[str]], str]:
    """Read the rows. Return the files that Python opened for each, and a digest of all values."""
    _listen()
    opened, digest = [], hashlib.sha256()
    for row in rows:
        paths: set[str] = set()
        _watchers.append(paths)
        try:
            found: Any = {name: array_digest(values) for name, values in source.read(row).items()}
        except DataError as error:
            found = error
        finally:
            _watchers.pop()
        digest.update(os.fsencode(str(found)))
        opened.append(sorted(filter(_is_data, paths)))
    return opened, digest.hexdigest()


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        is_by_name = _watchers and event == "open" and not isinstance(arguments[0], int)
        if is_by_name and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            _watchers[-1].add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(note)  # It cannot be removed, and does nothing outside `watch_rows`.


def _is_data(path: str) -> bool:
    is_code = path.endswith((".py", ".pyc")) or path.startswith(_NO_DATA_FOLDERS)
    return not is_code and os.path.isfile(path)
