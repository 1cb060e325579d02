"""Files of 68-point landmarks, as the original, Auto-AVSR and MuAViC store them."""

from __future__ import annotations

import math
import pickle
import posixpath
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...formats.binary import reading
from ...problems import DataError
from .alignment import NO_POINTS, POINTS_68

_TOLERATED_FRAMES = 3
_EXPECTED = "Store one item for each frame: None, or 68 rows of x and y."


class _Objects:
    """Stands in for NumPy's type of objects, with which a pickle could forge pointers."""

    def __setstate__(self, state: Any) -> None:
        pass


class _Array(np.ndarray):
    """An array of numbers, or of objects, which is how NumPy stores a list with None in it."""

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, content = state
        if isinstance(dtype, _Objects):
            if len(content) != math.prod(shape):
                raise pickle.UnpicklingError("an array's shape does not fit its content")
            dtype = np.dtype(object)
        super().__setstate__((version, shape, dtype, is_fortran, content))


def _dtype(*args: Any) -> np.dtype | _Objects:
    if (dtype := np.dtype(*args)).kind not in "iufO":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return _Objects() if dtype.kind == "O" else dtype


_NUMPY_BUILDERS = {
    "_reconstruct": lambda *_: _Array(0),
    "_frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "scalar": np.int32().__reduce__()[0],
    "ndarray": None,  # only ever the first argument of `_reconstruct`
    "dtype": _dtype,
}


class _ArrayUnpickler(pickle.Unpickler):
    """A pickle can call whatever it can name, so it gets only what builds arrays of numbers."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_BUILDERS:
            return _NUMPY_BUILDERS[name]
        if (module, name) == ("_codecs", "encode"):  # bytes, in protocol 2
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def landmark_files(folder: Path, utt_id: str) -> list[Path]:
    """Return those of `ID.pkl`, `ID.npy` and MuAViC's file for the whole talk that exist."""
    # The original moves LRS3's long talks when it cuts them.
    ids = [utt_id, f"short-{utt_id}"] if utt_id.startswith("pretrain/") else [utt_id]
    names = (f"{each}{suffix}" for each in ids for suffix in (".pkl", ".npy"))
    talks = (f"{posixpath.dirname(each)}.pkl" for each in ids)
    return [folder / name for name in (*names, *talks) if (folder / name).is_file()]


def read_points(folder: Path, utt_id: str, frames: int) -> np.ndarray | None:
    """Return complex [frames, 6] from `Template.reduce`, or None if no file has this id."""
    for path in landmark_files(folder, utt_id):
        with reading(path) as file:
            try:
                stored = _load_npy(file) if path.suffix == ".npy" else _ArrayUnpickler(file).load()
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
            points = np.tile(NO_POINTS, (frames, 1))
            for frame, shape in enumerate(stored[:frames]):
                points[frame] = _reduced(shape, frame)
            return points
    return None


def _load_npy(file: BinaryIO) -> Any:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    if is_first_version and np.lib.format.read_array_header_1_0(file)[2].hasobject:
        return _ArrayUnpickler(file).load()
    file.seek(0)
    return np.load(file)


def _reduced(shape: Any, frame: int) -> np.ndarray:
    if shape is None:
        return NO_POINTS
    try:
        pairs = np.asarray(shape, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"frame {frame} holds no numbers", fix=_EXPECTED) from error
    if pairs.shape != (68, 2):
        raise DataError(f"frame {frame} has the shape {list(pairs.shape)}", fix=_EXPECTED)
    points = POINTS_68.reduce(pairs[:, 0] + 1j * pairs[:, 1])
    # Some programs mark a frame without a face by NaN or by zeros.
    return points if np.isfinite(points).all() and points[1] != points[4] else NO_POINTS
