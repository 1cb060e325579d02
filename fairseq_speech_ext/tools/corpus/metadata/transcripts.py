"""The user's own table, `transcripts.tsv`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from ....formats.table import read_table
from ....formats.text import TextFile, composed
from ....problems import DataError
from ..layouts.tables import parallel_lines
from ..recordings import Attributes, path_key
from ..tree import Tree
from .columns import STATED, Columns, Rows, stated, unclear

TRANSCRIPTS = "transcripts.tsv"
_COLUMNS = {"audio": "path"} | {role: role for role in ("id", *STATED, "subset")}


def read_transcripts(path: Path, columns: Columns) -> Rows:
    """Return the table's rows by role. Its documented columns outrank other usual names."""
    if not (written := list(read_table(path, []))):
        raise DataError("lists no recordings", path=path, fix="Add a row for each, or remove it.")
    header = list(written[0][1])
    if len(header) == 1 and not columns.has_role(header[0]):
        fix = "Separate the columns with tabs, and put nothing above the header."
        raise DataError(f"the header {header[0][:80]!r} has no tabs", path=path, fix=fix)
    # Beside `id`, a column such as `file` may only say where the recording came from.
    is_by_id = "id" in header and "path" not in header and "audio" not in columns.named
    roles = [role for role in _COLUMNS if role != "audio" or not is_by_id]
    rows = columns.by_role(written, path, roles, preferred=_COLUMNS)
    if not rows[0][1].keys() & {"id", "audio"}:
        problem = f"the header {', '.join(header)[:200]!r} lacks the column path or id"
        raise DataError(problem, path=path, fix="Name the column with the recordings path or id.")
    others = [name for name in header if not columns.has_role(name)]
    if columns.with_text and others and not rows[0][1].keys() & {"text", "split", "subset"}:
        raise unclear("lacks the column text", "text", header, path)
    # `infer stop_prediction` marks the machine transcripts that it doubts.
    return [
        (line, {role: value for role, value in row.items() if role != "text"})
        if own.get("suspect")
        else (line, row)
        for (line, row), (_, own) in zip(rows, written)
    ]


def listed_clips(
    tree: Tree, folders: Collection[str], columns: Columns
) -> Iterator[tuple[str, Attributes]]:
    """Yield the clips in the table, or in the original AV-HuBERT's `file.list` and `label.list`.

    A path that starts with one of the `folders` gives the id below that folder.
    """
    if listing := tree.find(tree.prefix + TRANSCRIPTS):
        rows = read_transcripts(Path(listing), columns)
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
        if "id" in row:
            name = composed(row["id"])
        else:
            first, _, below = (name := path_key(row["audio"])).partition("/")
            name = below if first in folders else name
        if name in seen:
            problem = "this id stands on an earlier line too"
            raise DataError(problem, path=listing, line=line, item=name, fix="Keep one of them.")
        seen.add(name)
        yield name, {**stated(row, listing, line), "listed_in": path, "line": line}
