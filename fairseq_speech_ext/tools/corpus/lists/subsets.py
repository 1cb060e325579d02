"""Finding a corpus's lists, one for each subset, and joining them."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ....formats.atomic import stays_inside
from ....problems import DataError
from ..outputs import LEFT_OUT_TABLE
from ..recordings import MEDIA_SUFFIXES, Recording
from ..splits.names import split_named
from ..summary import Summary
from ..transcripts import TRANSCRIPTS
from ..tree import Tree
from . import lhotse
from .kaldi import WAV_SCP, read_kaldi_folder


def read_lists(
    source: Path,
    tree: Tree,
    summary: Summary,
    *,
    with_text: bool,
    only_times: bool,
    allow_pipes: bool,
) -> list[Recording] | None:
    """Return the recordings of all lists, or None if the folder's own files are the corpus."""
    if not (paths := _find_lists(source, tree)):
        return None
    has_files = not only_times and any(n.lower().endswith(MEDIA_SUFFIXES) for n in tree.files)
    if has_files and (paths[0].parent / LEFT_OUT_TABLE).exists():
        return None
    folders = {tree.root, *(path.parent for path in paths)}
    is_deep = len(paths[0].parts) > len(tree.root.parts) + 2  # such as an earlier --out
    if has_files and (is_deep or any((folder / TRANSCRIPTS).exists() for folder in folders)):
        summary.note(f"did not read {paths[0]}. For its ids and splits, name it or its folder.")
        return None
    recordings, trial = [], Summary(tree)
    for path in paths:
        folder = "" if path.parent == tree.root else tree.relative(path.parent)
        if path.name == WAV_SCP:
            layout, subset = "Kaldi", folder
            options = {"with_text": with_text, "with_speakers": not only_times}
            found = list(read_kaldi_folder(path.parent, tree, trial, **options))
        else:
            layout, subset = "lhotse", lhotse.subset_of(path)
            subset = folder if split_named(folder) and not split_named(subset) else subset
            found = lhotse.ManifestReader(path, tree, trial).read()
        # One list alone is the whole corpus, whatever its name.
        split = split_named(subset) if len(paths) > 1 else None
        recordings += [each._replace(subset=subset, split=split) for each in found]
        trial.layouts[layout] += len(found)
    if has_files and not any(
        allow_pipes if each.is_command else os.path.exists(each.path) for each in recordings
    ):
        tree.unused.update(map(tree.relative, paths))  # so that a test list among them is noticed
        summary.note(
            f"took the folder's own recordings, since {paths[0]} names only files that are not "
            "there, or commands, which need --allow-pipes. Its ids and splits are not used."
        )
        return None
    summary.take(trial)
    for _, error in tree.problems.take():
        summary.note(str(error))
    real = functools.cache(os.path.realpath)  # a list may reach the files through a link
    for each in recordings if has_files else ():
        parent, name = os.path.split(each.path)
        tree.unused.discard(tree.relative(each.path))
        tree.unused.discard(tree.relative(os.path.join(real(parent), name)))
    return recordings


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


def _find_lists(source: Path, tree: Tree) -> list[Path]:
    """Return the Kaldi folders and lhotse manifests that lie least deep below the root."""
    if source.is_file():
        if source.name != WAV_SCP and not source.name.endswith(lhotse.SUFFIXES):
            problem = "is neither a folder, a wav.scp nor a manifest of lhotse"
            raise DataError(problem, path=source, fix="Name the corpus's folder.")
        return [tree.root / source.name]
    names = [name for name in tree.files if name.endswith((WAV_SCP, *lhotse.SUFFIXES))]
    for depth in sorted({name.count("/") for name in names}):
        paths = [tree.root / name for name in names if name.count("/") == depth]
        kaldi = [path for path in paths if path.name == WAV_SCP]
        if found := kaldi or lhotse.choose_manifests(paths):
            return found
    return []
