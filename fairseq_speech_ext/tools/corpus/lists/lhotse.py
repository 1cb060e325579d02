"""lhotse's manifests, read without lhotse: cuts, or recordings with their supervisions."""

from __future__ import annotations

import gzip
import json
import math
import os
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ....formats.binary import REPLACE, reading
from ....formats.folders import as_stored
from ....formats.kaldi.scp import Location
from ....formats.kaldi.wav_scp import Segment
from ....formats.limits import MAX_GZIP_EXPANSION, MAX_LINE_BYTES
from ....formats.text import TextFile, composed
from ....problems import DataError
from ..recordings import Recording
from ..summary import Summary
from ..tree import Tree
from .kaldi import start_of

SUFFIXES = (".jsonl.gz", ".jsonl", ".json.gz", ".json")
_NAME = re.compile(r"(.*)(cuts|recordings|supervisions)(.*?)\.jsonl?(?:\.gz)?")
_TRIALS = re.compile(r"(pos|neg)-trials_utt\d")  # pairs of VoxCeleb's test recordings
_KINDS = {"recording_id": "supervisions", "sources": "recordings"}
_FREE_CHARACTERS = 1 << 20  # a small file may pack as well as it likes
_ROUNDING_SECONDS = 1e-3

Item = dict[str, Any]


def subset_of(path: Path) -> str:
    """Return the subset in a name: `train-clean-100` for `libri_cuts_train-clean-100.jsonl`."""
    if found := _NAME.fullmatch(path.name):
        return re.sub(r"\.\d+$", "", found[3]).strip("_-.") or found[1].strip("_-.")
    return path.name.partition(".")[0]


def choose_manifests(paths: list[Path]) -> list[Path]:
    """Return lhotse's manifests. Of several for one subset, that is cuts, or else supervisions."""
    paths = [path for path in paths if not _TRIALS.search(path.name)]
    kinds = {path: kind for path in paths if (kind := _kind_if_manifest(path))}
    ranks = {path: ("cuts", "supervisions", "recordings").index(kinds[path]) for path in kinds}
    best: dict[tuple[Path, str], int] = {}
    for path in sorted(ranks, key=ranks.__getitem__):
        best.setdefault((path.parent, subset_of(path)), ranks[path])
    return [path for path in ranks if ranks[path] == best[path.parent, subset_of(path)]]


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

    def __init__(self, path: Path, tree: Tree, summary: Summary) -> None:
        self._path, self._tree, self._summary = path, tree, summary
        self._base: str | None = None
        self._whole: set[tuple[str, str]] = set()
        self._parts: dict[str, tuple[str, str]] = {}
        """The recording and the supervision of each cut that holds only a part of one."""

    def read(self) -> list[Recording]:
        """Return each supervision once, and in parts only if no cut holds all of it."""
        found = list(self._all())
        found = [each for each in found if self._parts.get(each.name) not in self._whole]
        if any(each.name in self._parts for each in found):
            self._summary.note(f"{self._path} has cuts that hold only a part of a supervision")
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
        parts = cut.get("supervisions") or [{**cut, "start": 0}]
        for part in [parts] if isinstance(parts, dict) else parts:  # trials have a bare one
            name, text, start = str(part["id"]), part.get("text"), float(part["start"])
            end = start + float(part["duration"])
            supervision = str(recording["id"]), name
            if start < -_ROUNDING_SECONDS or end > length + _ROUNDING_SECONDS:
                name, text = composed(f"{cut['id']}-{name}"), None
                self._parts[name] = supervision
            elif supervision in self._whole and math.isfinite(length):
                continue
            else:
                self._whole.add(supervision)
            start, end = (cut["start"] + time for time in (max(start, 0), min(end, length)))
            if not 0 <= start < end < math.inf:
                problem = f"runs from {start:g} to {end:g} s, expected 0 <= start < end"
                raise DataError(problem, item=name, fix="Correct the times.")
            wanted = part.get("channel", cut.get("channel", recording["sources"][0]["channels"]))
            source, channel = _source(recording, wanted if isinstance(wanted, list) else [wanted])
            if source is None:
                self._summary.pass_over("cuts that mix some of a recording's channels", [name])
                continue
            is_whole = start == 0 and abs(end - recording["duration"]) < _ROUNDING_SECONDS
            span = Segment(name, str(recording["id"]), start, -1 if is_whole else end, channel)
            path, entry = self._locate(source)
            yield Recording(
                composed(name),
                " ".join(composed(str(part.get("speaker") or recording["id"])).split()),
                path,
                text=None if text is None else str(text),
                span=None if is_whole and channel is None else span,
                entry=entry,
                listed_in=self._path,
                line=line,
            )

    def _locate(self, source: Item) -> tuple[Path, Location | None]:
        if source["type"] == "file":
            place = Location(source["source"])
            self._base = self._base or start_of(place, self._path.parent, self._summary)
            return Path(as_stored(os.path.join(self._base, place.path))), None
        return Path.cwd(), Location(source["source"].strip(), is_command=True)

    def _partner(self, kind: str, other: str) -> Path | None:
        before, found, after = self._path.name.rpartition(kind)
        stem = f"{self._path.parent / (before + other)}{after.rpartition('.json')[0]}"
        paths = (self._tree.find(stem + suffix) for suffix in SUFFIXES if found)
        return next((Path(path) for path in paths if path), None)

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
    if any(each["type"] not in ("file", "command") for each in recording["sources"]):
        return "cuts whose audio is at an address or in an archive"
    return None


