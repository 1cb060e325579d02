"""Reading the recordings of a corpus in any known form, and choosing among them."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...formats.text import composed
from ...problems import ConfigError, DataError
from .folders import PLAIN, Found, find_by_suffix, find_clips, find_sounds, no_audio, read_folder
from .layouts.matching import Matcher
from .lists.context import Context
from .lists.subsets import read_lists, require_usable, with_unique_names
from .lists.unpacked import Unpacked
from .metadata.beside import TablesBeside
from .metadata.columns import Columns
from .metadata.texts import read_transcript, require_no_unread_texts
from .recordings import Recording
from .splits.copies import Contents
from .splits.holding_out import hint
from .splits.names import is_test_part
from .summary import LINKS, Summary
from .tree import Tree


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

    No recording is decoded for them. `Corpus` explains the arguments.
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
        columns: Sequence[str],
        allow_pipes: bool,
    ) -> None:
        self._tree = tree = Tree(source, out)
        self.root, self.summary = tree.root, Summary(tree)
        self._contents = Contents(allow_pipes=allow_pipes)
        self._unpacked = Unpacked(tree, out)
        roles = Columns(columns, with_text=with_text)
        tables = TablesBeside(tree, self.summary, roles)
        matcher = Matcher(tree, self.summary, with_text=roles.with_text)
        if not tree.files:
            tree.problems.raise_findings()
        listed = None
        if find in ("audio", "clips", "segments"):
            context = Context(tree, self.summary, roles, tables, self._unpacked)
            listed = read_lists(source, context, find, subsets, allow_pipes=allow_pipes)
        if listed is None:
            self.recordings = read_folder(
                self._files(find, roles), tree, self.summary, matcher, tables
            )
        else:
            self.recordings = listed
        if not any(each.split for each in self.recordings) and any(
            map(is_test_part, {source.resolve(), tree.root})
        ):
            self.recordings = [each._replace(split="test") for each in self.recordings]
        self._tested = [each for each in self.recordings if each.split == "test"]
        """The corpus's test recordings, chosen or not. Their copies stay out of training."""
        self._choose(
            "subset",
            subsets,
            lambda each: (each.subset, *each.subset.split("/"), _first_folder(each.name)),
        )
        self._choose("speaker", speakers, lambda each: (each.speaker,))
        if not subsets:
            self._drop_spare(matcher.spare)
        distinct = set(map(id, self._contents.without_links(self.recordings)))
        self.keep(lambda each: id(each) in distinct, LINKS, expected=True)
        if listed:
            self.recordings = with_unique_names(self.recordings)
            require_usable(
                self.recordings, allow_pipes=allow_pipes, as_file_names=find != "segments"
            )
        if not self.recordings:
            self.summary.log()
            if find == "audio" and not self.summary.layouts:
                raise no_audio(tree)
            raise DataError("holds no clips to use", path=source, fix="Correct the path.")
        self.recordings.sort(key=lambda each: each.name)
        if roles.with_text:
            self._read_texts()
        elif with_text:
            self.recordings = [each._replace(text=None) for each in self.recordings]

    def keep(self, wanted: Callable[[Recording], Any], reason: str, *, expected: bool) -> None:
        """Pass over the other recordings. The summary warns of them unless that is `expected`."""
        others = [each.name for each in self.recordings if not wanted(each)]
        self.summary.pass_over(reason, others, expected=expected)
        self.recordings = list(filter(wanted, self.recordings))

    def _files(self, find: str, columns: Columns) -> Found:
        if find == "audio":
            return find_sounds(self._tree, self.summary)
        if find == "clips":
            return find_clips(self._tree, self.summary, columns)
        if find == "segments":
            problem = "holds neither a wav.scp nor manifests of lhotse or NeMo"
            raise DataError(problem, path=self.root, fix="Correct the path.")
        return find_by_suffix(find, self._tree, self.summary)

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
            require_no_unread_texts(self.recordings, self._tree)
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
