"""lhotse's manifests, read without lhotse: cuts, Shar, or recordings with their supervisions."""

from __future__ import annotations

import functools
import math
import os
import posixpath
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ....formats.folders import as_stored
from ....formats.json_objects import JSON_SUFFIXES, read_objects
from ....formats.kaldi.scp import Location
from ....formats.kaldi.wav_scp import Segment
from ....formats.members import Member
from ....formats.text import composed
from ....problems import DataError
from ..recordings import Recording
from .context import Context
from .kaldi import start_of

_NAME = re.compile(r"(.*)(cuts|recordings|supervisions)(.*?)\.jsonl?(?:\.gz)?")
_TRIALS = re.compile(r"(pos|neg)-trials_utt\d")  # pairs of VoxCeleb's test recordings
_KINDS = {"recording_id": "supervisions", "sources": "recordings"}
_ROUNDING_SECONDS = 1e-3

Item = dict[str, Any]


def subset_of(path: Path) -> str:
    """Return the subset in a name: `train-clean-100` for `libri_cuts_train-clean-100.jsonl`."""
    if found := _NAME.fullmatch(path.name):
        return re.sub(r"\.\d+$", "", found[3]).strip("_-.") or found[1].strip("_-.")
    return path.name.partition(".")[0]


def find_manifests(paths: list[Path]) -> dict[Path, str]:
    """Return each manifest's kind, cuts first. Recordings that have supervisions are left out."""
    paths = [path for path in paths if not _TRIALS.search(path.name)]
    kinds = {path: kind for path in paths if (kind := _kind_if_manifest(path))}
    supervised = {
        _stem(p, "supervisions", "recordings") for p in kinds if kinds[p] == "supervisions"
    }
    own = (p for p in kinds if kinds[p] != "recordings" or _stem(p, "", "") not in supervised)
    ranks = ("cuts", "supervisions", "recordings")
    return {path: kinds[path] for path in sorted(own, key=lambda path: ranks.index(kinds[path]))}


def _stem(path: Path, kind: str, other: str) -> str:
    """Return the path without its suffix, and with `other` in the place of `kind` in its name."""
    name = path.name.rpartition(".json")[0]
    return str(path.parent / other.join(name.rsplit(kind, 1) if kind else [name]))


def _kind_if_manifest(path: Path) -> str:
    """Return a manifest's kind, or "". A file without lhotse's name may be another program's."""
    is_lines, has_name = ".jsonl" in path.suffixes, _NAME.fullmatch(path.name)
    try:
        return _kind(path) if is_lines or has_name else ""
    except DataError:
        if has_name and (is_lines or path.suffix == ".gz"):
            raise
        return ""


