"""Tables that describe the recordings in their folder and below it, such as `metadata.csv`."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter, defaultdict
from pathlib import Path

from ....formats.text import composed
from ....problems import DataError
from ..recordings import Attributes, path_key
from ..splits.doubts import Doubt
from ..splits.names import split_named, strictness
from ..summary import Summary
from ..tree import Tree, head_of
from .columns import STATED, Columns, stated, unclear
from .rows import read_rows
from .transcripts import TRANSCRIPTS, read_transcripts

_NAME = re.compile(
    r"(?:metadata|transcripts|transcriptions)(?:[-_.](\w+))?\.(?:csv|tsv|txt|jsonl)"
    r"|tarred_audio_manifest\.json",
    re.IGNORECASE,
)
_NAMES_ABOVE = ("metadata.csv", "transcripts.txt")  # of LJ Speech and MLS
_OUR_COLUMNS = re.compile(r"\||text|transcri|sentence|speaker|client_id|split")


class _Table:
    """What one file states of each recording, by its path below the table's folder or its id."""

    def __init__(self, path: Path, split: str | None, columns: Columns) -> None:
        self.path, self._prefix = path, composed(os.path.join(path.parent, ""))
        if path.name == TRANSCRIPTS:
            rows = read_transcripts(path, columns)
        else:
            written = read_rows(path, columns)
            rows = columns.by_role(written, path, ["id", "audio", "video", *STATED], split=split)
            if rows and not rows[0][1].keys() & {"id", "audio", "video"}:
                raise unclear("has no column that names the files", "audio", written[0][1], path)
        if not rows:
            raise DataError("lists no recordings", path=path, fix="Add the rows, or remove it.")
        self.rows: dict[str, Attributes] = {}
        for line, row in rows:
            if given := row.get("audio") or row.get("video") or row.get("id"):
                if row.get("speaker") == "":
                    raise DataError(
                        "has no speaker", path=path, line=line, item=given, fix="Name one."
                    )
                whole = {"split": split, "subset": split} if split else {}
                self._add(given, {**whole, **stated(row, path, line)}, line)
            elif any(row.values()):
                raise DataError("names no recording", path=path, line=line, fix="Name its file.")
        # A path from another machine still ends with the file's name.
        far = [key for key in self.rows if key.startswith(("/", "../")) or key[1:3] == ":/"]
        counts = Counter(map(posixpath.basename, far))
        self._far = {name: key for key in far if counts[name := posixpath.basename(key)] == 1}
        self.unmet = set(self.rows)
        self.unlisted: list[tuple[str, str]] = []
        """The name and the file of each recording that no table has."""

    def row_of(self, stem: str) -> Attributes | None:
        """Return the row of the file that has this absolute path without its suffix."""
        name = stem.removeprefix(self._prefix)
        short, last = name.removeprefix("audio/").removeprefix("video/"), name.rpartition("/")[2]
        for key in (name, short, f"audio/{short}", f"video/{short}", last, self._far.get(last)):
            if key in self.rows:
                self.unmet.discard(key)
                return self.rows[key]
        return None

    def _add(self, given: str, attributes: Attributes, line: int) -> None:
        earlier = self.rows.setdefault(path_key(given).removeprefix(self._prefix), attributes)
        for column in STATED:
            if (here := attributes.get(column)) != (there := earlier.get(column)):
                problem = f"has the {column} {here!r} here and {there!r} on an earlier line"
                fix = "Keep one of the lines."
                raise DataError(problem, path=self.path, line=line, item=given, fix=fix)


class TablesBeside:
    """Looks recordings up in the tables of their own folder and of those above it."""

    def __init__(self, tree: Tree, summary: Summary, columns: Columns) -> None:
        self._tree, self._summary, self._columns = tree, summary, columns
        self._names = defaultdict(list)
        for name in tree.files:
            folder, _, last = name.rpartition("/")
            if _NAME.fullmatch(last):
                self._names[(tree.prefix + folder).rstrip("/")].append(last)
        self._own: dict[str, list[_Table]] = {}
        self._chains: dict[tuple[str, str], list[_Table]] = {}

    def attributes(self, path: str, name: str, base: str | None = None) -> Attributes:
        """Return what the tables state of a file. They may lie up to the `base` of its layout."""
        top = min(base or self._tree.prefix, self._tree.prefix, key=len).rstrip("/")
        if not (tables := self._chain(path.rpartition("/")[0], top)):
            return {}
        stem, attributes, is_listed = composed(path.rpartition(".")[0]), Attributes(), False
        for table in tables:
            if (row := table.row_of(stem)) is not None:
                is_laxer = strictness(row.get("split")) < strictness(attributes.get("split"))
                is_outranked = is_laxer and table.path.name != TRANSCRIPTS
                attributes = {**row, **attributes} if is_outranked else {**attributes, **row}
                is_listed = True
        for table in () if is_listed else tables:
            table.unlisted.append((name, self._tree.relative(path)))
        return attributes

    def conclude(self) -> None:
        """Report the rows that name no file, and the files that have no row."""
        for table in (each for tables in self._own.values() for each in tables):
            example = table.unlisted[0][1] if table.unlisted else ""
            if tested := [key for key in table.unmet if table.rows[key].get("split") == "test"]:
                problem = f"marks {min(tested)!r} as test, but no file has that name, and it lacks"
                doubt = Doubt(table.path, f"{problem} {example}", "Correct its ids")
                self._summary.doubts.append((doubt, [name for name, _ in table.unlisted]))
            if str(table.path).startswith(self._tree.prefix):
                if example and len(table.unmet) == len(table.rows):
                    problem = f"names none of the recordings, such as {example}"
                    fix = f"Write their paths below its folder, in place of {min(table.unmet)!r}."
                    raise DataError(problem, path=table.path, fix=fix)
                self._summary.pass_over("listed recordings that have no file", table.unmet)
            if example:
                self._summary.note(
                    f"{table.path} lacks {len(table.unlisted)} recordings, such as {example}; "
                    "their folders stand in for their speakers and splits"
                )

    def _chain(self, folder: str, top: str) -> list[_Table]:
        """Return the tables from `folder` up to `top`. Later ones outrank earlier ones."""
        if (folder, top) not in self._chains:
            above = self._chain(folder.rpartition("/")[0], top) if len(folder) > len(top) else []
            self._chains[folder, top] = [*self._tables_in(folder), *above]
        return self._chains[folder, top]

    def _tables_in(self, folder: str) -> list[_Table]:
        if folder not in self._own:
            is_inside = f"{folder}/".startswith(self._tree.prefix)
            names = self._names.get(folder, []) if is_inside else _NAMES_ABOVE
            ranked = sorted(names, key=TRANSCRIPTS.__eq__)
            self._own[folder] = list(filter(None, (self._read(Path(folder, n)) for n in ranked)))
        return self._own[folder]

    def _read(self, path: Path) -> _Table | None:
        found = _NAME.fullmatch(name := path.name.lower())
        part = found[1] if found else None
        is_read = (
            path.name == TRANSCRIPTS and str(path) in self._tree.consulted
        )  # as a list of clips
        if is_read or not path.is_file() or (part and not split_named(part)):
            return None
        # Other programs have a metadata.csv too.
        is_ours = part or self._columns.named or not name.startswith("metadata")
        if not is_ours and (head := head_of(path).strip()) and not _OUR_COLUMNS.search(head):
            return None
        self._tree.use(path)
        return _Table(path, split_named(part or ""), self._columns)
