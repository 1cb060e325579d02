"""A toy formant synthesiser with a drawn mouth that follows the sound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage, signal

RATE = 16000
FPS = 25
FRAME_SIZE = 96
_CONTROL_STEP = 80  # samples between control points: 5 ms


class Voice(NamedTuple):
    pitch_hz: float
    formant_scale: float
    skin: int


class Phone(NamedTuple):
    f1: float
    f2: float
    f3: float
    voicing: float
    hiss: float
    mouth_open: float
    mouth_wide: float
    teeth: float


class Word(NamedTuple):
    text: str
    start: int
    end: int


VOICES = {
    "bass": Voice(95, 0.9, 120),
    "tenor": Voice(135, 1.0, 170),
    "alto": Voice(190, 1.1, 145),
    "soprano": Voice(250, 1.2, 190),
}
_PHONES = {
    "a": Phone(750, 1200, 2600, 1.0, 0.0, 1.0, 0.6, 0.0),
    "e": Phone(500, 1900, 2600, 0.9, 0.0, 0.6, 0.9, 0.0),
    "i": Phone(300, 2300, 3000, 0.8, 0.0, 0.3, 1.0, 0.0),
    "o": Phone(500, 850, 2500, 0.9, 0.0, 0.75, 0.2, 0.0),
    "u": Phone(320, 750, 2300, 0.8, 0.0, 0.35, 0.0, 0.0),
    "m": Phone(250, 1100, 2200, 0.3, 0.0, 0.0, 0.9, 0.0),
    "s": Phone(400, 1600, 2600, 0.0, 1.0, 0.35, 0.7, 1.0),
}
_REST = Phone(500, 1500, 2500, 0.0, 0.0, 0.05, 0.45, 0.0)
VOCABULARY = ("ma", "mi", "moe", "sa", "si", "su", "eso", "umo", "ais", "oim")


def speak(
    words: Sequence[str], voice: Voice, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[Word]]:
    """Samples in [-1, 1], uint8 frames [T, 96, 96], and each word's span in samples."""
    steps = [_REST] * int(rng.integers(20, 40))
    spans = []
    for word in words:
        start = len(steps)
        for letter in word:
            steps += [_PHONES[letter]] * int(rng.integers(22, 32))
        spans.append(Word(word, start * _CONTROL_STEP, len(steps) * _CONTROL_STEP))
        steps += [_REST] * int(rng.integers(10, 20))
    steps_per_frame = RATE // FPS // _CONTROL_STEP
    steps += [_REST] * (16 + -len(steps) % steps_per_frame)
    track = ndimage.uniform_filter1d(np.array(steps), 5, axis=0, mode="nearest")
    frames = _render_mouth(track[steps_per_frame // 2 :: steps_per_frame], voice, rng)
    return _synthesise(track, spans, voice, rng), frames, spans


def _synthesise(
    track: np.ndarray, spans: Sequence[Word], voice: Voice, rng: np.random.Generator
) -> np.ndarray:
    count = len(track) * _CONTROL_STEP
    # Pitch falls through the sentence, as it does in a statement.
    pitch = voice.pitch_hz * rng.uniform(0.95, 1.05) * np.linspace(1.15, 0.85, len(track))
    orders = np.arange(1, int(0.45 * RATE / pitch.max()))
    harmonics = pitch[:, None] * orders
    formants = track[:, :3] * voice.formant_scale
    resonance = sum(
        gain / (1 + ((harmonics - formants[:, [k]]) / width) ** 2)
        for k, (gain, width) in enumerate([(1.0, 110), (0.6, 140), (0.25, 200)])
    )
    loudness = resonance / np.linalg.norm(resonance, axis=1, keepdims=True) * track[:, [3]]
    phase = 2 * np.pi * np.cumsum(np.repeat(pitch, _CONTROL_STEP)) / RATE
    waves = np.sin((phase[:, None] * orders).astype(np.float32))
    voiced = np.einsum("nh,nh->n", np.repeat(loudness, _CONTROL_STEP, axis=0), waves)
    high_pass = signal.butter(4, 3800 * voice.formant_scale, "highpass", fs=RATE, output="sos")
    hiss = signal.sosfilt(high_pass, rng.normal(0, 0.5, count))
    speech = voiced + hiss * np.repeat(track[:, 4], _CONTROL_STEP)
    # The gate keeps all speech inside its word's span, so the boundaries are exact.
    gate = np.zeros(count)
    for word in spans:
        length = word.end - word.start
        gate[word.start : word.end] = signal.windows.tukey(length, 320 / length)
    return rng.uniform(0.15, 0.25) * speech * gate + rng.normal(0, 5e-4, count)


def _render_mouth(track: np.ndarray, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    frames = np.full((len(track), FRAME_SIZE, FRAME_SIZE), voice.skin, np.uint8)
    x, y = (FRAME_SIZE // 2 + int(shift) for shift in rng.integers(-3, 4, 2))
    for frame, shape in zip(frames, map(Phone._make, track)):
        width, height = round(12 + 20 * shape.mouth_wide), round(1 + 19 * shape.mouth_open)
        layers = [(width + 5, height + 6, voice.skin - 55), (width, height, 15 + 220 * shape.teeth)]
        for half_width, half_height, grey in layers:
            axes = (half_width, half_height)
            cv2.ellipse(frame, (x, y), axes, 0, 0, 360, (float(grey),), cv2.FILLED, cv2.LINE_AA)
    return frames
