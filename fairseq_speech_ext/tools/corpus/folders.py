"""Recordings that are files in a folder: found by suffix, described by what lies beside them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path

from ...formats.audio.suffixes import AUDIO_SUFFIXES, COPIES, choose_recordings
from ...formats.text import composed
from ...formats.video.container import VIDEO_SUFFIXES, is_video
from ...problems import DataError, PathLike
from .layouts.matching import Matcher
from .metadata.beside import TablesBeside
from .metadata.columns import STATED, Columns
from .metadata.transcripts import listed_clips
from .recordings import Attributes, Recording
from .splits.copies import Contents
from .splits.doubts import find_doubts
from .splits.names import FolderSplits, strictness
from .summary import Summary
from .tree import Tree

PLAIN = "plain folder"

Found = list[tuple[Recording, Attributes]]
"""Each recording as its path tells it, and what AV-HuBERT's list of clips says of it."""


def find_sounds(tree: Tree, summary: Summary) -> Found:
    """Return every audio file. Its speaker is its first folder, or else the corpus's own name."""
    return _require_unique(_sounds(tree, summary))


def _require_unique(found: Found) -> Found:
    first: dict[str, Path] = {}
    for each, _ in found:
        if first.setdefault(each.name, each.path) is not each.path:
            problem = f"differs from {first[each.name].name} only in its suffix"
            raise DataError(problem, path=each.path, fix="Keep one of them, or rename one.")
    return found


def _sounds(tree: Tree, summary: Summary) -> Found:
    tree.problems.raise_findings()
    files = [name for name in tree.files if name.lower().endswith(AUDIO_SUFFIXES)]
    chosen = choose_recordings(files, quiet=True)
    tree.unused.difference_update(files)
    summary.pass_over(COPIES, set(files).difference(chosen))
    found: Found = []
    own = composed(tree.root.name)
    for relative in chosen:
        name = relative.rpartition(".")[0]
        speaker = composed(name.partition("/")[0]) if "/" in name else own
        found.append((Recording(name, speaker, tree.root / relative), {}))
    return found


def find_clips(tree: Tree, summary: Summary, columns: Columns) -> Found:
    """Return each `video/ID.mp4` with its `audio/ID.wav`, or both without those two folders.

    Either may be absent. Without an audio file, `path` is the video. The speaker is the folder
    that holds the clip.
    """
    folders = {name for name in ("video", "audio") if tree.has_folder(name)}
    summary.expects_other_media = bool(folders)  # the videos that they were cut from, say
    if not folders:
        tree.problems.raise_findings()
    for _, error in tree.problems.take():
        if tree.relative(error.path or "").partition("/")[0] in folders:
            raise error
        summary.note(str(error))
    videos, sounds = _media(tree, "video", VIDEO_SUFFIXES), _media(tree, "audio", AUDIO_SUFFIXES)
    listed = dict(listed_clips(tree, folders, columns))
    names = listed or videos or sounds
    has_video = bool(videos.keys() & names.keys()) or "video" in folders
    # Other files may yet be paired with their videos by a layout.
    kinds = [videos] * has_video + [sounds] * ("audio" in folders or not has_video)
    unlisted = [path for files in kinds for name, path in files.items() if name not in names]
    source = next(iter(listed.values()))["listed_in"].name if listed else "the videos"
    summary.pass_over(f"files whose ids are not among those of {source}", unlisted)
    tree.unused.difference_update(unlisted)
    found = []
    for name in names:
        video = videos.get(name, f"video/{name}.mp4") if has_video else None
        sound = sounds.get(name) or videos.get(name) or f"audio/{name}.wav"
        if video and name not in videos and not sounds:
            sound = video
        tree.unused.difference_update((video, sound))
        speaker, path = posixpath.basename(posixpath.dirname(name)), tree.root / sound
        picture = None if video is None else path if video == sound else tree.root / video
        found.append((Recording(name, speaker, path, video=picture), listed.get(name, {})))
    return found


def find_by_suffix(suffix: str, tree: Tree, summary: Summary) -> Found:
    """Return each file with this suffix as a recording, such as a table that stands for one."""
    tree.problems.raise_findings()
    if not (names := [name for name in tree.files if name.lower().endswith(suffix)]):
        raise DataError(f"holds no *{suffix}", path=tree.root, fix="Correct the path.")
    tree.unused.difference_update(names)
    summary.expects_other_media = True
    return [(Recording(name[: -len(suffix)], "", tree.root / name), {}) for name in names]


