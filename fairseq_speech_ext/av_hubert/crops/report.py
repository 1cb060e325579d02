"""The tables of a cropped corpus, its contact sheet, and what deserves a look."""

from __future__ import annotations

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...api import DataError
from ...formats.table import write_table
from ...formats.video.frames import at_rate, stream_frames
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE
from .cropper import MARKS, Clip, RawVideo

logger = logging.getLogger(__name__)

REPORT_FILES = _TRANSCRIPTS, _REPORT, _SHEET = "transcripts.tsv", "crops.tsv", "contact_sheet.png"
_SHEET_ROWS, _SHEET_CROPS, _CAPTION_HEIGHT, _WHOLE_WIDTH = 24, 10, 18, 170
_SHEET_WIDTH = _SHEET_CROPS * CROP_SIZE + MARKS * (_WHOLE_WIDTH + 4)
_BOX_COLOUR = 0, 0, 255
_LONG_GAP_FRAMES = 10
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
        reasons = "; ".join(dict.fromkeys(each.clip.flaw for each in clips))
        fix = "Check the videos, name a face with --face, or add --keep-faceless."
        raise DataError(f"every clip is left out ({reasons})", fix=fix)
    _write_sheet(folder / _SHEET, [each for each in clips if each.clip.frames])
    _write_transcripts(folder / _TRANSCRIPTS, kept)
    left_out = [each for each in clips if not each.clip.is_kept]
    loss = f" (left out: {_amount(left_out)})" if left_out else ""
    return f"{_amount(kept)}{loss}; see {_REPORT} and {_SHEET}"


def _amount(clips: Sequence[CroppedClip]) -> str:
    minutes = sum(each.clip.frames for each in clips) / VIDEO_FPS / 60
    return f"{len(clips)} clips, {minutes:.1f} minutes"


def _write_transcripts(path: Path, kept: Sequence[CroppedClip]) -> None:
    """Write the text, and the splits too, since the corpus's own lists stay behind."""
    videos = {raw.utt_id: raw for raw, _, _ in kept}
    listed = {each.name: each for raw in videos.values() for each in raw.recordings}
    rows = []
    for raw, clip, _ in kept:
        each = listed[clip.utt_id if raw.segments else raw.utt_id]
        rows.append(each._replace(name=clip.utt_id, text=clip.text or each.text))
    if any(each.text is not None for each in rows):  # an empty text would be trained on
        rows = [each for each in rows if each.text is not None]
    columns = ["speaker"] if all(each.speaker for each in rows) else []
    columns += ["text"] if any(each.text is not None for each in rows) else []
    columns += ["split", "subset"] if any(each.split or each.subset for each in rows) else []
    if {"text", "split"} & set(columns):
        fields = ([each.name, *(getattr(each, key) or "" for key in columns)] for each in rows)
        write_table(path, ["id", *columns], fields)


def _notes(clip: Clip) -> list[str]:
    if not clip.is_kept:
        return [f"{clip.flaw}, left out"]
    has_face, silent_frames = clip.frames_with_face > 0, clip.frames - clip.frames_with_sound
    notes = {
        "no face, whole frames kept": not has_face,
        f"{clip.flaw}, kept all the same": has_face and clip.flaw,
        f"no face for over {_LONG_GAP_FRAMES / VIDEO_FPS} s": (
            has_face and clip.longest_gap_frames > _LONG_GAP_FRAMES
        ),
        "some frames repeat a neighbour's crop": clip.repeated_frames,
        "several faces": clip.several_faces,
        "no sound": not clip.frames_with_sound,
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
    shown = [*noted, *(others[row * len(others) // count] for row in range(count))]
    wholes, rows = _whole_frames(shown), []
    for raw, clip, folder in shown:
        row = np.full((_CAPTION_HEIGHT + CROP_SIZE, _SHEET_WIDTH, 3), 255, np.uint8)
        text = ascii("   ".join([clip.utt_id, *_notes(clip)]))[1:-1]
        cv2.putText(row, text, (2, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
        whole = np.hstack([wholes[raw.path, tuple(mark)] for mark in clip.marks])
        row[_CAPTION_HEIGHT:, -whole.shape[1] :] = whole
        if clip.is_kept:
            wanted = np.linspace(0, clip.frames - 1, _SHEET_CROPS).astype(int).tolist()
            frames = enumerate(stream_frames(folder / clip.video_name))
            crops = [frame.bgr for number, frame in frames for _ in range(wanted.count(number))]
            row[_CAPTION_HEIGHT:, : _SHEET_CROPS * CROP_SIZE] = np.hstack(crops)
        rows.append(row)
    path.write_bytes(cv2.imencode(".png", np.vstack(rows))[1].tobytes())


def _whole_frames(clips: Sequence[CroppedClip]) -> dict[tuple[Path, tuple[int, ...]], np.ndarray]:
    """Return a small picture for each mark, with a box around its face. Each video is read once."""
    marks: dict[Path, list[tuple[int, ...]]] = defaultdict(list)
    pictures = {}
    for raw, clip, _ in clips:
        marks[raw.path] += map(tuple, clip.marks)
    for video, own in marks.items():
        frames = at_rate(stream_frames(video, as_shown=True), VIDEO_FPS)
        for number, picture in enumerate(itertools.islice(frames, max(own)[0] + 1)):
            for mark in (each for each in own if each[0] == number):
                scale = min(CROP_SIZE / picture.shape[0], _WHOLE_WIDTH / picture.shape[1])
                small = cv2.resize(picture, None, None, scale, scale, cv2.INTER_AREA)
                x, y, size = (round(scale * value) for value in mark[1:])
                if size:
                    cv2.rectangle(small, (x - size, y - size), (x + size, y + size), _BOX_COLOUR, 2)
                margins = (0, CROP_SIZE - len(small)), (4, 0), (0, 0)
                pictures[video, mark] = np.pad(small, margins, constant_values=255)
    return pictures
