"""Finding the clips in a user's folder, and choosing their splits. No media file is opened."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...formats.folders import as_stored, find_files
from ...formats.table import read_table
from ...formats.text import TextFile, composed
from ...formats.video.container import VIDEO_SUFFIXES
from ...problems import ConfigError, DataError, nearest_hint

_TABLE = "transcripts.tsv"
_LRS3_TEXT = "Text:"
_LRS3_SUBSETS = {"pretrain", "short-pretrain", "trainval", "test"}
_LRS3_PRETRAINING = ("pretrain/", "short-pretrain/")


class Clip(NamedTuple):
    utt_id: str
    text: str | None
    speaker: str
    listed_in: Path | None = None
    line: int | None = None


class Media:
    """One kind of file, `ID.SUFFIX`, in its own subfolder if there is one. Paths use `/`."""

    def __init__(self, source: Path, subfolder: str, suffixes: tuple[str, ...]) -> None:
        self._subfolder, self._usual_suffix = subfolder, suffixes[0]
        self._has_folder = (source / subfolder).is_dir()
        prefix = f"{subfolder}/" if self._has_folder else ""
        # Of several files with one id, the last wins, and that is the one with the usual suffix.
        names = find_files(source / prefix, suffixes)
        if subfolder == "audio":  # outside audio/, a video file is the picture
            sounds = (n for n in names if prefix or not n.lower().endswith(VIDEO_SUFFIXES))
            names = choose_recordings(sounds)
        names.sort(key=lambda name: name.endswith(self._usual_suffix))
        self.paths = {composed(name.rpartition(".")[0]): prefix + name for name in names}

    def covers(self, clips: Sequence[Clip]) -> bool:
        """Whether these clips are meant to have such files."""
        return self._has_folder or any(clip.utt_id in self.paths for clip in clips)

    def path(self, utt_id: str) -> str:
        """Where the file is or, if there is none, where it would be."""
        return self.paths.get(utt_id) or f"{self._subfolder}/{utt_id}{self._usual_suffix}"


class Corpus:
    """`clips` is sorted by id. Ids, speakers and texts are composed, whatever their form on disk.

    They are listed in `transcripts.tsv`, or in the original's `file.list` and `label.list`.
    Otherwise they are all that there is, each with its transcript, if any, in `ID.txt`.
    """

    def __init__(self, folder: Path, speakers: Sequence[str], subsets: Sequence[str]) -> None:
        self.folder = folder.resolve()
        self.video = Media(self.folder, "video", VIDEO_SUFFIXES)
        self.audio = Media(self.folder, "audio", AUDIO_SUFFIXES)
        has_table = (self.folder / _TABLE).exists()
        has_lists = all((self.folder / name).exists() for name in ("file.list", "label.list"))
        if has_table:
            clips = list(self._table_clips(with_speakers=bool(speakers)))
        elif has_lists:
            clips = list(self._list_clips())
        else:
            clips = [_clip(utt_id, None) for utt_id in self.video.paths or self.audio.paths]
        if not clips:
            raise DataError("holds no clips", path=folder, fix="Correct the path.")
        has_own_ids = has_table and not (self.folder / "crops.tsv").exists()  # `crops` keeps them
        self._is_lrs3 = not has_own_ids and {_subset(clip) for clip in clips} <= _LRS3_SUBSETS
        self.clips = _without_repeats(self._select(clips, speakers, subsets))
        if not (has_table or has_lists):
            self._read_text_files()

    def split(self, valid_every: int, valid_ids: Path | None) -> dict[str, list[Clip]]:
        """`train`, `valid` and, for LRS3, `test`. Its pre-training talks are not held out."""
        test = [clip for clip in self.clips if self._is_lrs3 and _subset(clip) == "test"]
        rest = [clip for clip in self.clips if not (test and _subset(clip) == "test")]
        if not rest:
            return {"test": test}
        ids = [clip.utt_id for clip in rest]
        if valid_ids:
            held_out = _read_ids(valid_ids, set(ids))
        else:
            if self._is_lrs3:
                ids = [each for each in ids if not each.startswith(_LRS3_PRETRAINING)] or ids
            held_out = set(ids[valid_every - 1 :: valid_every])
        if not 0 < len(held_out) < len(rest):
            raise ConfigError(
                f"holding out {len(held_out)} of {len(rest)} clips leaves a split empty",
                path=self.folder,
                fix=f"Check --speakers and {'--valid-ids' if valid_ids else '--valid-every'}.",
            )
        return {
            **({"test": test} if test else {}),
            "valid": [clip for clip in rest if clip.utt_id in held_out],
            "train": [clip for clip in rest if clip.utt_id not in held_out],
        }

    def _table_clips(self, *, with_speakers: bool) -> Iterator[Clip]:
        table = self.folder / _TABLE
        for line, row in read_table(table, ["id", "text", *["speaker"] * with_speakers]):
            utt_id, speaker = composed(row["id"]), composed(row.get("speaker", ""))
            yield Clip(utt_id, _plain(row["text"]), speaker, table, line)

    def _list_clips(self) -> Iterator[Clip]:
        listing, labels = self.folder / "file.list", TextFile(self.folder / "label.list")
        ids, texts = list(TextFile(listing).numbered()), list(labels)
        if len(filled := [text for text in texts if text.strip()]) == len(ids):
            texts = filled
        if len(texts) != len(ids):
            raise DataError(
                f"has {len(texts)} lines, but file.list has {len(ids)}",
                path=labels.path,
                fix="Give every clip one line, in the same order.",
            )
        for (line, utt_id), text in zip(ids, texts):
            clip = _clip(composed(utt_id.strip()), _plain(text))
            yield clip._replace(listed_in=listing, line=line)

    def _select(
        self, clips: list[Clip], speakers: Sequence[str], subsets: Sequence[str]
    ) -> list[Clip]:
        speakers, subsets = list(map(composed, speakers)), list(map(composed, subsets))
        present = {_subset(clip) for clip in clips}
        if self._is_lrs3 and not subsets and "short-pretrain" in present:
            subsets = sorted(present - {"pretrain"})  # the same talks, before they were cut
        choices = ("subset", subsets, _subset), ("speaker", speakers, lambda clip: clip.speaker)
        for kind, wanted, of_clip in choices:
            known = set(map(of_clip, clips))
            for unknown in sorted(set(wanted) - known):
                hint = nearest_hint(unknown, known) if len(known) < 50 else f"Check --{kind}s."
                raise ConfigError(f"has no {kind} {unknown!r}", path=self.folder, fix=hint)
            clips = [clip for clip in clips if not wanted or of_clip(clip) in wanted]
        return clips

    def _read_text_files(self) -> None:
        paths = [self._text_file(clip.utt_id) for clip in self.clips]
        for position, (clip, path) in enumerate(zip(self.clips, paths) if any(paths) else ()):
            if path is None:
                raise DataError(
                    "is missing, while other clips have a transcript",
                    path=self.folder / f"{clip.utt_id}.txt",
                    fix="Write it, or remove the clip.",
                )
            lines = [line for _, line in TextFile(path).numbered()]
            if lines and lines[0].startswith(_LRS3_TEXT):  # confidence and word times follow
                lines = [lines[0].removeprefix(_LRS3_TEXT)]
            self.clips[position] = clip._replace(text=_plain(" ".join(lines)))

    def _text_file(self, utt_id: str) -> str | None:
        places = (f"{self.folder}/{parent}{utt_id}.txt" for parent in ("", "video/", "audio/"))
        return next(filter(os.path.isfile, map(as_stored, places)), None)


def _clip(utt_id: str, text: str | None) -> Clip:
    """Its speaker is the folder that holds it, which in LRS3 is the talk."""
    return Clip(utt_id, text, posixpath.basename(posixpath.dirname(utt_id)))


def _subset(clip: Clip) -> str:
    return clip.utt_id.partition("/")[0] if "/" in clip.utt_id else ""


def _plain(text: str) -> str:
    return " ".join(composed(text.lower()).split())


def _without_repeats(clips: Sequence[Clip]) -> list[Clip]:
    by_id: dict[str, Clip] = {}
    for clip in clips:
        if by_id.setdefault(clip.utt_id, clip) is not clip:
            raise DataError(
                "this id stands on an earlier line too",
                path=clip.listed_in,
                line=clip.line,
                item=clip.utt_id,
                fix="Keep one of them.",
            )
    return [by_id[utt_id] for utt_id in sorted(by_id)]


def _read_ids(path: Path, known: set[str]) -> set[str]:
    ids = set()
    for number, line in TextFile(path).numbered():
        if (utt_id := composed(line.strip())) not in known:
            raise DataError(
                "is not among the chosen training clips",
                path=path,
                line=number,
                item=utt_id,
                fix=f"Put one id on each line, such as {min(known)!r}.",
            )
        ids.add(utt_id)
    return ids
