"""A corpus in any known form, as recordings in splits."""

from __future__ import annotations

import functools
import gc
import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...formats.digests import value_digest
from ...formats.kaldi.command_output import command_output
from ...formats.text import composed
from ...problems import ConfigError, DataError, PathLike, Problems
from ..jobs.plan import Plan, Unit
from . import splits
from .account import Account
from .folders import PLAIN, Finder, find_by_suffix, find_clips, find_sounds, no_audio, read_folder
from .layouts.matching import Matcher
from .layouts.tables import read_transcript
from .lists.subsets import read_lists, require_usable, without_repeats
from .recordings import MEDIA_SUFFIXES, Recording
from .tree import Tree

Splits = dict[str, list[Recording]]


@contextmanager
def open_corpus(source: PathLike, **options: Any) -> Iterator[Corpus]:
    """A `Corpus`, whose account is logged when the block ends, also if bad data ends it."""
    with _without_garbage_collection():
        corpus = Corpus(source, **options)
    with corpus:
        yield corpus


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """It would scan the growing lists again and again, and find nothing to free in them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Corpus:
    """`recordings` is sorted by name, and no two share one. No media file is opened for it.

    `find` tells what counts as a recording in a folder. With None, only the sound and the times
    of Kaldi's or lhotse's lists are read. Files that hold nothing but text are read `with_text`.
    """

    def __init__(
        self,
        source: PathLike,
        *,
        find: str | Finder | None = "audio",
        out: PathLike | None = None,
        part: str = "",
        with_text: bool = False,
        with_lists: bool = True,
        subsets: Sequence[str] = (),
        speakers: Sequence[str] = (),
        allow_pipes: bool = False,
    ) -> None:
        if isinstance(find, str):
            with_lists = not find.startswith(".")
            finders = {"audio": find_sounds, "clips": find_clips, "segments": None}
            find = finders[find] if with_lists else functools.partial(find_by_suffix, find)
        self._outputs: dict[tuple[str, str], str | None] = {}
        self._tree = tree = Tree(source := Path(source))
        self.root, self.account, self._has_chosen = tree.root, Account(tree), bool(subsets)
        matcher = Matcher(tree, self.account, with_text=with_text)
        if not tree.files:
            tree.problems.raise_findings()
        options = {"with_text": with_text, "only_times": not find, "allow_pipes": allow_pipes}
        listed = read_lists(source, tree, self.account, **options) if with_lists else None
        if listed is not None:
            self.recordings = listed
        elif find:
            self.recordings = read_folder(tree, self.account, matcher, find)
        else:
            problem = "holds neither a wav.scp nor manifests of lhotse"
            raise DataError(problem, path=source, fix="Correct the path.")
        self._choose("subset", subsets, lambda each: (each.subset, _first_folder(each.name)))
        self._choose("speaker", speakers, lambda each: (each.speaker,))
        if not subsets:
            self._drop_spare(matcher.spare)
        if listed:
            self.recordings = without_repeats(self.recordings, listed, self.account)
            require_usable(self.recordings, allow_pipes=allow_pipes, as_file_names=bool(find))
        if not self.recordings:
            self.account.log()
            if find is find_sounds and not self.account.layouts:
                raise no_audio(tree)
            raise DataError("holds no clips to use", path=source, fix="Correct the path.")
        self.recordings.sort(key=lambda each: each.name)
        if with_text:
            self._read_texts()

    def __enter__(self) -> Corpus:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, DataError) and not isinstance(error, ConfigError):
            self.account.failed = self.account.failed or [error]
        if error is None or self.account.failed:
            self.account.log()

    def unit(
        self,
        recordings: Recording | Sequence[Recording],
        settings: Any = None,
        *,
        name: str | None = None,
        item: Any = None,
    ) -> Unit:
        """Return a job's unit of work that reads these recordings."""
        members = [recordings] if isinstance(recordings, Recording) else recordings
        files = [None if each.is_command else each.path for each in members]
        files += [each.video for each in members]
        parts = [self._part(each) for each in members]
        item = recordings if item is None else item
        inputs = list(dict.fromkeys(filter(None, files)))
        return Unit(name or members[0].name, item, inputs, [settings, parts])

    def extend(self, plan: Plan) -> Plan:
        """Return the plan with all that its join takes from this corpus."""
        splits = {name: list(map(repr, members)) for name, members in self.account.used.items()}
        settings = (
            None if plan.join_settings is None else [plan.join_settings, value_digest(splits)]
        )
        used = (name for name in self._tree.files if name not in self._tree.unused)
        lists = [self.root / name for name in used if not name.lower().endswith(MEDIA_SUFFIXES)]
        return plan._replace(join_inputs=[*plan.join_inputs, *lists], join_settings=settings)

    def _part(self, recording: Recording) -> Any:
        entry, output = recording.entry, None
        if entry and entry.is_command:
            if (key := (entry.path, str(recording.path))) not in self._outputs:
                self._outputs[key] = None
                with suppress(DataError):
                    self._outputs[key] = hashlib.sha256(command_output(*key).read()).hexdigest()
            output = self._outputs[key]
        return [recording.span and recording.span[2:], entry and entry[1:], output]

    def keep(self, wanted: Callable[[Recording], Any], reason: str, *, expected: bool) -> None:
        """Pass over the other recordings."""
        others = [each.name for each in self.recordings if not wanted(each)]
        self.account.pass_over(reason, others, expected=expected)
        self.recordings = list(filter(wanted, self.recordings))

    def own_splits(self, *, needs_training: bool = True) -> dict[str, str]:
        """The split of each recording, by name. It is `train` where the corpus names none."""
        own = {each.name: each.split or "train" for each in self.recordings}
        present = set(own.values())
        if "train" in present or (not needs_training and (self._has_chosen or present == {"test"})):
            return own
        lent = "valid" if "valid" in present else "test"
        self.account.note(f"the corpus has no training part, so its {lent} part is trained on")
        return {name: "train" if split == lent else split for name, split in own.items()}

    def split(
        self,
        valid_every: int = 8,
        *,
        valid_speakers: Sequence[str] = (),
        valid_ids: Path | None = None,
        test_speakers: Sequence[str] = (),
        by_speaker: bool = True,
        needs_training: bool = True,
    ) -> Splits:
        """The corpus's own splits, and what is held out of its training part. None is empty.

        Where it has no `valid` and none is named, that is every `valid_every`th recording.
        """
        own = self.own_splits(needs_training=needs_training)
        if "train" not in own.values():
            return self.use(own)
        for speaker in sorted(set(test_speakers) & set(valid_speakers)):
            raise ConfigError(f"speaker {speaker!r} cannot be in both valid and test")
        own |= dict.fromkeys(splits.spoken_by(self.recordings, test_speakers), "test")
        pool = [each for each in self.recordings if own[each.name] == "train"]
        option, held_out = "--valid-every", set()
        if valid_ids:
            option, held_out = "--valid-ids", splits.listed_in(pool, valid_ids)
        elif valid_speakers:
            option, held_out = "--valid-speakers", splits.spoken_by(self.recordings, valid_speakers)
        elif "valid" in own.values():
            self.account.note(f"kept the corpus's own splits; {option} is unused", logging.INFO)
        else:
            held_out = splits.every_nth(pool, valid_every, by_speaker=by_speaker)
        own |= {each.name: "valid" for each in pool if each.name in held_out}
        if not {"train", "valid"} <= set(own.values()):
            problem = f"holding out {len(held_out)} of {len(pool)} recordings leaves a split empty"
            raise ConfigError(problem, path=self.root, fix=f"Change {option}.")
        return self.use(own)

    def as_split(self, name: str) -> Splits:
        """All in one split. Of a corpus that has such a split and others, only that one."""
        split = splits.split_named(name)
        if split and not self._has_chosen and any(each.split == split for each in self.recordings):
            reason = f"recordings of other splits than {name}"
            self.keep(lambda each: (each.split or "train") == split, reason, expected=True)
        return self.use({each.name: name for each in self.recordings})

    def use(self, split_of: Mapping[str, str]) -> Splits:
        """Put each recording in this split, and announce what may be test clips in training."""
        used: Splits = {name: [] for name in splits.SPLITS}
        for each in self.recordings:
            used.setdefault(split_of[each.name], []).append(each)
        self.account.used = used = {name: members for name, members in used.items() if members}
        for name, members in used.items():
            if splits.split_named(name) not in ("valid", "test"):
                for warning in splits.signs_of_test_clips(members, name, self._tree):
                    self.account.note(warning)
        return used

    def require_readable(self) -> None:
        """Read all headers, before the slow work starts."""
        for each in tqdm(self.recordings, "reading headers", unit="file", delay=2, leave=False):
            try:
                with each.open() as audio:
                    audio.require_end()
            except DataError as error:
                self.account.failed.append(error)
        self.raise_failures()

    def raise_failures(self) -> None:
        problems = Problems("collect")
        for error in self.account.failed:
            problems.reject(error)
        problems.raise_findings()

    def _choose(
        self, kind: str, wanted: Sequence[str], names_of: Callable[[Recording], Sequence[str]]
    ) -> None:
        if self.recordings and (chosen := set(map(composed, wanted))):
            known = {name for each in self.recordings for name in names_of(each) if name}
            for unknown in sorted(chosen - known):
                fix = splits.hint(unknown, known, f"--{kind}s")
                raise ConfigError(f"has no {kind} {unknown!r}", path=self.root, fix=fix)
            reason = f"recordings outside --{kind}s"
            self.keep(lambda each: chosen.intersection(names_of(each)), reason, expected=True)

    def _drop_spare(self, spare: dict[str, str]) -> None:
        present = {each.subset for each in self.recordings}
        if dropped := {name for name, other in spare.items() if {name, other} <= present}:
            reason = f"recordings of {', '.join(sorted(dropped))}, which only --subsets selects"
            self.keep(lambda each: each.subset not in dropped, reason, expected=True)

    def _read_texts(self) -> None:
        """Afterwards all recordings have text, or none has. Public corpora lack a few."""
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
            self.account.note("found no text for any recording", logging.INFO)
        elif without:
            if self.account.layouts.keys() == {PLAIN}:
                raise DataError(
                    "is missing, while other clips have a transcript",
                    path=self.root / f"{without[0]}.txt",
                    fix="Write it, or remove the clip.",
                )
            reason = "recordings that have no text, while others have"
            self.keep(lambda each: each.text is not None, reason, expected=False)


def _first_folder(name: str) -> str:
    return composed(name.partition("/")[0]) if "/" in name else ""
