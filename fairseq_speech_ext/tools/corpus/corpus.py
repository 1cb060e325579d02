"""A corpus as a job sees it: recordings in splits, and as units of work."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...formats.digests import value_digest
from ...problems import ConfigError, DataError, PathLike
from ..jobs.plan import Plan, Unit
from .reader import CorpusReader, without_garbage_collection
from .recordings import MEDIA_SUFFIXES, Recording
from .splits.copies import Source
from .splits.doubts import Doubt, find_doubts
from .splits.history import History
from .splits.holding_out import Group, draw_splits, group_apart, listed_in, spoken_by
from .splits.names import SPLITS, split_named, strictness

Splits = dict[str, list[Recording]]
_Named = dict[str, "str | None"]
"""The split of each recording by its name, or None where that is still open."""


class Corpus(CorpusReader):
    """The recordings of a corpus in any known form. A `with` block ends by logging its summary.

    `find` says what a recording is: an `audio` file, one of AV-HuBERT's `clips`, one of the
    `segments` in a list such as Kaldi's, or a file with a suffix such as `.book.tsv`.
    Transcripts are read only `with_text`, and `columns` has entries such as `text=sentence`. The
    folder `out` is no part of the corpus, and its splits are kept: those that `job` wrote, in its
    sub-folder `part` if it reads several corpora. Compressed shards are unpacked into it.
    """

    def __init__(
        self,
        source: PathLike,
        *,
        out: PathLike | None = None,
        job: str | None = None,
        part: str = "",
        find: str = "audio",
        with_text: bool = False,
        subsets: Sequence[str] = (),
        speakers: Sequence[str] = (),
        columns: Sequence[str] = (),
        allow_pipes: bool = False,
        allow_test_in_train: bool = False,
    ) -> None:
        out = None if out is None else Path(out)
        super().__init__(
            Path(source), out, find, with_text, subsets, speakers, columns, allow_pipes
        )
        self._with_text, self._has_chosen = with_text, bool(subsets)
        self._allows_test = allow_test_in_train
        self._history = History(self.root, out, job, part, self._contents)
        self._splits: Splits = {}

    def __enter__(self) -> Corpus:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self._unpacked.put_unused_aside()
        if error is None or (isinstance(error, DataError) and not isinstance(error, ConfigError)):
            self.summary.log(has_failed=error is not None)

    @without_garbage_collection()
    def split(
        self,
        valid_every: int | None = None,
        *,
        usual_valid_every: int = 8,
        valid_speakers: Sequence[str] = (),
        valid_ids: Path | None = None,
        test_speakers: Sequence[str] = (),
        test_every: int | None = None,
        seed: int = 0,
        needs_training: bool = True,
        every_speaker_trains: bool = False,
        beside: Sequence[Corpus] = (),
    ) -> Splits:
        """Return the corpus's own splits, and what is held out of its training part. None is empty.

        Where neither the corpus nor the arguments name a `valid`, it gets about one recording in
        `valid_every`, and likewise a `test` one in `test_every`. Without `needs_training`, a corpus
        may be held out as a whole. Copies of the recordings in the corpora `beside` it, which are
        split already, go into the same split as those.
        """
        if not self._provide_training(needs_training):
            return self.own_splits()
        named = self._named_splits(valid_speakers, valid_ids, test_speakers)
        groups = self._without_leaks(named, beside)
        if every_speaker_trains:
            trained = {each.speaker for group in groups for each in group.members}
            reason = "held-out recordings of speakers who have no training clip"
            self.keep(lambda each: each.speaker in trained, reason, expected=False)
        self._require_no_doubt([each for group in groups for each in group.members])
        present = {named[each.name] for each in self.recordings}
        option = "--valid-ids" if valid_ids else "--valid-speakers" if valid_speakers else None
        if "valid" in present and not option:
            self.summary.note("kept the corpus's own splits; --valid-every is unused", logging.INFO)

        every = self._history.recall(valid_every, usual_valid_every, seed, is_named=bool(option))
        shares = {} if option or "valid" in present else {"valid": 1 / every}
        if shares and every == 1:
            raise ConfigError("--valid-every 1 leaves train empty", fix="Use --split valid.")
        shares |= {"test": 1 / test_every} if test_every and "test" not in present else {}
        replaced = {"valid": bool(option), "test": bool(test_speakers)}
        for group in groups:
            earlier = (
                self._history.split_of(e, draws_valid="valid" in shares) for e in group.members
            )
            kept = max((None if replaced.get(s or "") else s for s in earlier), key=strictness)
            group.split = group.split or kept
            group.is_fixed |= kept == "test" and "test" not in shares
        draw_splits(groups, shares, seed, every_speaker_trains=every_speaker_trains)
        splits = self._use(named | {e.name: group.split for group in groups for e in group.members})
        for empty in sorted({"train", "valid", *shares} - splits.keys()):
            problem = f"has too few recordings: {empty} would be empty"
            fix = f"Change {option}." if option else "Add more. Copies of one count once."
            raise ConfigError(problem, path=self.root, fix=fix)
        return splits

    @without_garbage_collection()
    def own_splits(self) -> Splits:
        """Return the corpus's own splits, with `train` for the recordings that it puts in none."""
        named: _Named = {each.name: each.split for each in self.recordings}
        groups = self._without_leaks(named)
        self._require_no_doubt([each for group in groups for each in group.members])
        return self._use(named)

    @without_garbage_collection()
    def as_split(self, name: str) -> Splits:
        """Return all recordings as one split or, if the corpus has that split, only those."""
        if name[:1] in ("", ".") or Path(name).name != name:
            raise ConfigError(f"--split {name!r} is not a folder name", fix="Use one like test.")
        split = split_named(name)
        is_part = not self._has_chosen and split in {e.split or "train" for e in self.recordings}
        tested = [each for each in self.recordings if each.split == "test"]
        # A split of another name, such as `all`, may be trained on unless all of it is for testing.
        may_train = split == "train" or (not split and len(tested) < len(self.recordings))
        if is_part or may_train:
            self._without_leaks({each.name: each.split for each in self.recordings})
        if is_part:
            reason = f"recordings of other splits than {name}"
            self.keep(lambda each: (each.split or "train") == split, reason, expected=True)
        if may_train:
            if tested and not is_part:
                self._refuse_test_part(f"{len(tested)} test recordings would be in {name}")
            self._require_no_doubt(self.recordings)
        return self._use({each.name: name for each in self.recordings})

    def unit(
        self,
        recordings: Recording | Sequence[Recording],
        settings: Any = None,
        *,
        name: str | None = None,
        item: Any = None,
    ) -> Unit:
        """Return a unit of work that reads these recordings, and is done again if one changes.

        By default it has the first one's name, and `recordings` as its item.
        """
        members = [recordings] if isinstance(recordings, Recording) else recordings
        files: list[PathLike | None] = []
        parts = []
        for each in members:
            files += [None if each.is_command else each.path, each.video]
            files += [each.text_file and Path(each.text_file)] if self._with_text else []
            output = self._contents.digest(Source.of(each)) if each.is_command else None
            parts.append([each.span and each.span[2:], each.entry and each.entry[1:], output])
        inputs = list(dict.fromkeys(filter(None, files)))
        item = recordings if item is None else item
        return Unit(name or members[0].name, item, inputs, [settings, parts])

    def count_as_used(self, paths: Iterable[Path]) -> None:
        """Keep files that the job reads by itself out of the list of those passed over."""
        self._tree.unused -= set(map(self._tree.relative, paths))

    def extend(self, plan: Plan) -> Plan:
        """Return the plan with all that it takes from this corpus: its lists, texts and splits."""
        if not self._allows_test:
            self._history.require_apart(self._splits, plan.scope)
        texts = {each.text_file for each in self.recordings}
        paths = (p for p in self._tree.consulted - texts if not p.lower().endswith(MEDIA_SUFFIXES))
        settings = plan.join_settings
        if settings is not None:
            settings = [settings, value_digest([self.root, self._splits])]
        note = functools.partial(self._history.note, self._splits)
        return plan._replace(
            join_inputs=[*plan.join_inputs, *sorted(filter(os.path.isfile, paths))],
            join_settings=settings,
            notes={**plan.notes, self._history.note_name: note},
        )

    def _provide_training(self, is_needed: bool) -> bool:
        """Return whether there is a training part. A corpus that needs one may lend it another."""
        present = {each.split or "train" for each in self.recordings}
        if "train" in present:
            return True
        if not is_needed and (self._has_chosen or present == {"test"}):
            return False
        if (lent := "valid" if "valid" in present else "test") == "test":
            self._refuse_test_part("has only test recordings, and they would be trained on")
        self.summary.note(f"the corpus has no training part, so its {lent} part is split anew")
        self.recordings = [
            each._replace(split="train") if each.split == lent else each for each in self.recordings
        ]
        return True

    def _named_splits(
        self, valid_speakers: Sequence[str], valid_ids: Path | None, test_speakers: Sequence[str]
    ) -> _Named:
        """Return the splits that the corpus or the flags state."""
        for speaker in sorted(set(test_speakers) & set(valid_speakers)):
            raise ConfigError(f"speaker {speaker!r} cannot be in both valid and test")
        named: _Named = {each.name: each.split for each in self.recordings}
        named |= dict.fromkeys(spoken_by(self.recordings, test_speakers), "test")
        pool = [each for each in self.recordings if named[each.name] in (None, "train")]
        valid = spoken_by(self.recordings, valid_speakers)
        valid |= listed_in(pool, valid_ids) if valid_ids else set()
        return named | {each.name: "valid" for each in pool if each.name in valid}

    def _without_leaks(self, named: _Named, beside: Sequence[Corpus] = ()) -> list[Group]:
        """Pass over what shares sound with a stricter split, and return the training part."""
        own = [(each, named[each.name] or "train") for each in self.recordings]
        others = [(each, name) for c in beside for name in c._splits for each in c._splits[name]]
        tested = [] if self._allows_test else self._tested
        groups, leaks = group_apart(own, tested, others, self._contents)
        reason = "recordings whose sound is in another split too"
        self.keep(lambda each: each.name not in leaks, reason, expected=False)
        if not self.recordings:
            self._refuse_test_part("has only copies of test recordings")
        return groups

    def _require_no_doubt(self, trained: Sequence[Recording]) -> None:
        if not self._allows_test:
            names = {each.name for each in trained if not each.split}
            for doubt, concerned in self.summary.doubts:
                if not names.isdisjoint(concerned):
                    raise doubt.error()
            for doubt in find_doubts(trained, self.recordings, self._tree):
                raise doubt.error()

    def _refuse_test_part(self, problem: str) -> None:
        if not self._allows_test:
            raise Doubt(self.root, problem, "Name a corpus or --subsets to train on").error()

    def _use(self, named: Mapping[str, str | None]) -> Splits:
        splits: Splits = {name: [] for name in SPLITS}
        for each in self.recordings:
            splits.setdefault(named[each.name] or "train", []).append(each)
        self._splits = {name: members for name, members in splits.items() if members}
        self.summary.used = self._splits
        self._contents.run_commands(map(Source.of, self.recordings))
        return self._splits
