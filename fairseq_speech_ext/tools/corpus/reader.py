"""Reading the recordings of a corpus in any known form, and choosing among them."""

from __future__ import annotations

import functools
import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...formats.text import composed
from ...problems import ConfigError, DataError
from .folders import PLAIN, find_by_suffix, find_clips, find_sounds, no_audio, read_folder
from .layouts.matching import Matcher
from .layouts.tables import read_transcript
from .lists.subsets import read_lists, require_usable, with_unique_names
from .recordings import Recording
from .splits.copies import Contents
from .splits.holding_out import hint
from .splits.names import is_test_part
from .summary import LINKS, Summary
from .tree import Tree

_FINDERS = {"audio": find_sounds, "clips": find_clips, "segments": None}


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would scan the growing lists again and again for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CorpusReader:
    """The chosen `recordings` of a corpus, sorted by their names, which all differ.

    No media file is opened for them. `Corpus` explains the arguments.
    """

    @without_garbage_collection()
    def __init__(
        self,
        source: Path,
        out: Path | None,
        find: str,
        with_text: bool,
        subsets: Sequence[str],
        speakers: Sequence[str],
        allow_pipes: bool,
    ) -> None:
        self._tree = tree = Tree(source, out)
        self.root, self.summary = tree.root, Summary(tree)
        self._contents = Contents(allow_pipes=allow_pipes)
        finder = _FINDERS[find] if find in _FINDERS else functools.partial(find_by_suffix, find)
        matcher = Matcher(tree, self.summary, with_text=with_text)
        if not tree.files:
            tree.problems.raise_findings()
        options = {"with_text": with_text, "only_times": not finder, "allow_pipes": allow_pipes}
        listed = read_lists(source, tree, self.summary, **options) if find in _FINDERS else None
        if listed is not None:
            self.recordings = listed
        elif finder:
            self.recordings = read_folder(tree, self.summary, matcher, finder)
        else:
            problem = "holds neither a wav.scp nor manifests of lhotse"
            raise DataError(problem, path=source, fix="Correct the path.")
        if not any(each.split for each in self.recordings) and is_test_part(source.resolve()):
            self.recordings = [each._replace(split="test") for each in self.recordings]
        self._tested = [each for each in self.recordings if each.split == "test"]
        """The corpus's test recordings, chosen or not. Their copies stay out of training."""
        self._choose("subset", subsets, lambda each: (each.subset, _first_folder(each.name)))
        self._choose("speaker", speakers, lambda each: (each.speaker,))
        if not subsets:
            self._drop_spare(matcher.spare)
        distinct = set(map(id, self._contents.without_links(self.recordings)))
        self.keep(lambda each: id(each) in distinct, LINKS, expected=True)
        if listed:
            self.recordings = with_unique_names(self.recordings)
            require_usable(self.recordings, allow_pipes=allow_pipes, as_file_names=bool(finder))
        if not self.recordings:
            self.summary.log()
            if find == "audio" and not self.summary.layouts:
                raise no_audio(tree)
            raise DataError("holds no clips to use", path=source, fix="Correct the path.")
        self.recordings.sort(key=lambda each: each.name)
        if with_text:
            self._read_texts()

    def keep(self, wanted: Callable[[Recording], Any], reason: str, *, expected: bool) -> None:
        """Pass over the other recordings. The summary warns of them unless that is `expected`."""
        others = [each.name for each in self.recordings if not wanted(each)]
        self.summary.pass_over(reason, others, expected=expected)
        self.recordings = list(filter(wanted, self.recordings))

    def _choose(
        self, kind: str, wanted: Sequence[str], names_of: Callable[[Recording], Sequence[str]]
    ) -> None:
        if self.recordings and (chosen := set(map(composed, wanted))):
            known = {name for each in self.recordings for name in names_of(each) if name}
            for unknown in sorted(chosen - known):
                fix = hint(unknown, known, f"--{kind}s")
                raise ConfigError(f"has no {kind} {unknown!r}", path=self.root, fix=fix)
            reason = f"recordings outside --{kind}s"
            self.keep(lambda each: chosen.intersection(names_of(each)), reason, expected=True)

    def _drop_spare(self, spare: dict[str, str]) -> None:
        present = {each.subset for each in self.recordings}
        if dropped := {name for name, other in spare.items() if {name, other} <= present}:
            reason = f"recordings of {', '.join(sorted(dropped))}, which only --subsets selects"
            self.keep(lambda each: each.subset not in dropped, reason, expected=True)

    def _read_texts(self) -> None:
        """Give all recordings their text, or none. Public corpora lack that of a few."""
        for position, each in enumerate(self.recordings):
            text = (
                read_transcript(each.text_file)
                if each.text is None and each.text_file
                else each.text
            )
            if text is not None and (text := " ".join(composed(text).split())) != each.text:
                self.recordings[position] = each._replace(text=text)
        without = [each.name for each in self.recordings if each.text is None]
        if len(without) == len(self.recordings):
            self.summary.note("found no text for any recording", logging.INFO)
        elif without:
            if self.summary.layouts.keys() == {PLAIN}:
                raise DataError(
                    "is missing, while other clips have a transcript",
                    path=self.root / f"{without[0]}.txt",
                    fix="Write it, or remove the clip.",
                )
            reason = "recordings that have no text, while others have"
            self.keep(lambda each: each.text is not None, reason, expected=False)


def _first_folder(name: str) -> str:
    return composed(name.partition("/")[0]) if "/" in name else ""
