"""Finding out which column of a table holds what, and what a row states of its recording."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, filterfalse
from typing import Any

from ....formats.text import composed
from ....problems import ConfigError, DataError, PathLike, nearest_hint
from ..recordings import Attributes
from ..splits.doubts import looks_like_split_column
from ..splits.names import SPLITS, split_named, split_word

Rows = Sequence[tuple[int, Mapping[str, str]]]
"""Each row's line, and its values by column or by role."""

# The columns that may have each role. The first pattern that any column matches counts.
_USUAL_NAMES = {
    "id": ["id", "(utt|utterance|segment|clip)(_?id)?"],
    "audio": [
        "audio|audio_(file|path|filepath|file_name)|wav(_path|_file|_filename)?",
        "path|file|file_?(name|path)",
    ],
    "video": ["video|video_(file|path|filepath|file_name)"],
    "text": [
        "text|txt|sentence|transcript|transcription",
        "(normali[sz]ed|raw|original)_(text|transcript|transcription)"
        "|text_(normali[sz]ed|original)|words|wrd",
    ],
    "speaker": ["(speaker|spk)(_?id|_name)?|client_id"],
    "split": ["split"],
    "subset": ["subset"],
}
_PATTERNS = {
    role: [re.compile(name.replace("_", "[-_ ]")) for name in names]
    for role, names in _USUAL_NAMES.items()
}
_ANY_USUAL_NAME = re.compile("|".join(each.pattern for each in chain(*_PATTERNS.values())), re.I)
_TWO_WORDS = re.compile(r"\b[^\W\d_]+,? [^\W\d_]+\b")
STATED = ("text", "speaker", "split")
_NAMEABLE = ("id", "audio", "video", *STATED)
_MOST_SPLITS = 8  # a column with more values than this holds words or names


class Columns:
    """Gives columns their roles. `named` has entries `ROLE=COLUMN`, or `ROLE=` for no column."""

    def __init__(self, named: Iterable[str] = (), *, with_text: bool = False) -> None:
        self.named: dict[str, str] = {}
        for entry in named:
            role, equals, column = (part.strip().lower() for part in entry.partition("="))
            if not equals or role not in _NAMEABLE:
                problem = f"--columns has {entry!r}, expected ROLE=COLUMN"
                raise ConfigError(problem, fix=nearest_hint(role, _NAMEABLE))
            self.named[role] = column
        self._given = set(self.named.values()) - {""}
        self.with_text = with_text and self.named.get("text") != ""

    def has_role(self, column: str) -> bool:
        """Return whether this is a usual name of a column, or one that the user has given."""
        return bool(_ANY_USUAL_NAME.fullmatch(column)) or column.lower() in self._given

    def has(self, role: str, columns: Iterable[str]) -> bool:
        """Return whether any of these columns has this role."""
        return any(
            name == self.named.get(role) or any(each.fullmatch(name) for each in _PATTERNS[role])
            for name in map(str.lower, columns)
        )

    def choose(
        self, role: str, candidates: Collection[str], columns: Collection[str], path: PathLike
    ) -> str | None:
        """Return the column that the user names for this role, or else the only candidate."""
        if (name := self.named.get(role)) and name not in columns:
            raise unclear(f"has no column {name!r}", role, columns, path)
        if name is None and len(candidates) > 1:
            problem = f"has several columns that may hold the {role}: {', '.join(candidates)}"
            raise unclear(problem, role, columns, path)
        return next(iter(candidates), None) if name is None else name or None

    def by_role(
        self,
        rows: Rows,
        path: PathLike,
        roles: Sequence[str],
        *,
        split: str | None = None,
        preferred: Mapping[str, str] = {},
    ) -> Rows:
        """Return the rows with these roles as their keys. `split` is that of the whole table.

        `preferred` has the documented column of each role, in a table of our own.
        """
        columns = dict.fromkeys(column for _, row in rows for column in row)
        chosen = {}
        for role in roles if rows else ():
            tiers = (list(filter(name.fullmatch, columns)) for name in _PATTERNS[role])
            candidates = next(filter(None, tiers), [])
            if preferred.get(role) in columns:
                candidates = [preferred[role]]
            is_needless = role == "text" and not self.with_text
            if column := self.choose(role, candidates[: 1 if is_needless else None], columns, path):
                chosen[role] = column
        has_splits = "split" in self.named or any(row.get("split") for _, row in rows)
        if not has_splits and split in (None, "train"):
            for column in columns:
                if column in chosen.values() or (column != "subset" and self.has_role(column)):
                    continue
                _require_no_split(column, {row.get(column, "") for _, row in rows}, path)
        if self.with_text and "text" not in chosen and not preferred:
            for column in filterfalse(self.has_role, columns):
                if are_sentences([row.get(column, "") for _, row in rows]):
                    raise unclear(f"may have its text in {column!r}", "text", columns, path)
        pairs = chosen.items()
        return [(line, {role: row[c] for role, c in pairs if c in row}) for line, row in rows]


def unclear(problem: str, role: str, columns: Iterable[str], path: PathLike) -> DataError:
    listed = ", ".join(columns)[:1000]
    fix = f"Its columns are {listed}. Choose one with --columns {role}=NAME, or none with {role}=."
    return DataError(problem, path=path, fix=fix)


def are_sentences(texts: Sequence[str]) -> bool:
    """Return whether most of these texts differ from each other, and have words in a row."""
    return 2 * sum(map(bool, map(_TWO_WORDS.search, set(texts)))) > len(texts)


def as_row(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the texts and numbers among JSON's or Arrow's values, by lower-case column."""
    return {k.lower(): str(v) for k, v in values.items() if isinstance(v, (str, int, float))}


def stated(row: Mapping[str, str], path: PathLike, line: int | None) -> Attributes:
    """Return the fields of a `Recording` that a row gives, whose keys are roles."""
    if "\0" in row.get("text", "") + row.get("speaker", ""):
        problem = "has the character NUL in its text or speaker"
        raise DataError(problem, path=path, line=line, fix="Remove it.")
    attributes: Attributes = {"text": composed(row["text"])} if "text" in row else {}
    if speaker := " ".join(composed(row.get("speaker", "")).split()):
        attributes["speaker"] = speaker
    if subset := row.get("subset") or row.get("split"):
        attributes["subset"] = composed(subset)
    given = row.get("split", "")
    if split := split_named(given if "split" in row else subset or ""):
        attributes["split"] = split
    elif given:
        raise DataError(
            f"has the split {given[:80]!r}, which we do not know",
            path=path,
            line=line,
            fix=f"Which of {', '.join(SPLITS)} does it mean? Write that. In transcripts.tsv, the "
            "column subset can keep your own name for it.",
        )
    return attributes


def _require_no_split(column: str, values: set[str], path: PathLike) -> None:
    values = values - {""}
    named = set(map(split_word, values)) if len(values) <= _MOST_SPLITS else set()
    is_named_so = values and named != {"train"} and looks_like_split_column(column)
    if is_named_so or named & {"valid", "test"}:
        raise DataError(
            f"the column {column!r} looks like a split: it holds {max(values)[:80]!r}",
            path=path,
            fix=f"If it says train, valid or test, call it split, or add --columns split={column}. "
            "If it is no split, remove it, or add --columns split=.",
        )
