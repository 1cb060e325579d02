"""The splits that the names of subsets and folders stand for."""

from __future__ import annotations

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ....formats.text import composed
from ..recordings import Attributes, Recording

SPLITS = ("train", "valid", "test")
_WORDS = {
    "test": r"test(?:ing|s|set)?|tst|eval(?:uation)?|et(?=\d\d)",
    "valid": r"dev(?:el|elopment|set)?|val(?:id|idation)?|dt(?=\d\d)",
    "train": r"(?:pre)?train(?:ing|val|set)?|tr(?=\d\d|_no_dev)",
}
_PATTERNS = {
    split: re.compile(rf"(?<![a-z])(?<!no_)(?:{word})(?![a-z])") for split, word in _WORDS.items()
}
MOST_SUBSETS = 30
"""Among more folders than this, some speakers' ids look like the names of splits by chance."""


@functools.lru_cache(maxsize=1 << 12)
def split_named(subset: str) -> str | None:
    """Return which of `SPLITS` a name such as `dev-clean`, `eval92` or `train_nodev` stands for."""
    return next((split for split in _PATTERNS if _PATTERNS[split].search(subset.lower())), None)


def split_word(text: str) -> str | None:
    """Return the split that the text names, if it holds that one word and nothing else."""
    return next((split for split in _PATTERNS if _PATTERNS[split].fullmatch(text.lower())), None)


def strictness(split: str | None) -> int:
    """Return a rank by which test wins over valid, that over train, and that over no split."""
    return SPLITS.index(split) + 1 if split in SPLITS else 0


def is_test_part(source: Path) -> bool:
    """Return whether a folder or a list is named as test, and lies beside its training twin.

    The name alone proves nothing: people and programs call their scratch folders `test_something`.
    """
    twin, count = _PATTERNS["test"].subn("train", source.name.lower(), count=1)
    neighbours = source.parent.glob("*") if count else ()
    return any(path.name.lower().startswith(twin) for path in neighbours)


def sub_folders(names: Iterable[str]) -> dict[str, set[str]]:
    """Return the names of the folders in each folder, among those that these paths pass."""
    below: dict[str, set[str]] = defaultdict(set)
    for folder in {name.rpartition("/")[0] for name in names}:
        while folder:
            folder, _, child = folder.rpartition("/")
            below[folder].add(child)
    return below


class FolderSplits:
    """Folders such as `train`, `dev` and `test` are splits where they stand side by side.

    One alone may be a speaker called Val, so it needs such a neighbour, unless it is `test`.
    """

    def __init__(self, names: Iterable[str], corpus_name: str) -> None:
        self._corpus_name = corpus_name
        self._splits: dict[str, str] = {}
        for parent, children in sub_folders(names).items():
            if len(children) > MOST_SUBSETS:
                children = {child for child in children if child.lower() in SPLITS}
            named = {child: split for child in children if (split := split_named(child))}
            if len(set(named.values())) > 1 or {"test", "trainval"} & set(map(str.lower, named)):
                self._splits |= {posixpath.join(parent, child): named[child] for child in named}

    def attributes(self, recording: Recording) -> Attributes:
        """Return the split, the subset and the speaker that a recording's folders give it."""
        *folders, _ = recording.name.split("/")
        depths = range(1, len(folders) + 1) if self._splits else ()
        found = [
            (s, depth) for depth in depths if (s := self._splits.get("/".join(folders[:depth])))
        ]
        if not found:
            return {}
        split, depth = max(found, key=lambda each: strictness(each[0]))
        attributes = {"split": split, "subset": folders[depth - 1]}
        if recording.speaker == attributes["subset"]:
            speaker = folders[depth] if folders[depth:] else self._corpus_name
            attributes["speaker"] = composed(speaker)
        return attributes
