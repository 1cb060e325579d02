"""Signs that recordings which the corpus puts into no split are meant for testing."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ....formats.text import TextFile
from ....problems import DataError, PathLike
from ..recordings import Recording, path_key
from ..tree import Tree
from .names import MOST_SUBSETS, split_named, split_word, sub_folders

ALLOW = "--allow-test-in-train"
_MOST_WORDS = 3  # a longer name is a phrase that happens to hold the word "test"
_KNOWN_PARTS = ("main", "validated")  # of LRS2 and Common Voice, whose lists tell the test clips
_TABLE_SUFFIXES = (".tsv", ".csv")
_LIST_SUFFIXES = (*_TABLE_SUFFIXES, ".txt", ".list", ".lst", ".scp", ".json", ".jsonl", ".id", "")
_LIST_DEPTH = 3
_LINES_READ = 200_000
_FIELD = re.compile(r'[^\t,;|"]+')
_SPLIT_COLUMN = re.compile(
    r"(?<![a-z])(splits?|partitions?|folds?|(sub)?sets?|usage|hold.?out|held.?out)(?![a-z])"
)


class Doubt(NamedTuple):
    """A reason not to train on some recordings until the user has said what they are."""

    path: PathLike
    problem: str
    fix: str = "Say what they are in the column split of transcripts.tsv, or choose by --subsets"

    def error(self) -> DataError:
        return DataError(
            self.problem, path=self.path, fix=f"{self.fix}. To train on them, add {ALLOW}."
        )


def looks_like_split_column(column: str) -> bool:
    """Return whether a table's column is named like one that holds splits, or marks one."""
    return bool(_SPLIT_COLUMN.search(column.lower())) or split_named(column) is not None


def find_doubts(
    trained: Sequence[Recording], recordings: Sequence[Recording], tree: Tree
) -> Iterator[Doubt]:
    """Yield what speaks against training on these of the corpus's recordings."""
    if unsplit := [each for each in trained if not each.split]:
        yield from _doubtful_parts(unsplit, recordings, tree)
        yield from _doubtful_lists(unsplit, recordings, tree)


def _doubtful_parts(
    unsplit: Sequence[Recording], recordings: Sequence[Recording], tree: Tree
) -> Iterator[Doubt]:
    """Look at the names of the subsets, and of the folders. An only child is just a container."""
    subsets = {each.subset for each in recordings}
    for subset in sorted({each.subset for each in unsplit} - {"", *tree.root.parts}):
        if problem := _problem_of_part(subset, subsets):
            yield Doubt(tree.root, f"the subset {subset!r} {problem}")
    below = sub_folders(each.name for each in recordings)
    for parent, children in sorted(sub_folders(each.name for each in unsplit).items()):
        files = (each for each in recordings if each.name.rpartition("/")[0] == parent)
        for child in sorted(children):
            problem = _problem_of_part(child, below[parent] | {""})
            if problem and (len(below[parent]) > 1 or any(files)):
                yield Doubt(tree.root / parent / child, problem)


def _problem_of_part(name: str, siblings: set[str]) -> str | None:
    if len(siblings) > MOST_SUBSETS:
        return "is named like a test set" if re.match(r"test(?![a-z])", name.lower()) else None
    if len(siblings) > 1 and _is_named_as_test(name):
        return "is named like a test set"
    training = sorted(other for other in siblings if split_named(other) == "train")
    if training and not split_named(name) and name not in _KNOWN_PARTS:
        return f"stands beside {training[0]!r}, and is a split that we do not know"
    return None


def _is_named_as_test(name: str) -> bool:
    is_test = split_named(name) == "test" or re.search(r"h[eo]ld.?out", name.lower())
    return bool(is_test) and len(re.findall("[A-Za-z]+", name)) <= _MOST_WORDS


def _doubtful_lists(
    unsplit: Sequence[Recording], recordings: Sequence[Recording], tree: Tree
) -> Iterator[Doubt]:
    """Look into the lists and tables that are part of no known layout."""
    known: set[str] = set()
    names = (n for n in tree.unused if n.count("/") < _LIST_DEPTH or n.endswith("/wav.scp"))
    for name in sorted(names):
        if words := _words_marked_as_test(name, tree):
            known = known or {
                word for each in unsplit for word in (_last_part(each.name), each.speaker)
            }
            if named := words & known:
                problem = f"marks {min(named)!r} as test, but is part of no known layout"
                yield Doubt(tree.root / name, problem)
            elif name.replace("test", "train") in tree.unused - {name} and words.isdisjoint(
                _last_part(each.name) for each in recordings
            ):
                problem = "may list test recordings, but is part of no known layout"
                yield Doubt(tree.root / name, problem)


def _words_marked_as_test(name: str, tree: Tree) -> set[str]:
    """Return the words in a file that is named as test, or in a table's rows that say "test"."""
    stem, suffix = posixpath.splitext(name.lower().removesuffix("/wav.scp"))
    is_test_list = suffix in _LIST_SUFFIXES and split_named(posixpath.basename(stem)) == "test"
    words: set[str] = set()
    if not (is_test_list or suffix in _TABLE_SUFFIXES):
        return words
    with suppress(DataError):  # it is another program's file
        rows = (_FIELD.findall(line) for _, line in TextFile(tree.root / name).numbered())
        if is_test_list or any(map(looks_like_split_column, next(rows, []))):
            for fields in islice(rows, _LINES_READ):
                if is_test_list or any(split_word(field.strip()) == "test" for field in fields):
                    parts = (word for field in fields for word in (field.strip(), *field.split()))
                    words.update(_last_part(path_key(word)) for word in parts)
    return words


def _last_part(name: str) -> str:
    return name.rpartition("/")[2]
