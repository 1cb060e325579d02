"""Telling the files that our own commands wrote into a corpus from the corpus's recordings."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...formats.archives import ARCHIVE_SUFFIXES
from ...formats.job_record import STATE_FOLDER, JobRecord, read_records, require_finished
from ...formats.text import TextFile
from ...problems import DataError
from .recordings import MEDIA_SUFFIXES

LEFT_OUT_TABLE = "left_out.tsv"
"""Marks a result of `infer stop_prediction`, whose lists describe the clips beside them."""
_CORPUS_SUFFIXES = (*MEDIA_SUFFIXES, *ARCHIVE_SUFFIXES, ".parquet", ".arrow", ".jsonl", ".jsonl.gz")
_CORPUS_SUFFIXES += ("wav.scp", ".book.tsv")
_LEVELS_ABOVE = 2
# The release wrote no records. Its folders are known by two files, and hold these others.
_UNRECORDED = {
    ("speakers.txt", "valid_list.txt"): r"audio/.*|\w+_list\.txt",
    ("features.json", "codebook.npy"): r"[^/]+/(audio/.*|[^/]+\.scp)",
    ("clips.tsv", "000000.wav"): r"\d{6}\.wav",
    ("files.tsv", LEFT_OUT_TABLE): r".*",
    ("crops.tsv", "contact_sheet.png"): r".*",
}
_UNRECORDED_LISTS = r"audio/.*|(train|valid|test)(/\d{6}\.wav|\.\w+)"


def own_outputs(root: Path, files: Sequence[str], out: Path | None) -> set[str]:
    """Return those of the files below `root` that are no part of the corpus, as we wrote them.

    An output stays if the folder holds nothing else, so that one step can feed the next. So does a
    corpus that we wrote, unless it lies inside the one that it was made from.
    """
    below = defaultdict(list)
    for name in files:
        folder = name
        while folder:
            folder = folder.rpartition("/")[0]
            below[folder].append(name)
    stale, candidates, derived = _left_over_from_above(root), [], set[str]()
    out = out if out and out.is_dir() else None
    for folder, names in below.items():
        path, prefix = os.path.join(root, folder), f"{folder}/".lstrip("/")
        is_out = bool(out and os.path.samefile(path, out))
        if is_out and folder:
            stale.update(names)
        elif not os.path.isdir(os.path.join(path, STATE_FOLDER)):
            inside = {name[len(prefix) :] for name in names}
            derived.update(prefix + name for name in _unrecorded(path, inside))
        else:
            require_finished(path)
            for record in read_records(path).values():
                own = {prefix + name for name in record.files()}
                stale |= own - {prefix + name for name in record.current_files()}
                if record.kind == "results":
                    stale.update(name for name in names if name.startswith(f"{prefix}earlier/"))
                if record.kind != "corpus" and (folder or is_out):
                    (stale if is_out else derived).update(own)
                elif record.kind != "corpus" or folder or is_out:
                    candidates.append((record, own))
    written = stale.union(derived, *(own for _, own in candidates))
    others = [n for n in files if n not in written and n.lower().endswith(_CORPUS_SUFFIXES)]
    if not (written and others):
        return stale.intersection(files)
    base_names = set(map(posixpath.basename, others))
    for record, own in candidates:
        if _is_made_from(record, root, base_names):
            derived |= own
    return (stale | derived).intersection(files)


def _is_made_from(record: JobRecord, root: Path, base_names: set[str]) -> bool:
    """Return whether the job read recordings of this corpus, which may have moved since."""
    return any(
        path.startswith(os.path.join(root, ""))
        or (os.path.basename(path) in base_names and not os.path.exists(path))
        for work in record.units.values()
        for path in work.inputs
    )


def _left_over_from_above(root: Path) -> set[str]:
    """Return the files below `root` that an output around it no longer lists."""
    names = set()
    for folder in list(root.parents)[:_LEVELS_ABOVE]:
        for record in read_records(folder).values():
            paths = (folder / name for name in record.files().keys() - record.current_files())
            names |= {p.relative_to(root).as_posix() for p in paths if p.is_relative_to(root)}
    return names


def _unrecorded(folder: str, names: set[str]) -> Iterator[str]:
    """Yield the files of a folder that a command without records has written."""
    patterns = [pattern for marks, pattern in _UNRECORDED.items() if names.issuperset(marks)]
    if any(f"{split}.tsv" in names and _is_our_list(folder, split) for split in ("train", "test")):
        patterns.append(_UNRECORDED_LISTS)
    for pattern in patterns:
        yield from filter(re.compile(pattern, re.DOTALL).fullmatch, names)
    for name in names:
        if name.endswith(".origin.json"):
            yield name.removesuffix(".origin.json")
        elif name.startswith("origin-") and name.endswith(".json"):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                yield from map(str, json.loads("".join(TextFile(f"{folder}/{name}")))["files"])


def _is_our_list(folder: str, split: str) -> bool:
    """A noise list starts with a recording, and a manifest with its corpus, which is elsewhere."""
    with suppress(DataError):
        first = next(iter(TextFile(f"{folder}/{split}.tsv")), "")
        if first.startswith("/") and "\t" not in first:
            is_elsewhere = first != "/" and not Path(first).is_relative_to(folder)
            is_manifest = is_elsewhere and not os.path.isdir(f"{folder}/video")
            return is_manifest or first.lower().endswith(MEDIA_SUFFIXES)
    return False
