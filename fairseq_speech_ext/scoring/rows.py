"""The table that `score` reads."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import NamedTuple

from ..formats.folders import listed_path
from ..formats.table import read_table
from ..pretrained.conversions import TABLE_FILE, TABLE_SUFFIX
from ..problems import DataError

logger = logging.getLogger(__name__)

AUDIO_COLUMNS = ("audio", "source", "reference", "target")


class Row(NamedTuple):
    table: Path
    line: int
    text: str
    files: dict[str, Path]
    """The absolute path in each of the `AUDIO_COLUMNS` that is not empty."""


def read_rows(path: Path) -> list[Row]:
    """Read a table, or the tables that conversions have written into a folder."""
    tables = [path]
    if path.is_dir():
        tables = [*path.glob(TABLE_FILE), *sorted(path.glob(f"[!.]*.wav{TABLE_SUFFIX}"))]
    if not tables:
        fix = "Name the --out of a conversion, or a .tsv with the column audio."
        raise DataError(f"holds no {TABLE_FILE}", path=path, fix=fix)
    return [row for table in tables for row in _read(table)]


def _read(table: Path) -> list[Row]:
    lines = dict(read_table(table, ["audio"], short_rows=True))
    if not lines:
        raise DataError("has no rows", path=table, fix="Add a line for each recording.")
    if unknown := next(iter(lines.values())).keys() - {*AUDIO_COLUMNS, "text", ""}:
        logger.info("%s: passed over the columns %s", table, ", ".join(sorted(unknown)))
    rows = []
    for line, cells in lines.items():
        if not cells["audio"]:
            raise DataError("has no audio", path=table, line=line, fix="Name an audio file.")
        files = {name: _locate(cells[name], table) for name in AUDIO_COLUMNS if cells.get(name)}
        rows.append(Row(table, line, cells.get("text", ""), files))
    return rows


def _locate(name: str, table: Path) -> Path:
    """Look beside the table first: in the working directory, a source has its result's name."""
    beside = listed_path(name, os.fspath(table.parent), table)
    is_ours = table.name == TABLE_FILE or table.name.endswith(f".wav{TABLE_SUFFIX}")
    found = beside if is_ours or os.path.exists(beside) else listed_path(name, os.getcwd(), table)
    return Path(os.path.abspath(found))
