"""What each kernel does. The C code in `c/` has the same functions, and is tested against these.

`out` is contiguous in its last axis, and unless a function says otherwise, in all.
"""

from __future__ import annotations

import mmap
import os

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

DESCRIPTION = "NumPy, because the C extension is not built"

_SINGLE_THREAD_PIXELS = 1 << 17  # OpenCV starts threads for a look-up of twice as many
_KNOTS = (0, 64, 192, 255)  # the bytes of a Kaldi `CM` matrix that stand for a column's knots
_KNOT_WEIGHTS = np.array([np.interp(np.arange(256), _KNOTS, row) for row in np.eye(4)])


def seed_words(entropy: int) -> bytes:
    """Return the state that `PCG64(entropy)` starts from, for an entropy below 2**64."""
    return np.random.SeedSequence(entropy).generate_state(4, np.uint64).tobytes()


def grey_level_table(mean: float, std: float) -> np.ndarray:
    """Return (level / 255 - mean) / std for all 256 grey levels, computed in float64."""
    return ((np.arange(256) / 255 - mean) / std).astype(np.float32)


def crop_frames(
    out: np.ndarray, frames: np.ndarray, top: int, left: int, mirror: bool, mean: float, std: float
) -> None:
    """Fill `out` [T, S, S] from contiguous uint8 [T, H, W].

    `out` is uint8, or float32 for the values of `grey_level_table`.
    """
    levels = out if out.dtype == np.uint8 else np.empty(out.shape, np.uint8)
    (count, size, _), (_, height, width) = out.shape, frames.shape
    if not out.size:
        return
    # With a line as one element, NumPy makes one call for each frame and not for each line.
    line, start = f"V{size}", top * width + left
    lines = np.ndarray((count, size), line, frames, start, (height * width, width))
    np.ndarray((count, size), line, levels)[:] = lines
    if mirror:
        cv2.flip(levels.reshape(-1, size), 1, levels.reshape(-1, size))
    if levels is not out:
        table = grey_level_table(mean, std)
        for start in range(0, out.size, _SINGLE_THREAD_PIXELS):
            piece = slice(start, start + _SINGLE_THREAD_PIXELS)
            cv2.LUT(levels.reshape(1, -1)[:, piece], table, out.reshape(1, -1)[:, piece])


def normalize_rows(rows: np.ndarray) -> None:
    """Give every row of float32 [T, F] zero mean and unit variance. A row of zeros stays zero."""
    width = np.float32(rows.shape[1])  # `mean` costs more in Python than in arithmetic
    rows -= np.add.reduce(rows, 1, keepdims=True) / width
    rows /= np.sqrt(np.add.reduce(np.square(rows), 1, keepdims=True) / width + np.float32(1e-5))


def scaled_log(
    out: np.ndarray, values: np.ndarray, gain: float, floor: float, mean: float, std: float
) -> None:
    """Write `(ln(gain * values + floor) - mean) / std` for float32 [M, T], with any strides.

    The values are not negative, and `floor` is positive.
    """
    np.multiply(values, gain, out=out)
    out += floor
    np.log(out, out=out)
    out -= mean
    out *= 1 / std


def scale_samples(out: np.ndarray, samples: np.ndarray, factor: float) -> None:
    """Fill float32 `out` [N] with int16 samples [N] times a factor."""
    np.multiply(samples, np.float32(factor), out=out)


def read_rows(
    out: np.ndarray,
    file: int,
    offset: int,
    rows: np.ndarray,
    order: np.ndarray,
    divisor: float,
    mapping: mmap.mmap | None = None,
) -> bool:
    """Fill `out` [N, D] with these `rows` (int64) of the table at `offset` of an open file.

    `order` is `rows.argsort()`. float32 values are divided by `divisor`, and the result says
    whether all are finite. Other types are only copied. Raises EOFError if the file ends early.
    The whole file's `mapping` only makes the C code faster.
    """
    memory, size = out.reshape(-1).view(np.uint8).data, out.shape[1] * out.itemsize
    for place, start in zip((size * order).tolist(), (offset + size * rows[order]).tolist()):
        if os.preadv(file, [memory[place : place + size]], start) < size:
            raise EOFError
    if out.dtype != np.float32:
        return True
    out /= np.float32(divisor)
    return bool(np.isfinite(out).all())


def window_frames(out: np.ndarray, signal: np.ndarray, hop: int, window: np.ndarray) -> None:
    """Start each row of `out` [T, N] with a frame of `signal` times `window`. All are float32."""
    frames = sliding_window_view(signal, len(window))[::hop]
    np.multiply(frames[: len(out)], window, out[:, : len(window)])


def sum_bands(
    out: np.ndarray,
    parts: np.ndarray,
    power: int,
    weights: np.ndarray,
    firsts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Write weighted sums of |bin| ** `power` (1 or 2) into float32 [bands, T] with any strides.

    `parts` [T, 2 * bins] is each bin's real and imaginary part. Row n of `weights` [R, 8] is for
    the bins from `firsts[n]` on, and a band's rows stop before `ends[band]`. Both are int64.
    """
    bins = (firsts[:, None] + np.arange(weights.shape[1])).clip(max=parts.shape[1] // 2 - 1)
    spectrum = np.abs(parts.view(np.complex64)[:, : 1 + bins.max(initial=0)])
    if power == 2:
        spectrum *= spectrum
    starts = np.append(0, ends[:-1]) * weights.shape[1]
    by_bin, rows, bags, factors = map(
        torch.from_numpy, (cv2.transpose(spectrum), bins.ravel(), starts, weights.ravel())
    )
    # A weighted sum of some rows for each band, and faster than SciPy's sparse product.
    out[:] = torch.embedding_bag(by_bin, rows, bags, False, 0, False, factors)[0].numpy()


def expand_columns(out: np.ndarray, codes: np.ndarray, start: int, knots: np.ndarray) -> None:
    """Fill float32 `out` [T, W] with the rows from `start` on of a compressed Kaldi matrix.

    `codes` is its uint8 [W, H], and `knots` each column's four float32 values.
    """
    levels = (knots @ _KNOT_WEIGHTS).astype(np.float32)
    places = codes[:, start : start + len(out)].T + 256 * np.arange(len(codes))
    levels.take(places, out=out, mode="clip")  # "raise" adds a copy
