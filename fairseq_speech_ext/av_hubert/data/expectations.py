"""Whether a clip that can be read is what the models expect. Every command asks here."""

from __future__ import annotations

import logging
import os
import shlex

import numpy as np

from ...dsp.filterbank import RATE
from ...formats.video.frames import VideoInfo, video_info
from ...problems import DataError, PathLike
from ..config import VIDEO_FPS

logger = logging.getLogger(__name__)

# The published mouth crops are 96 pixels for a model that sees 88; LRS3's face tracks are 224.
_WIDEST_MARGIN = 1.5
_TOLERATED_SECONDS = 0.2
_TOLERATED_DRIFT = 1.5 / VIDEO_FPS  # one dropped frame passes
_TOLERATED_FPS = 0.5
_STEADY_SECONDS = 0.002
_CROP_IT = (
    "Crop the mouth: for one clip with --crop-mouth (in Python, crop_mouth=True), and for a corpus "
    "with 'fairseq-speech prepare av_hubert_pretraining crops'."
)


def examine_video(path: PathLike, info: VideoInfo, crop: int, samples: int = 0) -> dict[str, str]:
    """Raise for a wrong frame rate, and return warnings by kind. `samples` is 0 without audio."""
    warnings = {"size": warning} if (warning := size_warning(info.height, info.width, crop)) else {}
    _require_frame_rate(path, info.seconds, is_uncropped="size" in warnings)
    if samples and abs(info.frames / VIDEO_FPS - samples / RATE) > _TOLERATED_SECONDS:
        warnings["length"] = (
            f"it lasts {info.frames / VIDEO_FPS:.2f} s and its audio {samples / RATE:.2f} s. Check "
            "that they belong together."
        )
    return {kind: f"{path}: {warning}" for kind, warning in warnings.items()}


def size_warning(height: int, width: int, crop: int) -> str | None:
    if max(height, width) <= _WIDEST_MARGIN * crop:
        return None
    return (
        f"its frames are {width}x{height}, so it looks uncropped. The model sees only the "
        f"central {crop}x{crop} pixels, and expects a mouth there. {_CROP_IT}"
    )


class SizeWarning:
    """Logs `size_warning` for the first of many clips."""

    def __init__(self, crop: int) -> None:
        self.crop, self.was_given = crop, False

    def is_due(self, height: int, width: int) -> bool:
        return not self.was_given and size_warning(height, width, self.crop) is not None

    def give(self, path: PathLike, height: int, width: int) -> None:
        self.was_given, warning = True, size_warning(height, width, self.crop)
        logger.warning("%s: %s `check` counts such clips.", path, warning)


def examine_if_readable(path: PathLike, warning: SizeWarning) -> None:
    """For work on a clip's audio, which needs no video but is later paired with it."""
    try:
        info = video_info(path)
    except DataError:
        return
    examine_video(path, info, warning.crop)
    if warning.is_due(info.height, info.width):
        warning.give(path, info.height, info.width)


def _require_frame_rate(path: PathLike, seconds: np.ndarray, *, is_uncropped: bool) -> None:
    """Frame n must be shown at n / 25 s, since that is the sound that it is paired with."""
    if len(seconds) < 2:
        return
    numbers, step = np.arange(len(seconds)), seconds[-1] / (len(seconds) - 1)
    drift = np.abs(seconds - numbers / VIDEO_FPS).max()
    if drift <= _STEADY_SECONDS:
        return
    is_steady = step > 0 and np.abs(seconds - numbers * step).max() <= _STEADY_SECONDS
    if drift <= _TOLERATED_DRIFT and not (is_steady and abs(1 / step - VIDEO_FPS) > _TOLERATED_FPS):
        return
    if is_steady:
        problem = f"has {1 / step:.4g} frames a second, expected {VIDEO_FPS}"
    else:
        mean = f" of {1 / step:.4g} a second on average" if step > 0 else ""
        problem = (
            f"has a variable frame rate{mean}, expected a steady {VIDEO_FPS}: frames are up to "
            f"{drift:.2f} s out of step"
        )
    if is_uncropped:
        raise DataError(
            f"{problem}, and it looks uncropped",
            path=path,
            fix=f"{_CROP_IT} Both convert the rate.",
        )
    source = os.path.abspath(path)  # so that ffmpeg takes it for no option or protocol
    target = f"{os.path.splitext(source)[0]}.{VIDEO_FPS}fps.mp4"
    command = ["ffmpeg", "-i", source, "-vf", f"fps={VIDEO_FPS}", "-crf", "20", target]
    fix = f"Convert it with `{shlex.join(command)}`, and list the new file with its own length."
    raise DataError(problem, path=path, fix=fix)
