"""The speed of `crops` beside another checkout's, and how far apart their crops lie."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.mouth_crops import shift_in_pixels
from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo, MouthFinder
from fairseq_speech_ext.av_hubert.crops.networks import FaceNetworks
from fairseq_speech_ext.formats.video.container import is_video
from fairseq_speech_ext.formats.video.frames import read_grey_video, video_info, write_video

_ON_THE_SHEET, _ENCODED = 24, 12
_TIMED_COMMAND = """
import os, sys, time
from fairseq_speech_ext.cli.main import main
if not main.__code__.co_filename.startswith(os.environ["PYTHONPATH"] + os.sep):
    sys.exit(os.environ["PYTHONPATH"] + " is not a checkout of this project")
started = time.process_time()
status = main(["prepare", "av_hubert_pretraining", "crops", "--workers", "1", *sys.argv[1:]])
print(time.process_time() - started)
sys.exit(status)
"""


def measure(faces: Path, baseline: Path, clips: int, rounds: int) -> dict[str, Any]:
    """Return the frames per CPU-second of both checkouts, and the count of crops by their shift.

    A run on fewer clips is subtracted. It has the same start, and as full a contact sheet.
    """
    found = sorted(filter(is_video, faces.rglob("*")))
    paths = found[:: max(1, len(found) // (_ON_THE_SHEET + clips))][: _ON_THE_SHEET + clips]
    if len(paths) <= _ON_THE_SHEET:
        raise SystemExit(f"{faces} needs more than {_ON_THE_SHEET} videos")
    frames = sum(video_info(path).frames for path in paths[_ON_THE_SHEET:])
    checkouts = {"baseline": baseline, "ours": Path(__file__).parents[1]}
    rates: dict[str, list[float]] = {name: [] for name in checkouts}
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(rounds):
            folder = Path(scratch, str(number))
            for name, checkout in checkouts.items():
                few = _crop(checkout, paths[:_ON_THE_SHEET], folder / name / "few")
                rates[name].append(frames / (_crop(checkout, paths, folder / name) - few))
        shifts = _shifts(*(folder / name / "out/video" for name in checkouts))
        encoders = _encoders(paths[:_ENCODED], Path(scratch, "crop.mp4"))
    print(f"  {rates} frames per CPU-second", flush=True)
    medians = {name: statistics.median(each) for name, each in rates.items()}
    return {**medians, "shifts": shifts, "encoders": encoders}


def _crop(checkout: Path, paths: Sequence[Path], folder: Path) -> float:
    (raw := folder / "raw").mkdir(parents=True)
    for number, path in enumerate(paths):
        (raw / f"{number}-{path.name}").symlink_to(path.resolve())
    command = [sys.executable, "-c", _TIMED_COMMAND, "raw", "--out", "out"]
    environment = {**os.environ, "PYTHONPATH": str(checkout.resolve())}
    return float(subprocess.check_output(command, cwd=folder, env=environment).split()[-1])


def _encoders(paths: Sequence[Path], out: Path) -> dict[str, list[float]]:
    """Return each encoder's means for a clip: milliseconds, kilobytes and RMS error in grey."""
    find = MouthFinder(FaceNetworks(load_face_models()), "largest")
    results: dict[str, list[Any]] = {"The original's": [], "The quick one": []}
    for path in paths:
        crops = list(find(FaceVideo(path), None, path))
        grey = np.array([cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in crops], float)
        for quickly, rows in zip((False, True), results.values()):
            started = time.process_time()
            write_video(out, crops, 25, quickly=quickly)
            milliseconds = 1000 * (time.process_time() - started)
            error = np.sqrt(np.mean((read_grey_video(out) - grey) ** 2))
            rows.append([milliseconds, out.stat().st_size / 1000, error])
    return {name: np.mean(rows, axis=0).tolist() for name, rows in results.items()}


def _shifts(theirs: Path, ours: Path) -> dict[str, int]:
    counts = Counter(dict.fromkeys(("same", "one pixel", "more", "left out"), 0))
    for path in theirs.iterdir():
        expected = read_grey_video(path)
        if not (ours / path.name).exists():
            counts["left out"] += len(expected)
            continue
        for shift in map(shift_in_pixels, read_grey_video(ours / path.name), expected):
            counts["more" if shift > 1.5 else "one pixel" if shift else "same"] += 1
    return dict(counts)
