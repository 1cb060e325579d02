"""The samples that an item's filterbank is made of, for the user's transform and for the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...api import Batch, integers, pad_batch
from ...formats.audio.clips import INT16_SCALE
from ...problems import ConfigError


def as_waveform(samples: Any) -> np.ndarray:
    """Return int16-scale samples as new float32 in [-1, 1]. Louder sound is scaled, not clipped."""
    samples = np.asarray(samples, np.float32)
    return samples / np.abs(samples).max(initial=INT16_SCALE)


def transformed(
    samples: Any, transform: Callable[..., Any], rng: np.random.Generator, item: str
) -> np.ndarray:
    """Pass int16-scale samples through a user's function of a waveform and a generator."""
    returned = transform(as_waveform(samples), rng)
    waveform = np.asarray(returned.detach() if torch.is_tensor(returned) else returned)
    if waveform.dtype.kind != "f" or waveform.shape != (len(samples),):
        found = f"{waveform.dtype} {list(waveform.shape)}" if waveform.ndim else repr(returned)
        raise ConfigError(
            f"waveform_transform turned float32 [{len(samples)}] into {found}",
            item=item,
            fix="Return as many float samples: the video and the labels are laid out for them.",
        )
    if not np.isfinite(waveform).all():
        raise ConfigError("waveform_transform gave samples that are NaN or infinite", item=item)
    return as_waveform(waveform.astype(np.float32) * INT16_SCALE) * INT16_SCALE


def collate_waveforms(
    waveforms: Sequence[Any], frames: Sequence[int], windows: Sequence[range], hop: int
) -> Batch:
    """Batch the samples under each item's window of frames. An uncropped item keeps them all."""
    parts = []
    for waveform, count, window in zip(waveforms, frames, windows):
        part = slice(None) if len(window) == count else slice(window.start * hop, window.stop * hop)
        parts.append(range(len(waveform))[part])
    lengths = integers(list(map(len, parts)))
    return {"waveform": pad_batch(waveforms, windows=parts), "waveform_lengths": lengths}
