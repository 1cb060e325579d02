"""Text files that hold the transcript of one recording, and those that seem to hold many."""

from __future__ import annotations

import heapq
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from ....formats.text import TextFile
from ....problems import DataError, PathLike, citing
from ..recordings import Recording, path_key
from ..tree import Tree
from .columns import are_sentences

_LRS_TEXT = "Text:"
_NOTE = re.compile(r"[A-Za-z][\w ]{0,30}:\s")
_MEASURE = re.compile(r"[A-Za-z][\w ]{0,30}:\s+[\d.:]+ ?\w*$|0 \d{4,} \D|\d+\.\d+\s+\d+\.\d+\s")
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".list", ".lst", ".trn", ".data", "")
_KALDI_LISTS = ("segments", "spk2utt", "utt2spk")
_TEXT_WORDS = re.compile(r"(?<![a-z])(text|trans|sentence|prompt)")
_FIELD = re.compile(r'[^\s,;|"():]+')
_FILES_READ, _LINES_READ = 200, 2000


def read_transcript(path: PathLike) -> str:
    with citing(path):
        return transcript_in(TextFile(path))


def transcript_in(text: Iterable[str]) -> str:
    """Return the plain text in these lines, or the one that starts with `Text:` as in LRS3."""
    lines = list(filter(None, map(str.strip, text)))
    for line in lines:
        if line.startswith(_LRS_TEXT):
            return line.removeprefix(_LRS_TEXT)
    if lines and (_MEASURE.match(lines[0]) or (lines[1:] and all(map(_NOTE.match, lines)))):
        problem = f"holds notes or times, such as {lines[0][:80]!r}, and no plain transcript"
        fix = "Give the texts in transcripts.tsv, or add --columns text= to go without."
        raise DataError(problem, fix=fix)
    return " ".join(lines)


def is_documentation(name: str) -> bool:
    return posixpath.basename(name).lower().startswith(("readme", "licen", "copying", "changelog"))


def require_no_unread_texts(recordings: Sequence[Recording], tree: Tree) -> None:
    """Raise for an unused file whose lines name these recordings and go on with words."""
    known = {each.name.rpartition("/")[2] for each in recordings}
    names = (n for n in tree.unused if posixpath.splitext(n)[1].lower() in _LIST_SUFFIXES)
    for name in heapq.nsmallest(_FILES_READ, names, key=lambda name: (name.count("/"), name)):
        lines = []
        with suppress(DataError):  # it is another program's file
            lines = [line for _, line in islice(TextFile(tree.root / name).numbered(), _LINES_READ)]
        rows = [s for s in lines if any(path_key(word, 1) in known for word in _FIELD.findall(s))]
        holds_no_text = is_documentation(name) or posixpath.basename(name) in _KALDI_LISTS
        if not rows or 2 * len(rows) < min(len(lines), len(known)) or holds_no_text:
            continue
        titles = [posixpath.basename(name), *(w for w in _FIELD.findall(lines[0]) if "/" not in w)]
        if are_sentences(rows) or _TEXT_WORDS.search(" ".join(titles).lower()):
            raise DataError(
                f"seems to hold transcripts, such as {rows[0][:80]!r}, in no layout that we know",
                path=tree.root / name,
                fix="Save it as transcripts.tsv at the top, with the columns id and text. To go "
                "without text, add --columns text=.",
            )
