"""A corpus of mouth crops from many raw videos."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
from tqdm import tqdm

from ...formats.atomic import stays_inside
from ...problems import ConfigError, DataError
from ...tools.corpus.transcripts import TRANSCRIPTS
from ...tools.parallel import map_unordered
from .cropper import RECORDS, Cropper, CropSettings, RawVideo
from .face_models import load_face_models
from .report import write_report

logger = logging.getLogger(__name__)


def write_crops(
    videos: Sequence[RawVideo],
    out: Path,
    settings: CropSettings,
    *,
    face_models: Path | None = None,
    workers: int = 1,
    shard: tuple[int, int] = (1, 1),
) -> list[DataError]:
    """Write `video/ID.mp4` and `audio/ID.wav` for the videos of this shard that are not done.

    The shard that ends last writes the tables. Returns the errors of the bad files.
    """
    _require_usable(videos, out, settings)
    models = None if settings.landmarks else load_face_models(face_models)
    cropper, own = Cropper(out, settings, models), videos[shard[0] - 1 :: shard[1]]
    waiting = [raw for raw in own if not cropper.finished(raw)]
    if waiting:
        (out / TRANSCRIPTS).unlink(missing_ok=True)
    interval = 0.1 if sys.stderr.isatty() else 60
    with _one_opencv_thread():
        results = map_unordered(cropper, waiting, min(workers, len(waiting)))
        progress = tqdm(results, "cropping", len(waiting), unit="video", mininterval=interval)
        failed = [error for _, error in progress if error]
    counts = len(waiting) - len(failed), len(own) - len(waiting), len(failed)
    logger.info("videos: %d done now, %d done earlier, %d failed", *counts)
    done = {raw: clips for raw in videos if (clips := cropper.finished(raw)) is not None}
    if left := len(videos) - len(done):
        logger.info("%d videos are not done yet; the last shard to end writes the tables", left)
    elif any(done.values()):
        try:
            write_report(done, cropper)
        except DataError as error:
            failed.append(error)
    return failed


def _require_usable(videos: Sequence[RawVideo], out: Path, settings: CropSettings) -> None:
    if settings.landmarks and not settings.landmarks.is_dir():
        raise ConfigError("no such folder", path=settings.landmarks, fix="Correct --landmarks.")
    # In this order, since another shard may be starting too.
    is_used = any((out / name).exists() for name in ("video", "audio", TRANSCRIPTS))
    if is_used and not (out / RECORDS).is_dir():
        problem = "holds a corpus that this command did not write"
        raise ConfigError(problem, path=out, fix="Name a new or empty folder.")
    for each in (each for raw in videos for each in raw.recordings):
        if not (stays_inside(each.name) and each.name.isprintable()):
            fix = "Rename it, without tabs, line breaks, '..' or a leading '/'."
            raise DataError("cannot name a clip", path=each.path, item=each.name, fix=fix)
    (out / RECORDS).mkdir(parents=True, exist_ok=True)


@contextmanager
def _one_opencv_thread() -> Iterator[None]:
    """Workers fill the cores, and these networks are too small to gain from threads."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)