def read_folder(
    found: Found, tree: Tree, summary: Summary, matcher: Matcher, tables: TablesBeside
) -> list[Recording]:
    recordings = [
        each._replace(**attributes)
        for each, parts in _describe(found, tree, summary, matcher, tables)
        for attributes in parts
    ]
    matcher.conclude()
    return recordings


def _describe(
    found: Found, tree: Tree, summary: Summary, matcher: Matcher, tables: TablesBeside
) -> Iterator[tuple[Recording, list[Attributes]]]:
    """Yield each file with the attributes of the recordings in it, which may be several or none.

    Tables count most, then a known layout, then the names of the folders.
    """
    folder_splits = FolderSplits([each.name for each, _ in found], tree.root.name)
    texts = {composed(name[:-4]): name for name in tree.files if name.endswith(".txt")}
    for each, listed in found:
        matched = matcher.match(path := str(each.video or each.path))
        stated = tables.attributes(path, each.name, matched and matched[1]["base"]) | listed
        layout, parts = f"{PLAIN} with a table" if stated else PLAIN, [Attributes()]
        if matched:
            layout = matched[0].name
            parts = matcher.attributes(*matched, each.name, has_split="split" in stated)
        summary.layouts[layout] += 1
        assumed = folder_splits.attributes(each)
        places = (composed(folder + each.name) for folder in ("", "video/", "audio/") if texts)
        if text_file := next(filter(None, map(texts.get, places)), None):
            tree.use(assumed.setdefault("text_file", tree.prefix + text_file))
        yield each, [{**assumed, **attributes, **stated} for attributes in parts]
    tables.conclude()


def list_recordings(folder: PathLike) -> list[Recording]:
    """Return all audio files below `folder`, sorted by name, for programs that need no splits."""
    return sorted(find_recordings(folder, unique_names=True)[0])


def find_recordings(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    unique_names: bool = False,
    for_training: bool = False,
) -> tuple[list[Recording], dict[Path, str]]:
    """Return each audio file below `folder` as a recording, and why the others are passed over.

    Files are whole, whatever lists lie beside them. With `unique_names`, two files that differ
    only in their suffix are an error. With `for_training`, so are files that have no split and may
    be meant for testing.
    """
    tree = Tree(Path(folder), None if out is None else Path(out))
    if not (found := _sounds(tree, summary := Summary(tree))):
        raise no_audio(tree)
    if unique_names:
        _require_unique(found)
    matcher, tables = (
        Matcher(tree, summary, with_text=False),
        TablesBeside(tree, summary, Columns()),
    )
    named = []
    for each, parts in _describe(found, tree, summary, matcher, tables):
        known = parts[0] if len(parts) == 1 else {}
        stated = {key: known[key] for key in (*STATED, "subset") if known.get(key) is not None}
        stated["split"] = max((part.get("split") for part in parts), key=strictness, default=None)
        speaker = parts[0].get("speaker") if parts else None
        named.append(each._replace(speaker=speaker or each.speaker)._replace(**stated))
    if for_training:
        unsplit = {each.name for each in named if not each.split}
        doubts = [doubt for doubt, concerned in summary.doubts if unsplit.intersection(concerned)]
        for doubt in (*doubts, *find_doubts(named, named, tree)):
            fix = "Say what they are in the column split of transcripts.tsv, or move them away"
            raise doubt._replace(fix=fix).error()
    summary.log_reasons()
    recordings = Contents(allow_pipes=False).without_links(named)
    reasons = {
        tree.relative(each.path): "another name of a recording"
        for each in set(named).difference(recordings)
    }
    reasons |= dict.fromkeys(tree.unused, "no audio suffix")
    reasons |= dict.fromkeys(summary.passed_over[COPIES], "a video, or a copy in another format")
    reasons |= dict.fromkeys(tree.outputs, "part of an earlier result")
    return recordings, {tree.root / name: reasons[name] for name in sorted(reasons)}


def no_audio(tree: Tree) -> DataError:
    problem = f"holds no audio ({', '.join(AUDIO_SUFFIXES)})"
    return DataError(problem, path=tree.root, fix="Correct the path.")


def _media(tree: Tree, subfolder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Return one kind of file by id, from its own subfolder if there is one."""
    prefix = f"{subfolder}/" if tree.has_folder(subfolder) else ""
    names = [n for n in tree.files if n.startswith(prefix) and n.lower().endswith(suffixes)]
    if subfolder == "audio":  # outside audio/, a video file is the picture
        names = choose_recordings((n for n in names if prefix or not is_video(n)), quiet=True)
    # Of several files with one id, the last wins, and that is the one with the usual suffix.
    names.sort(key=lambda name: name.endswith(suffixes[0]))
    return {composed(name[len(prefix) :].rpartition(".")[0]): name for name in names}
