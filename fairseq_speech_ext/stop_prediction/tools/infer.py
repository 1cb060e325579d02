"""Cutting a recording of any length into sentences."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ...formats.atomic import atomic_folder
from ...formats.audio.clips import audio_info, open_wav
from ...formats.audio.stream import AudioStream, stream_audio, stream_stored
from ...formats.kaldi.table import as_key
from ...formats.kaldi.wav_scp import Segment, write_segments, write_wav_scp
from ...problems import ConfigError, DataError, PathLike
from ...training.checkpoint import load_task_and_model
from ..config import StopPredictionTaskConfig
from ..data.features import log_mel, within_full_scale
from ..model.boundaries import pair_boundaries, pick_peaks

logger = logging.getLogger(__name__)

Span = tuple[float, float]
_NAME_BYTES = 200  # leaves room for the number and the suffix in a file name


def cut_recording(
    checkpoint: PathLike,
    recording: Path,
    out: Path,
    *,
    threshold: float | None = None,
    margin: float = 0.05,
    min_seconds: float = 0.0,
    max_seconds: float = math.inf,
    device: str = "cpu",
) -> list[Segment]:
    """Write `NAME-00000.wav` and so on, `segments` and `wav.scp` into the new folder `out`."""
    if not (0 <= margin < math.inf and 0 <= min_seconds <= max_seconds):
        raise ConfigError("expected --margin >= 0 and 0 <= --min-seconds <= --max-seconds")
    overrides = {} if threshold is None else {"boundary_threshold": threshold}
    task, model = load_task_and_model(checkpoint)
    if not isinstance(task.cfg, StopPredictionTaskConfig):
        raise DataError("was not trained on the task stop_prediction", path=checkpoint)
    config = task.cfg.resolve({**vars(task.cfg), **overrides})
    name = os.fsencode(as_key(recording.stem))[:_NAME_BYTES].decode(errors="ignore") or "recording"
    with atomic_folder(out) as folder:
        write_wav_scp(folder / "wav.scp", [(name, recording)])
        found = find_sentences(model.to(device), config, recording, margin)
        spans = [(start, end) for start, end in found if min_seconds <= end - start <= max_seconds]
        if not found:
            logger.warning("%s: found no boundary; a lower --threshold finds more", recording)
        elif len(spans) < len(found):
            logger.warning("left out %d sentences for their length", len(found) - len(spans))
        segments = [Segment(f"{name}-{row:05d}", name, *span) for row, span in enumerate(spans)]
        write_segments(folder / "segments", segments)
        _copy_sentences(recording, segments, folder)
    return segments


def find_sentences(
    model: Any, config: StopPredictionTaskConfig, recording: PathLike, margin: float = 0.0
) -> list[Span]:
    """Seconds, on whole samples. `margin` widens each, but not past the middle of a pause."""
    info = audio_info(recording)
    # Only slots above the threshold are kept: a few for each sentence.
    slots: tuple[list[int], ...] = ([], [])
    scores: tuple[list[float], ...] = ([], [])
    done = 0
    progress = tqdm(total=math.ceil(info.samples / info.rate), unit="s", disable=None)
    with progress, stream_audio(recording, config.sample_rate) as stream:
        for block in score_windows(model, config, stream, recording):
            for kind, row in enumerate(block):
                high = np.flatnonzero(row > config.boundary_threshold)
                slots[kind].extend((done + high).tolist())
                scores[kind].extend(row[high].tolist())
            done += block.shape[1]
            progress.update(math.ceil(done * config.slot_seconds) - progress.n)
    starts, ends = (pick_peaks(np.array(slots[k], int), np.array(scores[k])) for k in (0, 1))
    seconds = min(stream.decoded / config.sample_rate, info.samples / info.rate)
    times = np.reshape(pair_boundaries(starts, ends, done), (-1, 2)) * config.slot_seconds
    limits = [0.0, *((times[:-1, 1] + times[1:, 0]) / 2), seconds]
    spans = [
        (round(max(start - margin, low) * info.rate), round(min(end + margin, high) * info.rate))
        for (start, end), low, high in zip(times, limits, limits[1:])
    ]
    return [(start / info.rate, end / info.rate) for start, end in spans if start < end]


def score_windows(
    model: Any, config: StopPredictionTaskConfig, stream: AudioStream, path: PathLike
) -> Iterator[np.ndarray]:
    """Start and end probabilities, [2, slots], in consecutive pieces that cover the recording.

    Windows are as long as in training and overlap by half; the last one ends with the recording.
    Each slot gets its score from the window whose middle is nearest.
    """
    size, slot = config.slot_count(config.max_mel_frames), config.slot_samples
    step, device = max(1, size // 2), next(model.parameters()).device
    first = done = 0
    while len(ahead := stream[first * slot : (first + step) * slot + config.window_samples]):
        mel = log_mel(within_full_scale(ahead[: config.window_samples], path), config)
        with torch.inference_mode():
            mels = torch.from_numpy(mel)[None].to(device)
            logits = model(mels=mels, lengths=torch.tensor([mel.shape[1]], device=device))
            scores = torch.cat(logits).float().sigmoid().cpu().numpy()
        advance = min(step, -(-len(ahead) // slot) - size)
        if advance <= 0:
            yield scores[:, done - first :]
            return
        seam = (size + advance) // 2
        yield scores[:, done - first : seam]
        first, done = first + advance, first + seam


def _copy_sentences(recording: Path, segments: list[Segment], folder: Path) -> None:
    """The recording's own samples, with its rate and channels."""
    _, rate, channels = audio_info(recording)
    with stream_stored(recording) as (stream, subtype):
        for name, _, start, end, _ in segments:
            first, last = round(start * rate), round(end * rate)
            with open_wav(folder / f"{name}.wav", rate, channels, subtype) as wav:
                for begin in range(first, last, 10 * rate):
                    wav.write(stream[begin : min(begin + 10 * rate, last)])
