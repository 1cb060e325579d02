"""Applying the known layouts to a folder's recordings.

Each recording is matched alone, so stray files, a missing part or a second corpus change nothing.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....formats.kaldi.table import KaldiTable
from ....formats.kaldi.wav_scp import parse_segment
from ....formats.text import composed
from ..recordings import Attributes
from ..splits.doubts import Doubt
from ..splits.names import split_named
from ..summary import Summary
from ..tree import Tree, head_of
from .known import LAYOUTS, Layout
from .tables import Row, parallel_lines

_PATTERNS = [(layout, re.compile(f"/(?:{layout.pattern})$")) for layout in LAYOUTS]
_PUBLIC_TEST_SETS = ("test", "test-clean", "test-other")

Fields = dict[str, str]


class _Lists(NamedTuple):
    rows: dict[str, tuple[str, Row]]
    """The subset and the row of each key."""
    has_training: bool
    unmet: set[str]
    """The keys that no file has had so far."""
    unlisted: list[str]
    """The recordings that go into training only because no list has them."""
    test_list: str


class Matcher:
    """Matches files with the known layouts, and reads each of their lists and tables once."""

    def __init__(self, tree: Tree, summary: Summary, *, with_text: bool) -> None:
        self._tree, self._summary, self._with_text = tree, summary, with_text
        self.spare: dict[str, str] = {}
        self._met: dict[str, bool] = {}
        self._lists: dict[tuple[str, str], _Lists] = {}
        self._tables: dict[str, dict[str, str | None]] = {}
        self._segments: dict[str, dict[str, list[Attributes]]] = {}

    def match(self, path: str) -> tuple[Layout, Fields] | None:
        """Return the layout of the file at this absolute path, and the fields for its paths."""
        stem = path.rpartition(".")[0]
        for layout, pattern in _PATTERNS:
            if found := pattern.search(stem):
                if layout.is_inside and found.start("speaker") < len(self._tree.prefix):
                    continue
                folder = stem.rpartition("/")[0]
                fields = {"folder": folder, "parent": folder.rpartition("/")[0], "stem": stem}
                fields |= {"base": stem[: found.start()] or "/", **found.groupdict("")}
                # A subset that was named itself, or a folder above it, is no split of the corpus,
                # unless it is one of the public test sets.
                if fields.get("subset") and found.start("subset") < len(self._tree.prefix):
                    fields["above"] = fields["subset"]
                if not layout.needs or any(self._has(layout, fields, n) for n in layout.needs):
                    return layout, fields
        return None

    def attributes(
        self, layout: Layout, fields: Fields, name: str, *, has_split: bool
    ) -> list[Attributes]:
        """Return what the layout knows of each recording in a file. One to pass over has none.

        It `has_split` if the user's table names one, and then needs no place in the lists.
        """
        self.spare.update(layout.spare)
        subset, row = fields.get("subset", layout.subset), Row("")
        is_own = "above" not in fields
        if layout.lists:
            lists = self._read_lists(layout, fields)
            if listed := lists.rows.get(key := composed(fields["key"])):
                (subset, row), is_own = listed, is_own or not subset
                lists.unmet.discard(key)
            elif lists.has_training and not has_split:
                reason = f"recordings that are in none of {', '.join(layout.lists)}"
                self._summary.pass_over(reason, [name], expected=bool(layout.spare))
                return []
            elif not (has_split or subset):
                lists.unlisted.append(name)
        split = split_named(subset) if is_own or subset in _PUBLIC_TEST_SETS else None
        sound = layout.sound and self._tree.find(_path(layout.sound, fields))
        known = {
            "speaker": row.speaker or composed(fields.get("speaker", "")),
            "subset": composed(subset),
            "split": split and ("train" if layout.dev_is_training and "dev" in subset else split),
            "path": sound and Path(sound),
            "text_file": layout.text and self._tree.find(_path(layout.text, fields)),
        }
        attributes: Attributes = {key: value for key, value in known.items() if value}
        if layout.label:
            return [{**attributes, "text": layout.label.format_map(fields), "text_file": None}]
        if not layout.segments:
            return [
                {**attributes, "text": self._text(layout, fields) if row.text is None else row.text}
            ]
        segments = self._read_segments(layout, fields).get(composed(fields["key"]), [])
        if not segments:
            self._summary.pass_over("recordings that have no segment", [name])
        names = (
            layout.segment_name.format(**fields, segment=s["span"].utterance) for s in segments
        )
        return [{**attributes, **segment, "name": name} for segment, name in zip(segments, names)]

    def conclude(self) -> None:
        """Report what the lists name in vain, and a list of test clips that is missing."""
        for (base, _), lists in self._lists.items():
            if base == str(self._tree.root) or base.startswith(self._tree.prefix):
                self._summary.pass_over("listed recordings that have no file", lists.unmet)
            met = {subset for key, (subset, _) in lists.rows.items() if key not in lists.unmet}
            if lists.unlisted and "test" not in met:
                problem = (
                    f"{lists.test_list} is missing or names none of the recordings, so test clips "
                    f"may be among the {len(lists.unlisted)} in no list"
                )
                self._summary.doubts.append((Doubt(base, problem, "Put it here"), lists.unlisted))

    def _has(self, layout: Layout, fields: Fields, needed: str) -> bool:
        if (path := _path(needed, fields)) not in self._met:
            self._met[path] = os.path.isfile(path) if layout.mark else os.path.exists(path)
            if self._met[path] and layout.mark:
                self._met[path] = layout.mark in head_of(path)
            if self._met[path]:
                self._tree.use(path)
        return self._met[path]

    def _text(self, layout: Layout, fields: Fields) -> str | None:
        if not layout.table:
            return None
        if (path := _path(layout.table, fields)) not in self._tables:
            found = self._tree.find(path)
            rows = layout.parser(Path(found)) if found and self._with_text else ()
            self._tables[path] = {row.key: row.text for row in rows}
        return self._tables[path].get(composed(fields["key"]))

    def _read_lists(self, layout: Layout, fields: Fields) -> _Lists:
        place = fields["base"], next(iter(layout.lists.values())).format_map(fields)
        if place in self._lists:
            return self._lists[place]
        rows: dict[str, tuple[str, Row]] = {}
        has_training, bases = False, (fields["base"], os.path.dirname(fields["base"]))
        for subset, template in layout.lists.items():
            name, split = template.format_map(fields), split_named(subset)
            paths = (self._tree.find(os.path.join(base, name)) for base in bases)
            if path := next(filter(None, paths), None):
                rows.update((row.key, (subset, row)) for row in layout.parser(Path(path)))
                has_training |= split not in ("valid", "test")
                self._tree.use(f"{path.rpartition('.')[0]}.{fields.get('lang')}")
        test_list = f"{layout.name}'s {layout.lists['test'].format_map(fields)}"
        return self._lists.setdefault(place, _Lists(rows, has_training, set(rows), [], test_list))

    def _read_segments(self, layout: Layout, fields: Fields) -> dict[str, list[Attributes]]:
        if (path := _path(layout.segments, fields)) not in self._segments:
            table, texts = KaldiTable(path), self._tree.find(_path(layout.table, fields))
            lines: Sequence[str | None] = [None] * len(table)
            if texts and self._with_text:
                lines = parallel_lines(texts, len(table), "segments")
            self._segments[path], listing = defaultdict(list), Path(path)
            for position, text in enumerate(lines):
                span, line = parse_segment(table, position), int(table.lines[position])
                attributes = {"span": span, "text": text, "listed_in": listing, "line": line}
                self._segments[path][composed(span.recording)].append(attributes)
        return self._segments[path]


def _path(template: str, fields: Fields) -> str:
    return os.path.join(fields["base"], template.format_map(fields))
