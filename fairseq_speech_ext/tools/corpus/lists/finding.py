"""Finding a corpus's lists and shards, and the subset that each belongs to."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ....formats.archives import ARCHIVE_SUFFIXES
from ....formats.json_objects import JSON_SUFFIXES
from ....problems import DataError
from ..recordings import MEDIA_SUFFIXES
from ..splits.names import split_named
from . import hugging_face, lhotse, nemo
from .context import Context
from .kaldi import WAV_SCP

KALDI, LHOTSE, NEMO = "Kaldi", "lhotse", "NeMo"
TABLES, ARCHIVES = "Hugging Face", "WebDataset or other archives"
_SUFFIX = re.compile(r"(\.tar)?\.\w+$")
_SHARD_NUMBER = re.compile(r"(^\d+|[-_.]\d{4,}|_\d+)(-of-\d+)?(-[0-9a-f]{16})?$")
_FILLER = re.compile(r"^(data|shards?)$|[-_.]?manifests?[-_.]?")
_FIRST_SHARDS = re.compile(r"(^|[-_./])0\d*\.tar(\.gz)?$")
_SHAR = re.compile(r"cuts\.\d+\.")
_NEMO_DEPTH = 2


class Listing(NamedTuple):
    """A file that lists recordings, or holds them."""

    path: Path
    format: str
    subset: str
    split: str | None = None
    kind: str = ""
    """Which of lhotse's manifests it is."""


def find_lists(source: Path, context: Context, *, has_files: bool) -> list[Listing]:
    """Return all lists and shards. Beside media files, an archive counts only if it is a shard."""
    tree = context.tree
    lists = list(_kaldi_and_lhotse(context))
    shar = {each.path.parent for each in lists if _SHAR.match(each.path.name)}
    if len(lists) > 1 or shar:  # one list alone is the whole corpus, whatever its name
        lists = [each._replace(split=split_named(each.subset)) for each in lists]
    formats = dict.fromkeys(_nemo_manifests(context), NEMO)
    for name in tree.files:
        if name.endswith(hugging_face.SUFFIXES) and not re.search(r"(^|/)cache-\w+\.arrow$", name):
            is_alone = not (has_files or lists)
            if is_alone or hugging_face.has_media(tree.root / name, context.columns):
                formats[name] = TABLES
    archives = [name for name in tree.files if name.lower().endswith(ARCHIVE_SUFFIXES)]
    archives = [name for name in archives if (tree.root / name).parent not in shar]
    if not (has_files or lists or formats) or any(map(_FIRST_SHARDS.search, archives)):
        formats |= dict.fromkeys(archives, ARCHIVES)
    else:
        context.summary.pass_over("archives beside other recordings", archives, expected=True)
    if source.is_file() and not (lists or formats):
        if not source.name.endswith((*JSON_SUFFIXES, ".csv", ".tsv")):
            problem = "is neither a folder, a list of recordings nor a shard"
            raise DataError(problem, path=source, fix="Name the corpus's folder.")
        if re.search(r"cuts|recordings|supervisions|trials", source.name):
            return [Listing(tree.root / source.name, LHOTSE, "")]
        formats[source.name] = NEMO
    card = tree.root / "README.md"
    stated = hugging_face.subsets_in_card(card, list(formats)) if formats else {}
    for name, format in formats.items():
        subset = stated.get(name) or _subset_of(name)
        lists.append(Listing(tree.root / name, format, subset, split_named(subset)))
    return lists


def _kaldi_and_lhotse(context: Context) -> Iterator[Listing]:
    """Yield those that lie least deep below the root. Deeper ones are often copies or parts."""
    tree, folders = context.tree, set[Path]()
    names = [name for name in tree.files if name.endswith((WAV_SCP, *JSON_SUFFIXES))]
    for depth in sorted({name.count("/") for name in names}):
        paths = [tree.root / name for name in names if name.count("/") == depth]
        if folders:
            paths = [path for path in paths if folders.isdisjoint(path.parents)]
        kinds = {path: "" for path in paths if path.name == WAV_SCP} | lhotse.find_manifests(paths)
        if folders:
            context.summary.pass_over(
                "lists that lie deeper than others", map(tree.relative, kinds)
            )
            continue
        for path, kind in kinds.items():
            folder = "" if path.parent == tree.root else tree.relative(path.parent)
            subset = lhotse.subset_of(path) if kind and not _SHAR.match(path.name) else folder
            subset = folder if split_named(folder) and not split_named(subset) else subset
            yield Listing(path, LHOTSE if kind else KALDI, subset, kind=kind)
        folders = {path.parent for path in kinds}


def _nemo_manifests(context: Context) -> Iterator[str]:
    files = context.tree.files
    names = [name for name in files if name.endswith((".json", ".jsonl"))]
    names = [name for name in names if name.count("/") <= _NEMO_DEPTH or "manifest" in name]
    media = {n.rpartition(".")[0] for n in files if names and n.lower().endswith(MEDIA_SUFFIXES)}
    for name in names:
        if name.rpartition(".")[0] not in media and nemo.is_manifest(context.tree.root / name):
            yield name


def _subset_of(name: str) -> str:
    """Return `en/train` for a shard such as `data/en/train-00000-of-00002.parquet`."""
    folder, last = posixpath.split(name)
    parts = [*folder.split("/"), _SHARD_NUMBER.sub("", _SUFFIX.sub("", last))]
    return "/".join(dict.fromkeys(filter(None, (_FILLER.sub("", part) for part in parts))))
