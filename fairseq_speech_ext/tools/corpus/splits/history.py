"""The splits that earlier runs gave to recordings, as the output folder remembers them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ....formats.digests import Digests, value_digest
from ....formats.folders import find_files
from ....formats.job_record import read_known_digests, read_records
from ....formats.kaldi.table import as_key
from ....formats.text import TextFile, composed
from ....problems import ConfigError, DataError
from ..recordings import Recording, path_key
from .copies import Contents, Source, interval, overlap
from .doubts import ALLOW
from .names import SPLITS, split_named

_DIGEST_LENGTH = 16


class Entry(NamedTuple):
    """What a job's record keeps of one recording."""

    name: str
    split: str
    stated: str | None = None
    """The split that the corpus gave it at that time."""
    size: int = 0
    track: str = ""
    """The digest of the track that it is a part of, or "" if that could not be read."""
    start: float = 0
    end: float = 0

    @property
    def sound(self) -> tuple[str, float, float]:
        return self.track, self.start, self.end


class History:
    """The assignments in the record of `job`, or else in the lists that `out / part` holds."""

    def __init__(
        self, root: Path, out: Path | None, job: str | None, part: str, contents: Contents
    ) -> None:
        self._root, self._out, self._part, self._contents = root, out, part, contents
        self.note_name = f"splits {part}".strip()
        self._drawn_by: dict[str, int | None] | None = None
        self._by_name: dict[str, Entry] = {}
        self._by_sound: dict[tuple[str, float, float], Entry] = {}
        self._sizes: set[int] = set()
        self._notes = [
            (record.scope, record.notes[self.note_name])
            for record in (read_records(out).values() if out else ())
            if self.note_name in record.notes and job in (None, record.job)
        ]
        if out and self._notes:
            contents.digests.known.update(read_known_digests(out))

    def recall(self, valid_every: int | None, usual: int, seed: int, *, is_named: bool) -> int:
        """Load the assignments that these options leave valid, and return the N of "one in N".

        `is_named` says that the flags name this run's `valid`, so that N has no part in it.
        """
        entries = []
        if self._out and not self._notes:
            entries = list(_listed_entries(self._out / self._part, self._root))
        for _, note in self._notes:
            if (earlier := note["drawn_by"]) and earlier["seed"] == seed:
                entries = [Entry(*json.loads(line)) for line in (*note["gone"], *note["used"])]
                if valid_every not in (None, earlier["valid_every"]):
                    entries = [entry for entry in entries if entry.split == "test"]
                usual = earlier["valid_every"] or usual
        self._by_name = {_key(entry.name): entry for entry in entries}
        self._by_sound = {entry.sound: entry for entry in entries if entry.track}
        self._sizes = {entry.size for entry in self._by_sound.values()}
        self._drawn_by = {"valid_every": None if is_named else valid_every or usual, "seed": seed}
        return valid_every or usual

    def split_of(self, recording: Recording, *, draws_valid: bool) -> str | None:
        """Return the earlier split of this sound, under any name, or else that of this name.

        None stands for a new recording, and for one that the corpus has since moved into `train`.
        """
        if not self._by_name:
            return None
        is_known_size = self._contents.size(Source.of(recording)) in self._sizes
        entry = self._by_sound.get(self._entry(recording, "").sound) if is_known_size else None
        if not (entry := entry or self._by_name.get(_key(recording.name))):
            return None
        if recording.split == "train":
            if entry.stated == "valid" or (entry.split == "test" and entry.stated != "train"):
                return None
            if entry.split == "valid" and not draws_valid:
                return "train"
        return entry.split

    def note(self, splits: Mapping[str, Sequence[Recording]], digests: Digests) -> dict[str, Any]:
        """Return what the record keeps. Recordings that are gone stay in it, as they may return."""
        used = [self._entry(each, split, digests) for split in splits for each in splits[split]]
        names, sounds = {_key(entry.name) for entry in used}, {entry.sound for entry in used}
        gone = {e for e in self._by_sound.values() if e.sound not in sounds}
        gone |= {e for name, e in self._by_name.items() if name not in names and not e.track}
        # Each entry is one text, since the record would give each of its values a line.
        lines = {"used": list(map(json.dumps, used)), "gone": sorted(map(json.dumps, gone))}
        return {"drawn_by": self._drawn_by, **lines}

    def require_apart(self, splits: Mapping[str, Sequence[Recording]], scope: str) -> None:
        """Raise if this run trains on what another in the same folder holds out, or the reverse."""
        others = defaultdict(list)
        for line in (line for name, note in self._notes if name != scope for line in note["used"]):
            if (entry := Entry(*json.loads(line))).track and entry.split not in splits:
                others[entry.size].append(entry)
        for split, members in splits.items() if others else ():
            for each in members:
                alike = others.get(self._contents.size(Source.of(each)), [])
                own = self._entry(each, split) if alike else None
                for other in alike:
                    if own and _leaks(own, other):
                        raise ConfigError(
                            f"would be in {split}, and is in {other.split} as {other.name!r}",
                            path=self._out,
                            item=each.name,
                            fix=f"Give each split its own recordings, or add {ALLOW}.",
                        )

    def _entry(self, recording: Recording, split: str, digests: Digests | None = None) -> Entry:
        source = Source.of(recording)
        sources = [source, *([Source(str(recording.video))] if recording.video else [])]
        parts = [self._contents.digest(each, digests) for each in sources]
        track = value_digest([parts, source.offset])[:_DIGEST_LENGTH] if parts[0] else ""
        size = self._contents.size(source)
        return Entry(recording.name, split, recording.split, size, track, *interval(recording))


def _leaks(one: Entry, other: Entry) -> bool:
    is_trained = [split_named(entry.split) == "train" for entry in (one, other)]
    is_same_sound = one.track == other.track and overlap(one.sound[1:], other.sound[1:])
    return is_same_sound and is_trained[0] != is_trained[1]


def _key(name: str) -> str:
    return as_key(composed(name))


def _listed_entries(folder: Path, root: Path) -> Iterator[Entry]:
    """Yield the splits of a folder without a record, from the files that `prepare` writes."""
    for split in SPLITS:
        names = [path_key(line.rpartition("|")[0]) for line in _lines(folder / f"{split}_list.txt")]
        names += [path_key(line.split("\t")[0]) for line in _lines(folder / f"{split}.tsv")]
        yield from (Entry(n, split) for name in names for n in _names_of(name, folder, root))
        yield from (Entry(line.split()[0], split) for line in _lines(folder / split / "wav.scp"))
        for features in filter(Path.is_dir, (folder / split, folder / f"{split}.unfinished")):
            yield from (Entry(name[:-4], split) for name in find_files(features, (".npy",)))


def _names_of(listed: str, folder: Path, root: Path) -> list[str]:
    """Return the names that a listed id or path may stand for."""
    for base in map("{}/".format, (folder.resolve() / "audio", root)):
        if listed.startswith(base := composed(base)):
            return [listed.removeprefix(base)]
    parts = listed.split("/")
    firsts = range(len(parts)) if listed.startswith("/") else [0]  # the corpus has moved
    return ["/".join(parts[first:]) for first in firsts]


def _lines(path: Path) -> list[str]:
    with suppress(DataError):
        return [line for _, line in TextFile(path).numbered()]
    return []