class ManifestReader:
    """Reads each supervision as a recording, and likewise a cut or recording that has none."""

    def __init__(self, path: Path, context: Context) -> None:
        self._path, self._tree, self._summary = path, context.tree, context.summary
        self._unpacked = context.unpacked
        self._base: str | None = None
        self._whole: dict[tuple[str, str], list[Any]] = {}
        """The channels in which each supervision of each recording was met as a whole."""
        self._idle_channels: dict[str, set[int]] = {}
        self._parts: dict[str, tuple[str, str]] = {}
        """The recording and the supervision of each cut that holds only a part of one."""

    def read(self) -> list[Recording]:
        """Return each supervision once, and in parts only if no cut holds all of it."""
        found = list(self._all())
        found = [each for each in found if self._parts.get(each.name) not in self._whole]
        if any(each.name in self._parts for each in found):
            self._summary.note(f"{self._path} has cuts that hold only a part of a supervision")
        idle = (f"{n} of {key}" for key, numbers in self._idle_channels.items() for n in numbers)
        self._summary.pass_over("channels that no supervision or cut takes", idle, expected=True)
        return found

    def _all(self) -> Iterator[Recording]:
        if not (kind := _kind(self._path)):
            problem = "holds no cuts, recordings or supervisions of lhotse"
            raise DataError(problem, path=self._path, fix="Name a manifest or a folder.")
        self._tree.use(self._path)
        if kind == "recordings" and (supervisions := self._partner(kind, "supervisions")):
            self._path, kind = supervisions, "supervisions"
        if kind == "supervisions":
            yield from self._supervised()
            return
        for line, item in _items(self._path):
            with self._parsing(line):
                cut = item if kind == "cuts" else {**item, "recording": item, "start": 0}
                yield from self._of_cut(cut, line)

    def _supervised(self) -> Iterator[Recording]:
        if not (partner := self._partner("supervisions", "recordings")):
            fix = (
                "Put them beside it, with `recordings` in the place of `supervisions` in the name."
            )
            raise DataError("has no manifest of recordings", path=self._path, fix=fix)
        recordings = {str(item.get("id")): item for _, item in _items(partner)}
        unused = set(recordings)
        for line, item in _items(self._path):
            with self._parsing(line):
                if (key := str(item["recording_id"])) not in recordings:
                    problem = f"names the recording {key!r}, which {partner.name} lacks"
                    raise DataError(problem, fix="Add it there, or remove the supervision.")
                unused.discard(key)
                cut = {"id": key, "start": 0, "duration": math.inf, "supervisions": [item]}
                yield from self._of_cut({**cut, "recording": recordings[key]}, line)
        self._summary.pass_over("recordings that have no supervision", unused)

    def _of_cut(self, cut: Item, line: int) -> Iterator[Recording]:
        if reason := _unusable(cut):
            self._summary.pass_over(reason, [str(cut["id"])])
            return
        recording, length = cut["recording"], float(cut["duration"])
        sources = [each for each in recording["sources"] if each["channels"]]
        video = next((each for each in recording["sources"] if each.get("video")), None)
        every = {number for source in sources for number in source["channels"]}
        idle = self._idle_channels.setdefault(str(recording["id"]), every)
        parts = cut.get("supervisions") or [{**cut, "start": 0}]
        for part in [parts] if isinstance(parts, dict) else parts:  # trials have a bare one
            name, text, start = str(part["id"]), part.get("text"), float(part["start"])
            end = start + float(part["duration"])
            wanted = part.get("channel", cut.get("channel"))
            supervision = str(recording["id"]), name
            if start < -_ROUNDING_SECONDS or end > length + _ROUNDING_SECONDS:
                name, text = composed(f"{cut['id']}-{name}"), None
                self._parts[name] = supervision
            elif wanted in (channels := self._whole.setdefault(supervision, [])):
                if math.isfinite(length):
                    continue
            else:
                name += f"-{wanted}" if channels else ""  # cut once for each channel
                channels.append(wanted)
            start, end = (cut["start"] + time for time in (max(start, 0), min(end, length)))
            if not 0 <= start < end < math.inf:
                problem = f"runs from {start:g} to {end:g} s, expected 0 <= start < end"
                raise DataError(problem, item=name, fix="Correct the times.")
            is_whole = start == 0 and abs(end - recording["duration"]) < _ROUNDING_SECONDS
            tracks = _tracks(sources or recording["sources"], wanted)
            if not tracks:
                raise DataError(f"has the channel {wanted}, which its recording lacks", item=name)
            for number, source, channel in tracks:
                idle.difference_update(source["channels"] if channel is None else [number])
                own = composed(f"{name}-{number}" if tracks[1:] else name)
                span = Segment(own, str(recording["id"]), start, -1 if is_whole else end, channel)
                path, entry = self._locate(source, cut)
                yield Recording(
                    own,
                    " ".join(composed(str(part.get("speaker") or recording["id"])).split()),
                    path,
                    text=None if text is None else str(text),
                    span=None if is_whole and channel is None else span,
                    video=video and self._locate(video, cut)[0],
                    entry=entry,
                    listed_in=self._path,
                    line=line,
                )

    def _locate(self, source: Item, cut: Item) -> tuple[Path, Location | None]:
        if source["type"] == "shar":
            if not (member := self._shar.get(posixpath.normpath(str(cut["id"])).lstrip("/"))):
                problem = "has no audio in the tar beside this manifest"
                raise DataError(problem, item=str(cut["id"]), fix="Write the shard again.")
            return Path(str(member)), None
        if source["type"] == "file":
            place = Location(source["source"])
            self._base = self._base or start_of(place, self._path.parent, self._summary)
            return Path(as_stored(os.path.join(self._base, place.path))), None
        return Path.cwd(), Location(source["source"].strip(), is_command=True)

    def _partner(self, kind: str, other: str) -> Path | None:
        stem = _stem(self._path, kind, other)
        paths = (
            self._tree.find(stem + suffix) for suffix in JSON_SUFFIXES if kind in self._path.name
        )
        return next((Path(path) for path in paths if path), None)

    @functools.cached_property
    def _shar(self) -> dict[str, Member]:
        """The audio of each cut, in the tar that lies beside a manifest of Shar."""
        tar = Path(_stem(self._path, "cuts", "recording") + ".tar")
        members = self._unpacked.members(tar).items()
        return {name.rpartition(".")[0]: m for name, m in members if not name.endswith(".json")}

    @contextmanager
    def _parsing(self, line: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise error.at(self._path, line) from error
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
            fix = "Write the manifest again with lhotse."
            raise DataError(problem, path=self._path, line=line, fix=fix) from error


def _unusable(cut: Item) -> str | None:
    if not (recording := cut.get("recording")):
        return "cuts that are mixed, padded or only features"
    if any(each["name"] != "Resample" for each in recording.get("transforms") or ()):
        return "cuts that lhotse would perturb"
    if any(each["type"] not in ("file", "command", "shar") for each in recording["sources"]):
        return "cuts whose audio is at an address, or inside the manifest"
    return None


def _tracks(sources: list[Item], wanted: Any) -> list[tuple[int, Item, int | None]]:
    """Return each source that has wanted channels: whole if all its own are, or else one by one.

    Each entry has the first channel's number, the source, and the channel's place in it or None.
    """
    wanted = [wanted] if isinstance(wanted, int) else wanted
    tracks: list[tuple[int, Item, int | None]] = []
    for source in sources:
        own = source["channels"]
        if wanted is None or set(own) <= set(wanted):
            tracks.append((min(own, default=0), source, None))
        else:
            tracks += [(each, source, own.index(each)) for each in own if each in wanted]
    return tracks


def _kind(path: Path) -> str:
    with closing(_items(path)) as items:
        _, first = next(items, (0, {}))
    if str(first.get("type")).endswith("Cut"):
        return "cuts"
    return next((kind for key, kind in _KINDS.items() if {key, "id"} <= first.keys()), "")


def _items(path: Path) -> Generator[tuple[int, Item], None, None]:
    return read_objects(path, by_line=".jsonl" in path.suffixes)