def _source(recording: Item, wanted: list[int]) -> tuple[Item | None, int | None]:
    """Return the source with these channels, and the channel in it, or None for all."""
    for source in recording["sources"]:
        if sorted(source["channels"]) == sorted(wanted):
            return source, None
        if len(wanted) == 1 and wanted[0] in source["channels"]:
            return source, source["channels"].index(wanted[0])
    return None, None


def _kind(path: Path) -> str:
    with closing(_items(path)) as items:
        _, first = next(items, (0, {}))
    if str(first.get("type")).endswith("Cut"):
        return "cuts"
    return next((kind for key, kind in _KINDS.items() if {key, "id"} <= first.keys()), "")


def _items(path: Path) -> Generator[tuple[int, Item], None, None]:
    """Yield each object with its line. In a JSON list, its place stands for the line."""
    rows: Iterable[tuple[int, str]] = enumerate(_lines(path), 1)
    if not (is_lines := ".jsonl" in path.suffixes):
        rows = [(1, "\n".join(_lines(path)))]
    for line, row in rows:
        try:
            found = json.loads(row) if row.strip() else []
        except json.JSONDecodeError as error:
            problem, line = f"is not JSON ({error.msg})", line + error.lineno - 1
            raise DataError(problem, path=path, line=line, fix=REPLACE) from error
        except (RecursionError, ValueError) as error:
            problem = "has lists that are nested too deeply, or a number that is too long"
            raise DataError(problem, path=path, line=line, fix=REPLACE) from error
        for place, item in enumerate(found if isinstance(found, list) else [found]):
            if not isinstance(item, dict):
                raise DataError("is not a JSON object", path=path, line=line, fix=REPLACE)
            yield line if is_lines else place + 1, item


def _lines(path: Path) -> Iterator[str]:
    if path.suffix != ".gz":
        yield from TextFile(path)
        return
    with reading(path) as packed, gzip.open(packed, "rt", encoding="utf-8-sig") as text:
        try:
            size, allowed = 0, _FREE_CHARACTERS
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    problem = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                    raise DataError(problem, line=number, fix="Write it as JSON lines.")
                size += len(line)
                if size > allowed and size > (allowed := MAX_GZIP_EXPANSION * packed.tell()):
                    problem = f"unpacks to over {MAX_GZIP_EXPANSION} times its size, the limit"
                    raise DataError(
                        problem, line=number, fix="If it is a real manifest, unpack it."
                    )
                yield line.rstrip("\n")
        except (EOFError, zlib.error, UnicodeError) as error:
            raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error
