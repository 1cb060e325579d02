"""One pass through a recording of any length, which keeps a few numbers for each slot."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ....formats.audio.clips import open_clip
from ....formats.audio.stream import AudioStream, stream_clip
from ....problems import DataError, PathLike
from ...config import StopPredictionTaskConfig
from ...data.features import log_mel, within_full_scale
from .sound import slot_levels, stray_noises, stream_sound


class Scan(NamedTuple):
    scores: np.ndarray
    """Start and end probabilities, [2, slots]."""
    level: np.ndarray
    """Decibels of full scale, [slots]."""
    sound: np.ndarray
    """Whether a slot may hold speech, [slots]."""
    slot_seconds: float
    seconds: float
    strays: tuple[slice, ...] = ()
    """The slots of stray noises, which do not count as sound."""


def scan_recording(model: Any, config: StopPredictionTaskConfig, path: PathLike) -> Scan:
    """Find a recording's sound, and score each slot with the model, if there is one."""
    scores: list[np.ndarray] = []
    level: list[np.ndarray] = []

    def levels() -> Iterator[np.ndarray]:
        for block in _windows(model, config, stream, path):
            scores.append(block[:2].copy())
            level.append(block[2].astype(np.float16))
            progress.update(stream.decoded // config.sample_rate - progress.n)
            yield block[2:]

    with stream_clip(open_clip(path), config.sample_rate) as (stream, length):
        if not length:
            raise DataError(f"is shorter than a sample at {config.sample_rate} Hz", path=path)
        seconds = length / config.sample_rate
        with tqdm(total=math.ceil(seconds), unit="s", disable=None, leave=False) as progress:
            sound = list(stream_sound(levels(), config.slot_seconds))
    scan = Scan(np.hstack(scores), np.hstack(level), np.hstack(sound), config.slot_seconds, seconds)
    strays = tuple(stray_noises(scan.sound, scan.level, scan.slot_seconds))
    for stray in strays:
        scan.sound[stray] = False
    return scan._replace(strays=strays)


def _windows(
    model: Any, config: StopPredictionTaskConfig, stream: AudioStream, path: PathLike
) -> Iterator[np.ndarray]:
    """Yield chunks [values, slots] of start and end probabilities, and then `slot_levels`.

    Windows are as long as in training and overlap by half; the last one ends with the recording.
    Each slot gets its values from the window whose middle is nearest.
    """
    size, slot = config.slot_count(config.max_mel_frames), config.slot_samples
    step, first, done = max(1, size // 2), 0, 0
    while len(ahead := stream[first * slot : (first + step) * slot + config.window_samples]):
        samples = within_full_scale(ahead[: config.window_samples], path)
        mel = log_mel(samples, config)
        levels = slot_levels(samples, mel, config)
        scores = np.zeros_like(levels[:2]) if model is None else _predict(model, mel)
        values = np.vstack([scores, levels])
        advance = min(step, -(-len(ahead) // slot) - size)
        if advance <= 0:
            yield values[:, done - first :]
            return
        seam = (size + advance) // 2
        yield values[:, done - first : seam]
        first, done = first + advance, first + seam


@torch.inference_mode()
def _predict(model: Any, mel: np.ndarray) -> np.ndarray:
    device = next(model.parameters()).device
    mels = torch.from_numpy(mel)[None].to(device)
    logits = model(mels=mels, lengths=torch.tensor([mel.shape[1]], device=device))
    return torch.cat(logits).float().sigmoid().nan_to_num().cpu().numpy()
