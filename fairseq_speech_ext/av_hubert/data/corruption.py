"""Damage to a stretch of mouth frames: occlusion, blur, pixel noise and frozen frames."""

from __future__ import annotations

import cv2
import numpy as np

from ..config import AVHubertTaskConfig

# Standard deviations at a strength of 1.
_BLUR_SHARE_OF_SIDE = 0.1
_NOISE_GREY_LEVELS = 100


def corrupt(frames: np.ndarray, config: AVHubertTaskConfig, rng: np.random.Generator) -> None:
    """Damage uint8 [T, S, S] in place. Every kind meets the same frames under one generator."""
    is_chosen, kind, place = rng.random(3)
    count = round(config.corruption_share * len(frames))
    if count and is_chosen < config.corruption_prob:
        start, kinds = int(place * (len(frames) - count + 1)), config.video_corruptions
        damage = _KINDS[kinds[int(kind * len(kinds))]]
        damage(frames[start : start + count], config.corruption_strength, rng)


def _occlude(frames: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    side = round(frames.shape[1] * strength**0.5)
    top, left = rng.integers(frames.shape[1] - side, size=2, endpoint=True)
    frames[:, top : top + side, left : left + side] = rng.integers(256)


def _blur(frames: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    sigma = strength * _BLUR_SHARE_OF_SIDE * frames.shape[1]
    for frame in frames:
        cv2.GaussianBlur(frame, (0, 0), sigma, dst=frame)


def _add_noise(frames: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    noise = strength * _NOISE_GREY_LEVELS * rng.standard_normal(frames.shape, np.float32)
    frames[:] = np.rint(frames + noise).clip(0, 255)


def _freeze(frames: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    frames[1:] = frames[0]


_KINDS = {"occlusion": _occlude, "blur": _blur, "pixel_noise": _add_noise, "freeze": _freeze}
