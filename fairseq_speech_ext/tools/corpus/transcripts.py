"""The user's own table, `transcripts.tsv`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ...formats.table import read_table
from ...formats.text import TextFile, composed
from ...problems import DataError
from .layouts.tables import parallel_lines
from .recordings import Attributes, path_key
from .splits.doubts import looks_like_split_column
from .splits.names import SPLITS, split_named, split_word
from .summary import Summary
from .tree import Tree

TRANSCRIPTS = "transcripts.tsv"
_COLUMNS = ("id", "path", "speaker", "text", "split", "subset")
_MOST_SPLITS = 8  # a column with more values than this holds words or names


def read_rows(tree: Tree, summary: Summary) -> dict[str, Attributes]:
    """Return what the table states of each recording, by its path or its id."""
    rows: dict[str, Attributes] = {}
    if not (table := tree.find(tree.prefix + TRANSCRIPTS)):
        return rows
    for line, row in _read(table):
        if not row.keys() & {"path", "id"}:
            if "split" in row:
                fix = "Name the column with the recordings path or id."
                raise DataError("gives splits, but has no column path or id", path=table, fix=fix)
            summary.note(f"{table} lacks both the columns path and id; not using it")
            return rows
        if "speaker" not in row:
            summary.note(f"{table} lacks the column speaker; folders stand in for the speakers")
        given, attributes = row["path"] if "path" in row else row["id"], _stated(row, table, line)
        if attributes.get("speaker") == "":
            raise DataError("has no speaker", path=table, line=line, item=given, fix="Name one.")
        earlier = rows.setdefault(path_key(given), attributes)
        for column in ("speaker", "split"):
            if (here := attributes.get(column)) != (there := earlier.get(column)):
                problem = f"has the {column} {here!r} here and {there!r} on an earlier line"
                fix = "Keep one of the lines."
                raise DataError(problem, path=table, line=line, item=given, fix=fix)
    if not rows:
        summary.note(f"{table} has no rows; folders stand in for the speakers")
    return rows


def _read(table: str) -> list[tuple[int, dict[str, str]]]:
    """Return the table's rows, unless a column that we do not know seems to hold its splits."""
    rows = list(read_table(table, []))
    columns = list(rows[0][1]) if rows else []
    if len(columns) == 1 and columns[0] not in _COLUMNS:
        fix = "Separate the columns with tabs, and put nothing above the header."
        raise DataError(f"the header {columns[0][:80]!r} has no tabs", path=table, fix=fix)
    if not any(row.get("split") for _, row in rows):
        for column in (name for name in columns if name not in _COLUMNS):
            values = {row[column] for _, row in rows} - {""}
            holds_splits = len(values) <= _MOST_SPLITS and any(map(split_word, values))
            if values and (holds_splits or looks_like_split_column(column)):
                raise DataError(
                    f"the column {column!r} looks like a split: it holds {max(values)[:80]!r}",
                    path=table,
                    fix="Is it one? Then call it split, and fill it with train, valid and test. "
                    "If not, remove it, or give the splits in a column split.",
                )
    return rows


def _stated(row: dict[str, str], table: str, line: int) -> Attributes:
    attributes: Attributes = {key: composed(row[key]) for key in ("speaker", "text") if key in row}
    if subset := row.get("subset") or row.get("split"):
        attributes["subset"] = composed(subset)
    given = row.get("split", "")
    if split := split_named(given if "split" in row else subset or ""):
        attributes["split"] = split
    elif given:
        raise DataError(
            f"has the split {given[:80]!r}, which we do not know",
            path=table,
            line=line,
            fix=f"Which of {', '.join(SPLITS)} does it mean? Write that. The column subset can "
            "keep your own name for it.",
        )
    return attributes


def listed_clips(tree: Tree, folders: Collection[str]) -> Iterator[tuple[str, Attributes]]:
    """Yield the clips in the table, or in the original AV-HuBERT's `file.list` and `label.list`.

    A path that starts with one of the `folders` gives the id below that folder.
    """
    if listing := tree.find(tree.prefix + TRANSCRIPTS):
        rows = _read(listing)
        if not rows:
            raise DataError("lists no clips", path=listing, fix="Add a row for each.")
        columns = rows[0][1].keys()
        required = ["path" if "path" in columns and "id" not in columns else "id"]
        next(
            read_table(listing, required if columns & {"split", "subset"} else [*required, "text"])
        )
        for _, row in rows if "id" not in columns else ():
            first, _, below = (name := path_key(row["path"])).partition("/")
            row["id"] = below if first in folders else name
    elif (listing := tree.find(f"{tree.prefix}file.list")) and (
        labels := tree.find(f"{tree.prefix}label.list")
    ):
        ids = list(TextFile(listing).numbered())
        texts = parallel_lines(labels, len(ids), "file.list")
        rows = [
            (line, {"id": name.strip(), "text": text}) for (line, name), text in zip(ids, texts)
        ]
    else:
        return
    seen, path = set(), Path(listing)
    for line, row in rows:
        if (name := composed(row["id"])) in seen:
            problem = "this id stands on an earlier line too"
            raise DataError(problem, path=listing, line=line, item=name, fix="Keep one of them.")
        seen.add(name)
        yield name, {**_stated(row, listing, line), "listed_in": path, "line": line}
