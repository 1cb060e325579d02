"""Ready 68-point landmarks, as the original, Auto-AVSR and MuAViC store them."""

from __future__ import annotations

import pickle
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.binary import reading
from ...problems import DataError
from .alignment import NO_FACE, POINTS_68, FaceTrack
from .face_video import FaceVideo
from .talks import Segment

_TOLERATED_FRAMES = 3
_EXPECTED = "Store one item for each frame: None, or 68 rows of x and y."
_NUMPY_BUILDERS = {
    "_reconstruct": np.empty(0).__reduce__()[0],
    "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "scalar": np.int32().__reduce__()[0],
    "ndarray": np.ndarray,
    "dtype": lambda *args: _numeric(np.dtype(*args)),
}


class _ArrayUnpickler(pickle.Unpickler):
    """A pickle can call whatever it can name, so it gets only what builds arrays of numbers."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_BUILDERS:
            return _NUMPY_BUILDERS[name]
        if (module, name) == ("_codecs", "encode"):  # bytes, in protocol 2
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def _numeric(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "iuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


def landmark_files(folder: Path, utt_id: str) -> list[Path]:
    """Return those of `ID.pkl`, `ID.npy` and MuAViC's file for the whole talk that exist."""
    # The original moves LRS3's long talks when it cuts them.
    ids = [utt_id, f"short-{utt_id}"] if utt_id.startswith("pretrain/") else [utt_id]
    names = (f"{each}{suffix}" for each in ids for suffix in (".pkl", ".npy"))
    talks = (f"{posixpath.dirname(each)}.pkl" for each in ids)
    return [folder / name for name in (*names, *talks) if (folder / name).is_file()]


def read_landmarks(
    folder: Path, utt_id: str | None, segments: Sequence[Segment], video: FaceVideo
) -> tuple[list[FaceTrack], int]:
    """Return a track for each segment, and the video's length at 25 fps.

    The landmarks are those of the whole video `utt_id`, at its own rate, or else each segment's.
    """
    frames, shown = video.frame_numbers()
    whole = None if utt_id is None else _points(folder, utt_id, frames)
    tracks = []
    for segment in segments:
        own = shown[segment.frames]
        points = _points(folder, segment.utt_id, len(own)) if whole is None else whole[own]
        if points is None:
            fix = f"Add {segment.utt_id}.pkl, or remove {video.path}."
            raise DataError("has no landmarks", path=folder, item=segment.utt_id, fix=fix)
        tracks.append(FaceTrack(points, ~np.isnan(points[:, 0]), POINTS_68))
    return tracks, len(shown)


def _points(folder: Path, utt_id: str, frames: int) -> np.ndarray | None:
    for path in landmark_files(folder, utt_id):
        with reading(path) as file:
            try:
                stored = np.load(file) if path.suffix == ".npy" else _ArrayUnpickler(file).load()
            except Exception as error:  # a damaged pickle can raise nearly anything
                raise DataError(f"cannot be read as landmarks ({error})", fix=_EXPECTED) from error
            if isinstance(stored, dict):
                if posixpath.basename(utt_id) not in stored:
                    continue
                stored = stored[posixpath.basename(utt_id)]
            if not (isinstance(stored, (list, tuple)) or getattr(stored, "ndim", 0) > 0):
                raise DataError(f"holds one {type(stored).__name__}", fix=_EXPECTED)
            if len(stored) and abs(len(stored) - frames) > _TOLERATED_FRAMES:
                problem = f"has landmarks for {len(stored)} frames, but the video has {frames}"
                raise DataError(problem, item=utt_id, fix="Check that they belong together.")
            points = np.tile(NO_FACE, (frames, 1))
            for frame, shape in enumerate(stored[:frames]):
                points[frame] = _reduced(shape, frame)
            return points
    return None


def _reduced(shape: Any, frame: int) -> np.ndarray:
    if shape is None:
        return NO_FACE
    try:
        pairs = np.asarray(shape, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"frame {frame} holds no numbers", fix=_EXPECTED) from error
    if pairs.shape != (68, 2):
        raise DataError(f"frame {frame} has the shape {list(pairs.shape)}", fix=_EXPECTED)
    points = POINTS_68.reduce(pairs[:, 0] + 1j * pairs[:, 1])
    # Some programs mark a frame without a face by NaN or by zeros.
    return points if np.isfinite(points).all() and points[1] != points[4] else NO_FACE
