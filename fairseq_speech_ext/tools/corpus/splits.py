"""A corpus's own splits, and holding recordings out where it has none."""

from __future__ import annotations

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ...formats.text import TextFile, composed
from ...problems import ConfigError, DataError, nearest_hint
from .recordings import Facts, Recording
from .tree import Tree

SPLITS = ("train", "valid", "test")
_WORDS = {
    "test": r"test(?:ing|s|set)?|tst|eval(?:uation)?|et(?=\d\d)",
    "valid": r"dev(?:el|elopment|set)?|val(?:id|idation)?|dt(?=\d\d)",
    "train": r"(?:pre)?train(?:ing|val|set)?|tr(?=\d\d|_no_dev)",
}
_LONGEST_NAME = 3  # words; a longer name is a phrase that happens to hold one of these
_MOST_SUBSETS = 30  # among more folders, some ids look like these names by chance
_LIST_SUFFIXES = (".txt", ".tsv", ".csv", ".list", ".lst", ".scp", ".json", ".jsonl", ".id", "")


@functools.lru_cache(maxsize=1 << 12)
def split_named(subset: str) -> str | None:
    """Which of `SPLITS` a name such as `dev-clean`, `eval92` or `train_nodev` stands for."""
    name = subset.lower()
    for split, word in _WORDS.items():
        if re.search(rf"(?<![a-z])(?<!no_)(?:{word})(?![a-z])", name):
            return split
    return None


def signs_of_test_clips(members: Sequence[Recording], split: str, tree: Tree) -> Iterator[str]:
    """Warnings of all that hints at a test set among these recordings, which may be trained on."""
    above = [tree.root.name] if _is_named_as_test(tree.root.name) else []
    above += [tree.root.parent.name] if _is_named_as_test(tree.root.parent.name, 1) else []

    def test_name(each: Recording) -> str | None:
        if each.split:
            return each.subset or "test" if each.split == "test" else None
        names = each.subset, *each.name.split("/")[:-1]
        return next(filter(_is_named_as_test, names), above[0] if above else None)

    advice = "To keep them out, use --subsets, or the column split of transcripts.tsv."
    unsplit = [each for each in members if not each.split]
    if names := list(filter(None, map(test_name, members))):
        what = f"{len(names)} recordings in {split} come from {names[0]!r}"
        yield f"{what}, which is named like a test set. {advice}"
    elif 0 < len(unsplit) < len(members):
        what = f"{len(unsplit)} recordings in {split} are in none of the corpus's own splits"
        part = f" in {unsplit[0].subset}" if unsplit[0].subset else ""
        yield f"{what}, such as {unsplit[0].name}{part}. {advice}"
    lists = (name for name in tree.unused if name.count("/") < 3 and _is_test_list(name))
    if unsplit and (listing := min(lists, default=None)):
        yield (
            f"{listing} may list test clips, but is part of no known layout, so they may be in "
            f"{split}. The column split of transcripts.tsv keeps them out."
        )


def _is_named_as_test(name: str, most_words: int = _LONGEST_NAME) -> bool:
    return split_named(name) == "test" and len(re.findall("[A-Za-z]+", name)) <= most_words


def _is_test_list(path: str) -> bool:
    stem, suffix = posixpath.splitext(posixpath.basename(path).removesuffix(".gz"))
    return suffix.lower() in _LIST_SUFFIXES and split_named(stem) == "test"


class FolderSplits:
    """Folders such as `train`, `dev` and `test` are splits where they stand side by side.

    One alone may be a speaker called Val, so it needs such a neighbour, unless it is `test`.
    """

    def __init__(self, names: Iterable[str], corpus_name: str) -> None:
        self._corpus_name = corpus_name
        below: dict[str, set[str]] = defaultdict(set)
        for folder in {name.rpartition("/")[0] for name in names}:
            while folder:
                folder, _, child = folder.rpartition("/")
                below[folder].add(child)
        self._splits: dict[str, str] = {}
        for parent, children in below.items():
            if len(children) > _MOST_SUBSETS:
                children = {child for child in children if child.lower() in SPLITS}
            named = {child: split for child in children if (split := split_named(child))}
            if len(set(named.values())) > 1 or {"test", "trainval"} & set(map(str.lower, named)):
                self._splits |= {posixpath.join(parent, child): named[child] for child in named}

    def facts(self, recording: Recording) -> Facts:
        *folders, _ = recording.name.split("/")
        depths = range(1, len(folders) + 1) if self._splits else ()
        found = [
            (s, depth) for depth in depths if (s := self._splits.get("/".join(folders[:depth])))
        ]
        if not found:
            return {}
        split, depth = max(found, key=lambda each: SPLITS.index(each[0]))
        facts = {"split": split, "subset": folders[depth - 1]}
        if recording.speaker == facts["subset"]:
            facts["speaker"] = composed(folders[depth] if folders[depth:] else self._corpus_name)
        return facts


def every_nth(recordings: Sequence[Recording], step: int, *, by_speaker: bool) -> set[str]:
    """Counted `by_speaker`, each gives an equal share. Talks for pre-training are not held out."""
    pool = [each for each in recordings if not each.subset.endswith("pretrain")] or recordings
    ordered = sorted(pool, key=lambda each: each.speaker) if by_speaker else pool
    return {each.name for each in ordered[step - 1 :: step]}


def spoken_by(recordings: Sequence[Recording], speakers: Iterable[str]) -> set[str]:
    known, wanted = {each.speaker for each in recordings}, set(map(composed, speakers))
    for unknown in sorted(wanted - known):
        raise ConfigError(f"there is no speaker {unknown!r}", fix=hint(unknown, known, "speakers"))
    return {each.name for each in recordings if each.speaker in wanted}


def listed_in(recordings: Sequence[Recording], path: Path) -> set[str]:
    names, known = set(), {each.name for each in recordings}
    for number, line in TextFile(path).numbered():
        if (name := composed(line.strip())) not in known:
            raise DataError(
                "is not among the chosen training clips",
                path=path,
                line=number,
                item=name,
                fix=f"Put one id on each line, such as {min(known, default='')!r}.",
            )
        names.add(name)
    return names


def hint(unknown: str, known: set[str], kind: str) -> str:
    return nearest_hint(unknown, known) if 0 < len(known) < 50 else f"Check the {kind}."
