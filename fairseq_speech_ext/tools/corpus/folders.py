"""Recordings that are files in a folder: found by suffix, described by what lies beside them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...formats.audio.suffixes import AUDIO_SUFFIXES, COPIES, choose_recordings
from ...formats.text import composed
from ...formats.video.container import VIDEO_SUFFIXES, is_video
from ...problems import DataError, PathLike
from .account import Account
from .layouts.matching import Matcher
from .recordings import Facts, Recording
from .splits import FolderSplits
from .transcripts import TRANSCRIPTS, listed_clips, read_rows
from .tree import Tree

PLAIN = "plain folder"

Found = list[tuple[Recording, Facts]]
"""Each recording as its path tells it, and what the user's own table says of it."""
Finder = Callable[[Tree, Account], Found]


def find_sounds(tree: Tree, account: Account) -> Found:
    """Every audio file. Its speaker is its first folder, or at the top the corpus's own name."""
    found = sounds_among(tree.files, tree, account)
    first: dict[str, Path] = {}
    for each, _ in found:
        if first.setdefault(each.name, each.path) is not each.path:
            problem = f"differs from {first[each.name].name} only in its suffix"
            raise DataError(problem, path=each.path, fix="Keep one of them, or rename one.")
    return found


def sounds_among(files: Sequence[str], tree: Tree, account: Account) -> Found:
    """As `find_sounds`, for some of the tree's files. Names may repeat."""
    tree.problems.raise_findings()
    files = [name for name in files if name.lower().endswith(AUDIO_SUFFIXES)]
    chosen = choose_recordings(files, quiet=True)
    tree.unused.difference_update(files)
    account.pass_over(COPIES, set(files).difference(chosen))
    rows, found, unlisted = read_rows(tree, account), [], []
    for relative in chosen:
        name = relative.rpartition(".")[0]
        speaker = composed(name.partition("/")[0] if "/" in name else tree.root.name)
        stated = _row_of(composed(name), rows) if rows else {}
        if stated is None:
            unlisted.append(relative)
        found.append((Recording(name, speaker, tree.root / relative), stated or {}))
    if unlisted:
        account.note(
            f"{tree.root / TRANSCRIPTS} lacks {len(unlisted)} recordings, such as {unlisted[0]}; "
            "their folders stand in for their speakers and splits"
        )
    return found


def find_clips(tree: Tree, account: Account) -> Found:
    """`video/ID.mp4` with `audio/ID.wav`, or both without those folders. Either may be absent.

    Without an audio file, `path` is the video. The speaker is the folder that holds the clip.
    """
    folders = {name for name in ("video", "audio") if (tree.root / name).is_dir()}
    account.expects_other_media = bool(folders)  # the videos that they were cut from, say
    if not folders:
        tree.problems.raise_findings()
    for _, error in tree.problems.take():
        if tree.relative(error.path or "").partition("/")[0] in folders:
            raise error
        account.note(str(error))
    videos, sounds = _media(tree, "video", VIDEO_SUFFIXES), _media(tree, "audio", AUDIO_SUFFIXES)
    listed = dict(listed_clips(tree, account, folders))
    names = listed or videos or sounds
    has_video = bool(videos.keys() & names.keys()) or "video" in folders
    # Other files may yet be paired with their videos by a layout.
    kinds = [videos] * has_video + [sounds] * ("audio" in folders or not has_video)
    unlisted = [path for files in kinds for name, path in files.items() if name not in names]
    source = next(iter(listed.values()))["listed_in"].name if listed else "the videos"
    account.pass_over(f"files whose ids are not among those of {source}", unlisted)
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


def find_by_suffix(suffix: str, tree: Tree, account: Account) -> Found:
    tree.problems.raise_findings()
    if not (names := [name for name in tree.files if name.lower().endswith(suffix)]):
        raise DataError(f"holds no *{suffix}", path=tree.root, fix="Correct the path.")
    tree.unused.difference_update(names)
    account.expects_other_media = True
    return [(Recording(name[: -len(suffix)], "", tree.root / name), {}) for name in names]


def read_folder(tree: Tree, account: Account, matcher: Matcher, find: Finder) -> list[Recording]:
    recordings = [
        each._replace(**facts)
        for each, parts in describe(find(tree, account), tree, account, matcher)
        for facts in parts
    ]
    matcher.conclude()
    return recordings


def describe(
    found: Found, tree: Tree, account: Account, matcher: Matcher
) -> Iterator[tuple[Recording, list[Facts]]]:
    """Each file with the facts of the recordings in it, which may be several or none.

    The user's own table counts most, then a known layout, then the names of the folders.
    """
    folder_splits = FolderSplits([each.name for each, _ in found], tree.root.name)
    for each, stated in found:
        layout, parts = f"{PLAIN} with a table" if stated else PLAIN, [Facts()]
        if matched := matcher.match(str(each.video or each.path)):
            layout = matched[0].name
            parts = matcher.facts(*matched, each.name, has_split="split" in stated)
        account.layouts[layout] += 1
        places = (f"{tree.prefix}{folder}{each.name}.txt" for folder in ("", "video/", "audio/"))
        assumed = folder_splits.facts(each)
        if text_file := next(filter(None, map(tree.find, places)), None):
            assumed["text_file"] = text_file
        yield each, [{**assumed, **facts, **stated} for facts in parts]


def list_recordings(folder: PathLike) -> list[Recording]:
    """All audio files below `folder`, sorted by name, for commands that need no splits."""
    tree = Tree(Path(folder))
    found = find_sounds(tree, account := Account(tree))
    account.log_reasons()
    if not found:
        raise no_audio(tree)
    return sorted(each._replace(**stated) for each, stated in found)


def find_recordings(
    folder: PathLike, out: PathLike | None = None
) -> tuple[list[Recording], dict[Path, str]]:
    """Return each audio file below `folder` as a recording, and why the others are passed over."""
    tree = Tree(Path(folder))
    if not (found := sounds_among(tree.files, tree, account := Account(tree))):
        raise no_audio(tree)
    copies = account.passed_over.pop(COPIES)
    account.log_reasons()
    matcher, recordings = Matcher(tree, account, with_text=False), []
    for each, parts in describe(found, tree, account, matcher):
        recordings.append(
            each._replace(speaker=(parts and parts[0].get("speaker")) or each.speaker)
        )
    reasons = dict.fromkeys(tree.unused, "no audio suffix")
    reasons |= dict.fromkeys(copies, "a video, or a copy in another format")
    return recordings, {tree.root / name: reasons[name] for name in sorted(reasons)}


def no_audio(tree: Tree) -> DataError:
    problem = f"holds no audio ({', '.join(AUDIO_SUFFIXES)})"
    return DataError(problem, path=tree.root, fix="Correct the path.")


def _row_of(name: str, rows: dict[str, Facts]) -> Facts | None:
    keys = name, name.removeprefix("audio/").removeprefix("video/"), posixpath.basename(name)
    return next((rows[key] for key in keys if key in rows), None)


def _media(tree: Tree, subfolder: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """One kind of file by id, from its own subfolder if there is one."""
    prefix = f"{subfolder}/" if (tree.root / subfolder).is_dir() else ""
    names = [n for n in tree.files if n.startswith(prefix) and n.lower().endswith(suffixes)]
    if subfolder == "audio":  # outside audio/, a video file is the picture
        names = choose_recordings((n for n in names if prefix or not is_video(n)), quiet=True)
    # Of several files with one id, the last wins, and that is the one with the usual suffix.
    names.sort(key=lambda name: name.endswith(suffixes[0]))
    return {composed(name[len(prefix) :].rpartition(".")[0]): name for name in names}
