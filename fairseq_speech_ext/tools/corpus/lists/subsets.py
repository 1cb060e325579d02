"""Reading a corpus's lists and shards, and joining them."""

from __future__ import annotations

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ....formats.atomic import stays_inside
from ....formats.folders import exists
from ....formats.video.container import has_picture
from ....problems import DataError
from ..metadata.transcripts import TRANSCRIPTS
from ..outputs import LEFT_OUT_TABLE
from ..recordings import MEDIA_SUFFIXES, Recording
from ..splits.names import strictness
from ..summary import Summary
from . import hugging_face, lhotse, nemo, webdataset
from .context import Context
from .finding import ARCHIVES, KALDI, LHOTSE, NEMO, TABLES, Listing, find_lists
from .kaldi import read_kaldi_folder

_READERS = {
    NEMO: nemo.read_manifest,
    TABLES: hugging_face.read_table,
    ARCHIVES: webdataset.read_archive,
}


def read_lists(
    source: Path, context: Context, find: str, subsets: Sequence[str], *, allow_pipes: bool
) -> list[Recording] | None:
    """Return the recordings of all lists, or None if the folder's own files are the corpus."""
    tree, summary = context.tree, context.summary
    has_files = find != "segments" and any(n.lower().endswith(MEDIA_SUFFIXES) for n in tree.files)
    trial = Summary(tree)
    if not (lists := find_lists(source, context._replace(summary=trial), has_files=has_files)):
        summary.take(trial)
        return None
    first, holds_media = lists[0].path, any(each.format in (TABLES, ARCHIVES) for each in lists)
    if has_files and not holds_media:
        if (first.parent / LEFT_OUT_TABLE).exists():
            return None
        folders = {tree.root, *(each.path.parent for each in lists)}
        is_deep = len(first.parts) > len(tree.root.parts) + 2  # such as an earlier --out
        if (is_deep and lists[0].format != NEMO) or any(
            (folder / TRANSCRIPTS).exists() for folder in folders
        ):
            summary.note(f"did not read {first}. For its ids and splits, name it or its folder.")
            return None
    recordings = list(
        _read_all(_wanted(lists, subsets, trial), context._replace(summary=trial), find)
    )
    if has_files and not any(
        allow_pipes if each.is_command else exists(each.path) for each in recordings
    ):
        if parts := [each for each in recordings if each.span and lists[0].format == NEMO]:
            problem, fix = (
                "no such audio file",
                "Correct the paths.",
            )  # whole files would mix splits
            raise parts[0].cited(DataError(problem, path=parts[0].path, fix=fix))
        tree.unused.update(tree.relative(each.path) for each in lists)  # a test list is noticed
        summary.note(
            f"took the folder's own recordings, since {first} names only files that are not "
            "there, or commands, which need --allow-pipes. Its ids and splits are not used."
        )
        return None
    summary.take(trial)
    context.tables.conclude()
    for _, error in tree.problems.take():
        summary.note(str(error))
    real = functools.cache(os.path.realpath)  # a list may reach the files through a link
    for each in recordings if has_files else ():
        for path in filter(None, (each.path, each.video)):
            parent, name = os.path.split(path)
            tree.unused.discard(tree.relative(path))
            tree.unused.discard(tree.relative(os.path.join(real(parent), name)))
    return recordings


def _wanted(lists: list[Listing], subsets: Sequence[str], summary: Summary) -> list[Listing]:
    """Spare the shards outside `subsets` from being read, but not the test set's: it has copies."""
    names = {each: {each.subset, *each.subset.split("/")} for each in lists}
    if not subsets or not set().union(*names.values()).issuperset(subsets):
        return lists
    wanted = []
    for each in lists:
        is_shard = each.format in (TABLES, ARCHIVES) and each.split != "test"
        if is_shard and names[each].isdisjoint(subsets):
            summary.pass_over("shards outside --subsets", [each.path.name], expected=True)
        else:
            wanted.append(each)
    return wanted


def _read_all(lists: list[Listing], context: Context, find: str) -> Iterator[Recording]:
    summary, shows_picture = context.summary, functools.cache(has_picture)
    # The files that each subset has so far, by the kind of list that gave them.
    files: dict[str, dict[str, set[Path]]] = defaultdict(lambda: defaultdict(set))
    for listing in lists:
        found = list(_read(listing, context, find))
        if listing.format in (KALDI, LHOTSE):
            own, by_kind = {each.path for each in found}, files[listing.subset]
            if earlier := [e for kind, e in by_kind.items() if kind != listing.kind and e & own]:
                reason = "recordings that only a second description of their subset has"
                summary.pass_over(reason, (e.name for e in found if e.path not in earlier[0]))
                continue
            by_kind[listing.kind] |= own
        summary.layouts[listing.format] += len(found)
        if not all(each.speaker for each in found):
            summary.note("some recordings have no speaker, so each counts as a speaker of its own")
        for each in found:
            is_film = find == "clips" and not each.video and each.entry is None
            video = each.path if is_film and shows_picture(each.path) else each.video
            yield each._replace(
                speaker=each.speaker or (each.span.recording if each.span else each.name),
                subset=each.subset or listing.subset,
                split=max(each.split, listing.split, key=strictness),
                video=video if find == "clips" else None,
            )


def _read(listing: Listing, context: Context, find: str) -> Iterable[Recording]:
    if listing.format == KALDI:
        options = {"with_text": context.columns.with_text, "with_speakers": find != "segments"}
        return read_kaldi_folder(listing.path.parent, context.tree, context.summary, **options)
    if listing.format == LHOTSE:
        return lhotse.ManifestReader(listing.path, context).read()
    return _READERS[listing.format](listing.path, listing.split, context)


def with_unique_names(recordings: list[Recording]) -> list[Recording]:
    """Return the recordings, with their subsets in front of their ids if those repeat."""
    if len({each.name for each in recordings}) < len(recordings):  # each subset may count from 1
        recordings = [
            each._replace(name=f"{each.subset}/{each.name}".lstrip("/")) for each in recordings
        ]
    counts = Counter(each.name for each in recordings)
    for each in reversed(recordings):
        if counts[each.name] > 1:
            raise each.cited(DataError("this id stands on an earlier line too", fix="Rename one."))
    return recordings


def require_usable(
    recordings: Sequence[Recording], *, allow_pipes: bool, as_file_names: bool
) -> None:
    for each in recordings:
        if each.entry and each.is_command and not allow_pipes:
            problem = f"its sound comes from the shell command {each.entry.path[:1000]!r}"
            raise each.cited(DataError(problem, fix="If you trust this file, set --allow-pipes."))
        if as_file_names and (not stays_inside(each.name) or "/." in f"/{each.name}"):
            fix = "Rename it, without '..' and without a leading '/' or '.'."
            raise each.cited(DataError("this id cannot name a file", fix=fix))
