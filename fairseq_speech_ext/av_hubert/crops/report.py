"""The tables of a cropped corpus, its contact sheet, and what deserves a look."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...api import DataError
from ...formats.table import write_table
from ...formats.video.frames import stream_frames
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE
from .cropper import Clip, RawVideo
from .face_video import LONG_GAP_FRAMES

logger = logging.getLogger(__name__)

REPORT_FILES = _TRANSCRIPTS, _REPORT, _SHEET = "transcripts.tsv", "crops.tsv", "contact_sheet.png"
_SHEET_ROWS, _SHEET_COLUMNS, _CAPTION_HEIGHT = 24, 10, 18
_TOLERATED_SILENT_FRAMES = 5
_COLUMNS = ("id", "source", "first_frame", "frames", "frames_with_face", "longest_gap", "notes")


class CroppedClip(NamedTuple):
    """A clip, the video that it comes from, and the folder that holds its files."""

    raw: RawVideo
    clip: Clip
    folder: Path


def write_report(clips: Sequence[CroppedClip], folder: Path) -> str:
    """Write the `REPORT_FILES` into the folder, and return a summary."""
    write_table(folder / _REPORT, _COLUMNS, map(_report_row, clips))
    for note, count in Counter(note for each in clips for note in _notes(each.clip)).items():
        first = next(each.clip.utt_id for each in clips if note in _notes(each.clip))
        logger.warning("%s: %d of %d clips, such as %s", note, count, len(clips), first)
    if not (kept := [each for each in clips if each.clip.is_kept]):
        raise DataError("no video shows a face", fix="Check the videos, or add --keep-faceless.")
    _write_sheet(folder / _SHEET, kept)
    _write_transcripts(folder / _TRANSCRIPTS, kept)
    minutes = sum(each.clip.frames for each in kept) / VIDEO_FPS / 60
    return f"{len(kept)} clips, {minutes:.1f} minutes; see {_REPORT} and {_SHEET}"


def _write_transcripts(path: Path, kept: Sequence[CroppedClip]) -> None:
    """Write the text, and the splits too, since the corpus's own lists stay behind."""
    videos = {raw.utt_id: raw for raw, _, _ in kept}
    listed = {each.name: each for raw in videos.values() for each in raw.recordings}
    rows = []
    for raw, clip, _ in kept:
        each = listed[clip.utt_id if raw.segments else raw.utt_id]
        rows.append(each._replace(name=clip.utt_id, text=clip.text or each.text))
    columns = ["speaker"] if all(each.speaker for each in rows) else []
    columns += ["text"] if any(each.text is not None for each in rows) else []
    columns += ["split", "subset"] if any(each.split or each.subset for each in rows) else []
    if {"text", "split"} & set(columns):
        fields = ([each.name, *(getattr(each, key) or "" for key in columns)] for each in rows)
        write_table(path, ["id", *columns], fields)


def _notes(clip: Clip) -> list[str]:
    has_face, silent_frames = clip.frames_with_face > 0, clip.frames - clip.frames_with_sound
    notes = {
        "no face, left out": not clip.is_kept,
        "no face, whole frames kept": clip.is_kept and not has_face,
        f"no face for over {LONG_GAP_FRAMES / VIDEO_FPS} s": (
            has_face and clip.longest_gap_frames > LONG_GAP_FRAMES
        ),
        "several faces": clip.several_faces,
        "no sound": clip.is_kept and not clip.frames_with_sound,
        "sound ends early": clip.frames_with_sound and silent_frames > _TOLERATED_SILENT_FRAMES,
    }
    return [note for note, applies in notes.items() if applies]


def _report_row(cropped: CroppedClip) -> list[object]:
    clip = cropped.clip
    counts = clip.first_frame, clip.frames, clip.frames_with_face, clip.longest_gap_frames
    return [clip.utt_id, cropped.raw.path, *counts, "; ".join(_notes(clip))]


def _write_sheet(path: Path, clips: Sequence[CroppedClip]) -> None:
    """Draw a row for each of some clips. Up to half have notes, and the rest are spread evenly."""
    noted = [each for each in clips if _notes(each.clip)]
    noted = sorted(noted, key=lambda each: -each.clip.longest_gap_frames)[: _SHEET_ROWS // 2]
    others = [each for each in clips if each not in noted]
    count = min(_SHEET_ROWS - len(noted), len(others))
    rows = []
    for _, clip, folder in [*noted, *(others[row * len(others) // count] for row in range(count))]:
        shown = np.linspace(0, clip.frames - 1, _SHEET_COLUMNS).astype(int).tolist()
        frames = enumerate(stream_frames(folder / clip.video_name))
        crops = [frame.bgr for number, frame in frames for _ in range(shown.count(number))]
        caption = np.full((_CAPTION_HEIGHT, _SHEET_COLUMNS * CROP_SIZE, 3), 255, np.uint8)
        text = ascii("   ".join([clip.utt_id, *_notes(clip)]))[1:-1]
        cv2.putText(
            caption, text, (2, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA
        )
        rows += [caption, np.hstack(crops)]
    path.write_bytes(cv2.imencode(".png", np.vstack(rows))[1].tobytes())
