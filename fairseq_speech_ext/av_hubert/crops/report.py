"""The tables of a cropped corpus, its contact sheet, and what deserves a look."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...formats.atomic import write_bytes
from ...formats.folders import find_files
from ...formats.table import write_table
from ...formats.video.frames import stream_frames
from ...problems import DataError
from ...tools.corpus.transcripts import TRANSCRIPTS
from ..config import VIDEO_FPS
from .alignment import CROP_SIZE
from .cropper import Clip, Cropper, RawVideo
from .face_video import LONG_GAP_FRAMES

logger = logging.getLogger(__name__)

_REPORT, _SHEET = "crops.tsv", "contact_sheet.png"
_SHEET_ROWS, _SHEET_COLUMNS, _CAPTION_HEIGHT = 24, 10, 18
_TOLERATED_SILENT_FRAMES = 5
_COUNTS = ("first_frame", "frames", "frames_with_face", "longest_gap")


def write_report(done: Mapping[RawVideo, Sequence[Clip]], cropper: Cropper) -> None:
    """`transcripts.tsv` appears last."""
    out, pairs = cropper.out, [(raw, clip) for raw, clips in done.items() for clip in clips]
    columns = ["id", "source", *_COUNTS, "notes"]
    write_table(out / _REPORT, columns, (_report_row(*pair) for pair in pairs))
    for note, count in Counter(note for _, clip in pairs for note in _notes(clip)).items():
        first = next(clip.utt_id for _, clip in pairs if note in _notes(clip))
        logger.warning("%s: %d of %d clips, such as %s", note, count, len(pairs), first)
    kept = [(raw, clip) for raw, clip in pairs if clip.is_kept]
    if not kept:
        raise DataError("no video shows a face", path=out / _REPORT, fix="Check the videos.")
    for utt_id, count in Counter(clip.utt_id for _, clip in kept).most_common(1):
        if count > 1:
            problem = "names both a video and a piece of a longer one"
            raise DataError(problem, path=out / _REPORT, item=utt_id, fix="Rename the video.")
    made = {f"{clip.utt_id}.mp4" for _, clip in kept}
    if others := [name for name in find_files(out / "video", (".mp4",)) if name not in made]:
        logger.warning(
            "%s also has %d clips of other videos, such as %s", out, len(others), others[0]
        )
    if failed := [raw.path for raw, clips in done.items() if not clips]:
        logger.warning("the tables lack %d videos that failed, such as %s", len(failed), failed[0])
    _write_sheet(out / _SHEET, [clip for _, clip in kept], cropper)
    _write_transcripts(out / TRANSCRIPTS, kept)
    minutes = sum(clip.frames for _, clip in kept) / VIDEO_FPS / 60
    logger.info(
        "%s has %d clips, %.1f minutes; see %s and %s", out, len(kept), minutes, _REPORT, _SHEET
    )


def _write_transcripts(path: Path, kept: Sequence[tuple[RawVideo, Clip]]) -> None:
    """It carries the splits too, since the corpus's own lists stay behind."""
    videos = {raw.utt_id: raw for raw, _ in kept}
    listed = {each.name: each for raw in videos.values() for each in raw.recordings}
    rows = []
    for raw, clip in kept:
        each = listed[clip.utt_id if raw.pieces else raw.utt_id]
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
            has_face and clip.longest_gap > LONG_GAP_FRAMES
        ),
        "several faces": clip.several_faces,
        "no sound": clip.is_kept and not clip.frames_with_sound,
        "sound ends early": clip.frames_with_sound and silent_frames > _TOLERATED_SILENT_FRAMES,
    }
    return [note for note, applies in notes.items() if applies]


def _report_row(raw: RawVideo, clip: Clip) -> list[object]:
    counts = (getattr(clip, name) for name in _COUNTS)
    return [clip.utt_id, raw.path, *counts, "; ".join(_notes(clip))]


def _write_sheet(path: Path, clips: Sequence[Clip], cropper: Cropper) -> None:
    """A row for each of some clips: up to half have notes, and the rest are spread evenly."""
    noted = sorted(filter(_notes, clips), key=lambda clip: -clip.longest_gap)[: _SHEET_ROWS // 2]
    others = [clip for clip in clips if clip not in noted]
    count = min(_SHEET_ROWS - len(noted), len(others))
    rows = []
    for clip in [*noted, *(others[row * len(others) // count] for row in range(count))]:
        shown = np.linspace(0, clip.frames - 1, _SHEET_COLUMNS).astype(int).tolist()
        frames = enumerate(stream_frames(cropper.video_path(clip.utt_id)))
        crops = [frame.bgr for number, frame in frames for _ in range(shown.count(number))]
        caption = np.full((_CAPTION_HEIGHT, _SHEET_COLUMNS * CROP_SIZE, 3), 255, np.uint8)
        text = ascii("   ".join([clip.utt_id, *_notes(clip)]))[1:-1]
        cv2.putText(
            caption, text, (2, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA
        )
        rows += [caption, np.hstack(crops)]
    write_bytes(path, cv2.imencode(".png", np.vstack(rows))[1].tobytes())
