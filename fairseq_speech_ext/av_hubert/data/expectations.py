"""Signs that a clip can be read, but is not what the models expect."""

from __future__ import annotations

from collections.abc import Sequence

from ...dsp.filterbank import RATE
from ...formats.video.container import open_video
from ...problems import PathLike
from ..config import VIDEO_FPS

# The published mouth crops are 96 pixels for a model that sees 88; LRS3's face tracks are 224.
_WIDEST_MARGIN = 1.5
_TOLERATED_SECONDS = 0.2


def clip_warnings(video: PathLike, shape: Sequence[int], samples: int, crop: int) -> dict[str, str]:
    """Warnings by kind, for a video of `shape` [T, H, W]. `samples` is 0 without audio."""
    frames, height, width = shape
    warnings = {"size": warning} if (warning := size_warning(height, width, crop)) else {}
    if (fps := _frame_rate(video)) > 0 and abs(fps - VIDEO_FPS) > 0.5:
        warnings["rate"] = f"it has {fps:.4g} frames a second. Convert it to {VIDEO_FPS} first."
    elif samples and abs(frames / VIDEO_FPS - samples / RATE) > _TOLERATED_SECONDS:
        warnings["length"] = (
            f"it lasts {frames / VIDEO_FPS:.2f} s and its audio {samples / RATE:.2f} s. Check that "
            "they belong together."
        )
    return {kind: f"{video}: {warning}" for kind, warning in warnings.items()}


def size_warning(height: int, width: int, crop: int) -> str | None:
    if max(height, width) <= _WIDEST_MARGIN * crop:
        return None
    return (
        f"its frames are {width}x{height}, so it looks uncropped. The model sees only the "
        f"central {crop}x{crop} pixels, and expects a mouth there. Crop the mouth first."
    )


def _frame_rate(video: PathLike) -> float:
    with open_video(video) as container:
        return float(container.streams.video[0].guessed_rate or 0)
