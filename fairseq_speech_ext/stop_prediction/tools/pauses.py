"""Finding the speech in a recording of one sentence, and putting pauses between sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ...problems import DataError, PathLike

_FRAME_SECONDS = 0.01
_CLICK_FRAMES = 7  # the median over this many frames ignores lip noise and mouse clicks
_ROOM_TONE_FRAMES = 15
_RUMBLE_HZ = 100
_SPEECH_RANGE_DB, _ABOVE_NOISE_DB, _SURELY_SPEECH_DB = 30, 10, 15


class Sentence(NamedTuple):
    before: np.ndarray
    speech: np.ndarray
    after: np.ndarray
    room_tone: np.ndarray

    def lead_in(self, length: int) -> np.ndarray:
        return _fitted(self.before[::-1], self.room_tone, length)[::-1]

    def lead_out(self, length: int) -> np.ndarray:
        return _fitted(self.after, self.room_tone, length)


def without_rumble(samples: np.ndarray, rate: int) -> np.ndarray:
    high_pass = scipy.signal.butter(2, _RUMBLE_HZ, "highpass", fs=rate, output="sos")
    return scipy.signal.sosfilt(high_pass, samples)


def find_speech(samples: np.ndarray, rate: int, path: PathLike) -> Sentence:
    """Part a recording into its speech and the quiet on either side, by loudness."""
    frame = round(_FRAME_SECONDS * rate)
    count = len(samples) // frame
    if count < _CLICK_FRAMES or not np.ptp(samples):
        raise DataError(
            f"holds no speech: its {len(samples) / rate:.3f} s are too short or silent",
            path=path,
            fix="Move it out of the folder.",
        )
    frames = without_rumble(samples[: count * frame], rate).reshape(count, frame)
    power = np.square(frames).mean(axis=1) + 1e-12
    level = scipy.ndimage.median_filter(10 * np.log10(power), _CLICK_FRAMES, mode="reflect")
    peak, noise = level.max(), np.percentile(level, 5)
    threshold = np.clip(noise + _ABOVE_NOISE_DB, peak - _SPEECH_RANGE_DB, peak - _SURELY_SPEECH_DB)
    loud = np.flatnonzero(level >= threshold)
    start, end = loud[0] * frame, (loud[-1] + 1) * frame

    width = min(_ROOM_TONE_FRAMES, count)
    loudest = np.lib.stride_tricks.sliding_window_view(power, width).max(axis=1)
    quietest = int(loudest.argmin())
    tone = samples[quietest * frame : (quietest + width) * frame]
    # A tightly cut recording has no quiet stretch, and looping its speech would be no pause.
    excess_db = max(0, 10 * np.log10(loudest[quietest]) - (threshold - _ABOVE_NOISE_DB / 2))
    tone = tone * np.float32(10 ** (-excess_db / 20))
    return Sentence(samples[:start], samples[start:end], samples[end:], tone)


def join(
    sentences: Sequence[Sentence], pauses: Sequence[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the joined samples, and the starts and ends of the sentences in them.

    `pauses[i]` samples come before sentence i, and the last pause closes the passage.
    Digital silence would give the boundaries away. So a pause is what the two recordings hold
    beside their speech, breaths included, lengthened with their room tone where that is too short.
    """
    parts = [sentences[0].lead_in(pauses[0]), sentences[0].speech]
    for earlier, later, pause in zip(sentences, sentences[1:], pauses[1:]):
        # The seam falls where both sides still have sound of their own, if there is such a place.
        limits = np.clip([len(earlier.after), pause - len(later.before)], 0.2 * pause, 0.8 * pause)
        seam = int(rng.uniform(*sorted(limits)))
        parts += [np.r_[earlier.lead_out(seam), later.lead_in(pause - seam)], later.speech]
    parts.append(sentences[-1].lead_out(pauses[-1]))
    edges = np.cumsum([len(part) for part in parts[:-1]])
    return np.concatenate(parts), edges[0::2], edges[1::2]


def _fitted(margin: np.ndarray, tone: np.ndarray, length: int) -> np.ndarray:
    missing = max(0, length - len(margin))
    return np.concatenate([margin, np.pad(tone, (0, missing), mode="reflect")])[:length]
