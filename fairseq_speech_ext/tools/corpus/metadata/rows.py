"""The rows of a text table: JSON lines, or fields with or without a header."""

from __future__ import annotations

import re
from pathlib import Path

from ....formats.json_objects import JSON_SUFFIXES, read_objects
from ....formats.table import read_table, split_fields, split_rows
from ....formats.text import TextFile
from ....problems import DataError
from ..layouts.tables import keys_and_texts
from .columns import Columns, Rows, as_row

_WORD = re.compile(r"\w+")
_LJ_ID = re.compile(r"LJ\d+-\d+")


def read_rows(path: Path, columns: Columns) -> Rows:
    """Return the rows by lower-case column. A table without a header has `id` and `text`."""
    if path.name.lower().endswith(JSON_SUFFIXES):
        return [(line, as_row(item)) for line, item in read_objects(path, by_line=True)]
    _, first = next(TextFile(path).numbered(), (1, ""))
    marks = "\t|,;" if path.suffix.lower() == ".csv" else "\t|"
    delimiter = min((mark for mark in marks if mark in first), key=first.index, default=" ")
    if delimiter != " " and any(map(columns.has_role, split_fields(first, delimiter))):
        return list(read_table(path, [], delimiter=delimiter))
    if delimiter == "|":
        return _lj_speech(path)
    if delimiter == " ":
        spoken = list(keys_and_texts(path))
        if spoken and not any(row.text for row in spoken):
            problem = f"found {first[:80]!r}, expected an id and a text"
            raise DataError(problem, path=path, fix="Put a tab between them.")
        return [(row.line, {"id": row.key, "text": row.text or ""}) for row in spoken]
    rows = []
    for line, (key, *texts) in split_rows(path, delimiter):
        if not texts or any(texts[1:]):
            problem = f"found {len(texts) + 1} fields, expected an id and a text"
            fix = "Start the file with a header that names its columns, such as id, text, speaker."
            raise DataError(problem, path=path, line=line, fix=fix)
        rows.append((line, {"id": key, "text": texts[0]}))
    return rows


def _lj_speech(path: Path) -> Rows:
    """Read lines of `id|text|the same text with numbers spelled out`."""
    rows, unlike = [], []
    for line, (key, *texts) in split_rows(path, "|"):
        if not texts:
            problem = f"found {key[:80]!r}, expected id|text"
            raise DataError(problem, path=path, line=line, fix="Separate the fields with bars.")
        words = [set(_WORD.findall(text.casefold())) for text in texts[:2]]
        if texts[1:] and all(words) and words[0].isdisjoint(words[1]) and not _LJ_ID.match(key):
            unlike.append(line)
        if key or any(texts):
            rows.append((line, {"id": key, "text": next(filter(None, reversed(texts[:2])), "")}))
    if 2 * len(unlike) > len(rows):
        problem = "has no header, and its third field is not the text of its second"
        fix = "Start it with a header that names the columns, such as path|text|speaker."
        raise DataError(problem, path=path, line=unlike[0], fix=fix)
    return rows
