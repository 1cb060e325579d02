"""From files to the model's input: the steps that do not depend on a draw."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...dsp import filterbank
from ...formats.audio.clips import INT16_SCALE, audio_info, read_audio
from ...formats.video.container import is_video
from ...formats.video.soundtrack import read_soundtrack
from ...problems import DataError, PathLike
from ..config import AVHubertTaskConfig


def read_samples(path: PathLike) -> np.ndarray:
    """Return float32 samples at 16 kHz, on the int16 scale."""
    return read_sound(path) * INT16_SCALE


def read_sound(path: PathLike) -> np.ndarray:
    """Return float32 samples at 16 kHz. The sound of a video file starts with its first frame."""
    if not is_video(path):
        return read_audio(path, filterbank.RATE)
    samples = read_soundtrack(path, filterbank.RATE)
    if samples is None:
        raise DataError("has no sound track", path=path, fix="Give the audio as a file of its own.")
    return samples


def count_samples(path: PathLike) -> int:
    """Return the length of `read_sound`, from the header where there is one to trust."""
    return len(read_sound(path)) if is_video(path) else audio_info(path).samples_at(filterbank.RATE)


def audio_frames(
    log_energies: np.ndarray, config: AVHubertTaskConfig, video_frames: int | None
) -> np.ndarray:
    """Stack the rows of `log_filterbank` to [T, F], fit them to the video, and normalise them."""
    rows = filterbank.stack_frames(log_energies, config.stack_order_audio)
    if video_frames is not None:
        rows = filterbank.fit_length(rows, video_frames)
    return filterbank.normalize_rows(rows) if config.normalize else rows.copy()


def scale_on_device(video: Tensor, grey_levels: Tensor, padding_mask: Tensor) -> Tensor:
    """Return the video of a batch made with `uint8_video` as it would be without, bit for bit."""
    scaled = torch.index_select(grey_levels, 0, video.reshape(-1).int()).view(video.shape)
    return scaled.masked_fill_(padding_mask[:, None, :, None, None], 0)
