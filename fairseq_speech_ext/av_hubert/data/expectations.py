"""Whether a clip that can be read is what the models expect. Every command asks here."""

from __future__ import annotations

import os
import shlex

import numpy as np

from ...dsp.filterbank import RATE
from ...formats.video.frames import VideoInfo
from ...problems import DataError, PathLike
from ..config import VIDEO_FPS, AVHubertTaskConfig

TOLERATED_FRAMES = 3
"""Two lengths of one clip may always differ by this much, as codecs pad the sound."""
_MOST_FRAMES_APART = 5
_MOST_SHARE_APART = 0.2
# The published mouth crops are 96 pixels for a model that sees 88; LRS3's face tracks are 224.
_WIDEST_MARGIN = 1.5
_TOLERATED_DRIFT = 1.5 / VIDEO_FPS  # one dropped frame passes
_TOLERATED_FPS = 0.5
_STEADY_SECONDS = 0.002
_CROP_IT = (
    "Crop the mouth, which also converts the frame rate: for a corpus with 'fairseq-speech prepare "
    "av_hubert_pretraining crops', and for one clip with --crop-mouth (in Python, "
    "crop_mouth=True). If the mouth is at the centre, set allow_uncropped=true (for `manifests`, "
    "--allow-uncropped)."
)


def require_usable_video(path: PathLike, info: VideoInfo, config: AVHubertTaskConfig) -> None:
    """Raise unless the video has the size of a mouth crop, and 25 frames a second."""
    if problem := size_problem(info.height, info.width, config):
        raise problem.at(path)
    _require_frame_rate(path, info.seconds)


def size_problem(height: int, width: int, config: AVHubertTaskConfig) -> DataError | None:
    """Return the error of frames that are too small for the crop, or large enough to be a face."""
    size, found = config.image_crop_size, f"its frames are {width}x{height}"
    if min(height, width) < size:
        fix = "Use larger mouth crops, or lower image_crop_size."
        return DataError(f"{found}, smaller than the {size}x{size} crop", fix=fix)
    widest = _WIDEST_MARGIN * max(size, AVHubertTaskConfig.image_crop_size)
    if max(height, width) > widest and not config.allow_uncropped:
        seen = f"The model sees only the central {size}x{size} pixels"
        return DataError(f"{found}, so it looks uncropped. {seen}", fix=_CROP_IT)
    return None


def lengths_agree(found: int, expected: int, config: AVHubertTaskConfig) -> bool:
    """Return whether two lengths, in video frames, can be those of one clip."""
    gap = abs(found - expected)
    is_small = gap <= _MOST_FRAMES_APART or config.skip_verify
    return gap <= TOLERATED_FRAMES or (is_small and gap <= _MOST_SHARE_APART * expected)


def require_same_length(
    path: PathLike, frames: int, samples: int, config: AVHubertTaskConfig
) -> None:
    """Raise unless the video at `path` lasts as long as its audio."""
    if not lengths_agree(round(samples * VIDEO_FPS / RATE), frames, config):
        raise DataError(
            f"lasts {frames / VIDEO_FPS:.2f} s and its audio {samples / RATE:.2f} s",
            path=path,
            fix="Check that they belong together. If they start together, skip_verify=true (for "
            "`manifests`, --skip-verify) allows a difference of up to a fifth.",
        )


def _require_frame_rate(path: PathLike, seconds: np.ndarray) -> None:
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
    source = os.path.abspath(path)  # so that ffmpeg takes it for no option or protocol
    target = f"{os.path.splitext(source)[0]}.{VIDEO_FPS}fps.mp4"
    command = ["ffmpeg", "-i", source, "-vf", f"fps={VIDEO_FPS}", "-crf", "20", target]
    fix = f"Convert it with `{shlex.join(command)}`, and list the new file with its own length."
    raise DataError(problem, path=path, fix=fix)
