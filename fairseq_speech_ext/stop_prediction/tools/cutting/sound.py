"""Telling sound from silence and room noise, without a model.

Room noise is steady and speech is not. So each band is compared with its own background, which
follows the room as it changes, and a quiet voice counts as much as a loud one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import scipy

from ...config import StopPredictionTaskConfig
from ..pauses import without_rumble

_BANDS = 8
_BAND_RANGE_DB = 40  # below the strongest band, a lossy codec switches bands on and off
_SILENT_DB, _LOUDER_THAN_A_ROOM_DB = -85, -25  # of full scale
_FAINT_DB, _CLEAR_DB, _STRONG_DB = 5, 8, 25  # above the background
_STRAY_ABOVE_ROOM_DB, _STRAY_BELOW_SPEECH_DB = 15, 20
_NOISY_DB = 20  # from the pauses to loud speech
# In seconds:
_STEADY = 3.0  # a level that is held for this long is background
_CLICK = 0.14  # clear sound lasts this long
_REACH = 0.3  # faint sound counts this near to clear sound
_FADE, _WEAK_FADE = 0.1, 0.4  # speech goes on under the noise, and longer if none of it is strong
_STRAY_LENGTH, _STRAY_DISTANCE = 2.0, 1.0
_CONTEXT, _CHUNK = 2 * _STEADY, 120.0


def slot_levels(
    samples: np.ndarray, mel: np.ndarray, config: StopPredictionTaskConfig
) -> np.ndarray:
    """Return decibels [1 + bands, slots]: the whole level of each slot, then its wide bands."""
    frames, hop = config.label_compaction, config.hop_length
    slots, samples = config.slot_count(mel.shape[1]), without_rumble(samples, config.sample_rate)
    padded = np.pad(samples, (0, max(0, slots * frames * hop - len(samples))), mode="reflect")
    power = padded[: slots * frames * hop].reshape(slots, -1).var(axis=1)
    decibels = np.pad(mel, ((0, 0), (0, -mel.shape[1] % frames)), mode="edge") * (20 / np.log(10))
    decibels = np.maximum(decibels, decibels.max(axis=0) - _BAND_RANGE_DB)
    bands = np.array_split(decibels.reshape(len(mel), slots, frames), min(_BANDS, len(mel)))
    rows = [10 * np.log10(power + 1e-12), *(band.mean(axis=(0, 2)) for band in bands)]
    return np.array(rows, np.float32)


def find_sound(levels: np.ndarray, slot_seconds: float) -> np.ndarray:
    """Return whether each slot of `slot_levels` may hold speech."""

    def around(seconds: float) -> int:
        return 2 * round(seconds / slot_seconds) + 1

    whole, bands = levels[0], levels[1:]
    smooth = scipy.ndimage.median_filter(bands, (1, around(_CLICK / 2)))
    background = scipy.ndimage.grey_opening(smooth, (1, around(_STEADY / 2)))
    audible, loud = whole > _SILENT_DB, whole > _LOUDER_THAN_A_ROOM_DB
    excess = (smooth - background).max(axis=0)
    clear = loud | (audible & (excess > _CLEAR_DB))
    faint = (bands - background).max(axis=0) > _FAINT_DB
    sound = clear | (faint & audible & scipy.ndimage.maximum_filter1d(clear, around(_REACH)))
    weak = clear & (scipy.ndimage.maximum_filter1d(excess, around(_STEADY / 2)) < _STRONG_DB)
    sound = scipy.ndimage.maximum_filter1d(sound, around(_FADE))
    return audible & (sound | scipy.ndimage.maximum_filter1d(weak, around(_WEAK_FADE)))


def stream_sound(blocks: Iterable[np.ndarray], slot_seconds: float) -> Iterator[np.ndarray]:
    """Yield `find_sound` of consecutive blocks, as if they were joined, in chunks of any size."""
    context, chunk = round(_CONTEXT / slot_seconds), round(_CHUNK / slot_seconds)
    held, done = None, 0
    for block in blocks:
        held = block if held is None else np.hstack([held, block])
        if held.shape[1] > chunk:
            yield find_sound(held, slot_seconds)[done:-context]
            held, done = held[:, -2 * context :], context
    if held is not None:
        yield find_sound(held, slot_seconds)[done:]


def stray_noises(sound: np.ndarray, level: np.ndarray, slot_seconds: float) -> Iterator[slice]:
    """Yield creaks and breaths in long pauses: short, alone, and far quieter than the speech."""
    if not sound.any():
        return
    apart, speech = round(_STRAY_DISTANCE / slot_seconds), np.percentile(level[sound], 95)
    runs = sound_runs(sound)
    for group in np.split(runs, np.flatnonzero(runs[1:, 0] - runs[:-1, 1] >= apart) + 1):
        first, last = int(group[0, 0]), int(group[-1, 1])
        if np.diff(group).sum() * slot_seconds < _STRAY_LENGTH:
            room = np.median(level[max(0, first - apart) : last + apart])
            limit = min(room + _STRAY_ABOVE_ROOM_DB, speech - _STRAY_BELOW_SPEECH_DB)
            if level[first:last].max() < limit:
                yield slice(first, last)


def is_noisy(sound: np.ndarray, level: np.ndarray) -> bool:
    """Return whether the pauses are so loud that a soft word may have been taken for one."""
    if sound.all() or not sound.any():
        return False
    return bool(np.percentile(level[sound], 95) - np.median(level[~sound]) < _NOISY_DB)


def sound_runs(sound: np.ndarray) -> np.ndarray:
    """Return [runs, 2]: the first slot of each run, and the one after its last."""
    return np.flatnonzero(np.diff(sound, prepend=False, append=False)).reshape(-1, 2)
