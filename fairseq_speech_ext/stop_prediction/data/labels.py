"""`NAME_se.pth`: a clip's sentence starts and ends, as sample offsets at the clip's own rate."""

from __future__ import annotations

import io
import os
import reprlib
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from ...formats.arrays.npy import extent
from ...formats.arrays.tensors import read_torch_file
from ...formats.atomic import write_bytes
from ...formats.limits import MAX_BOUNDARIES
from ...problems import DataError, PathLike

_LAYOUT = "Save two lists of sample offsets: torch.save((starts, ends), path)."
_LARGEST_OFFSET = 2**40  # beyond any recording, and safe to multiply by a sample rate


def label_path(clip: PathLike) -> str:
    return f"{os.path.splitext(clip)[0]}_se.pth"


class _Brief(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        """Printing a broadcast tensor, or a dict that holds one, can take for ever."""
        plain = value is None or type(value) in (bool, float)
        return repr(value) if plain else f"a {type(value).__name__}"


def read_offsets(path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Return a file's sentence starts and ends, each as int64."""
    pair = _untensored(read_torch_file(path), 2 * MAX_BOUNDARIES)
    is_pair = isinstance(pair, (tuple, list)) and len(pair) == 2
    lists = [_untensored(part, MAX_BOUNDARIES) for part in pair] if is_pair else [None]
    if not all(isinstance(part, (tuple, list)) and len(part) <= MAX_BOUNDARIES for part in lists):
        raise DataError(
            f"holds {_Brief().repr(pair)}, expected the pair (starts, ends) with at most "
            f"{MAX_BOUNDARIES} of each",
            path=path,
            fix=_LAYOUT,
        )
    return _offsets(lists[0], "start", path), _offsets(lists[1], "end", path)


def write_offsets(path: PathLike, starts: np.ndarray, ends: np.ndarray) -> None:
    content = io.BytesIO()  # torch would store a file's temporary name, and hide a full disk
    torch.save((starts.tolist(), ends.tolist()), content)
    write_bytes(path, content.getvalue())


def _untensored(value: Any, most: int) -> Any:
    """Turn a small, plain tensor into a list. Any other stays one, and is then refused."""
    with suppress(RuntimeError):
        if torch.is_tensor(value) and value.ndim <= 2 and extent(value.shape) <= most:
            return value.tolist()
    return value


def _offsets(values: Any, kind: str, path: PathLike) -> np.ndarray:
    values = [_untensored(value, 1) for value in values]
    for value in values:
        if type(value) not in (int, float) or value % 1:
            raise DataError(
                f"found the {kind} {_Brief().repr(value)}, expected a whole number of samples",
                path=path,
                fix="Multiply seconds by the clip's sample rate, and round.",
            )
        if not 0 <= value < _LARGEST_OFFSET:
            raise DataError(
                f"found the {kind} {_Brief().repr(value)}, which lies outside the clip",
                path=path,
                fix="Leave it out; offsets count samples from the start of the clip.",
            )
    return np.array(values, np.int64)
