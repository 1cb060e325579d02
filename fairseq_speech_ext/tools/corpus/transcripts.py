"""The user's own table, `transcripts.tsv`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ...formats.table import read_table
from ...formats.text import TextFile, composed
from ...problems import DataError
from .account import Account
from .layouts.tables import parallel_lines, path_key
from .recordings import Facts
from .splits import SPLITS, split_named
from .tree import Tree

TRANSCRIPTS = "transcripts.tsv"


def read_rows(tree: Tree, account: Account) -> dict[str, Facts]:
    """The rows of the table, by name or by id."""
    rows: dict[str, Facts] = {}
    if not (table := tree.find(tree.prefix + TRANSCRIPTS)):
        return rows
    for line, row in read_table(table, []):
        if len(row) == 1 and (header := next(iter(row))) not in ("id", "path", "speaker"):
            raise DataError(
                f"the header {header[:80]!r} has no tabs",
                path=table,
                fix="Separate the columns with tabs, and put nothing above the header.",
            )
        if not row.keys() & {"path", "id"}:
            account.note(f"{table} lacks both the columns path and id; not using it")
            return rows
        if "speaker" not in row:
            account.note(f"{table} lacks the column speaker; folders stand in for the speakers")
        given, facts = row["path"] if "path" in row else row["id"], _stated(row, table, account)
        if facts.get("speaker") == "":
            raise DataError("has no speaker", path=table, line=line, item=given, fix="Name one.")
        earlier = rows.setdefault(path_key(given), facts)
        for column in ("speaker", "split"):
            if (here := facts.get(column)) != (there := earlier.get(column)):
                problem = f"has the {column} {here!r} here and {there!r} on an earlier line"
                fix = "Keep one of the lines."
                raise DataError(problem, path=table, line=line, item=given, fix=fix)
    if not rows:
        account.note(f"{table} has no rows; folders stand in for the speakers")
    return rows


def _stated(row: dict[str, str], table: str, account: Account) -> Facts:
    facts: Facts = {key: composed(row[key]) for key in ("speaker", "text") if key in row}
    if subset := row.get("subset") or row.get("split"):
        facts["subset"] = composed(subset)
    if split := split_named(given := row.get("split", "")):
        facts["split"] = split
    elif given:
        known = ", ".join(SPLITS)
        account.note(f"{table} has the split {given[:80]!r}, which is none of {known}; ignoring it")
    return facts


def listed_clips(
    tree: Tree, account: Account, folders: Collection[str]
) -> Iterator[tuple[str, Facts]]:
    """From the table, or from the original AV-HuBERT's `file.list` and `label.list`.

    A path that starts with one of the `folders` gives the id below that folder.
    """
    if listing := tree.find(tree.prefix + TRANSCRIPTS):
        rows = list(read_table(listing, []))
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
        yield name, {**_stated(row, listing, account), "listed_in": path, "line": line}
