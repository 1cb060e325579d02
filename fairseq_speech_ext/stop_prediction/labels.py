"""`NAME_se.pth`: a clip's sentence starts and ends, as sample offsets at the clip's own rate."""

from __future__ import annotations

import os
import reprlib
from typing import Any

import numpy as np
import torch

from ..errors import DataError, PathLike
from ..formats.atomic import atomic_file
from ..formats.tensors import read_torch_file

_LAYOUT = "Save two lists of sample offsets: torch.save((starts, ends), path)."
_LARGEST_OFFSET = 2**40  # beyond any recording, and safe to multiply by a sample rate


def label_path(clip: PathLike) -> str:
    return f"{os.path.splitext(clip)[0]}_se.pth"


def read_offsets(path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Starts and ends, each int64."""
    pair = _untensored(read_torch_file(path))
    lists = [_untensored(part) for part in pair] if isinstance(pair, (tuple, list)) else []
    if len(lists) != 2 or not all(isinstance(part, (tuple, list)) for part in lists):
        raise DataError(
            f"holds {reprlib.repr(pair)}, expected the pair (starts, ends)", path=path, fix=_LAYOUT
        )
    return _offsets(lists[0], "start", path), _offsets(lists[1], "end", path)


def write_offsets(path: PathLike, starts: np.ndarray, ends: np.ndarray) -> None:
    # Given a path, torch would store the temporary name in the file.
    with atomic_file(path) as partial, open(partial, "wb") as stream:
        torch.save((starts.tolist(), ends.tolist()), stream)


def _untensored(value: Any) -> Any:
    return value.tolist() if torch.is_tensor(value) else value


def _offsets(values: Any, kind: str, path: PathLike) -> np.ndarray:
    values = list(map(_untensored, values))
    for value in values:
        if type(value) not in (int, float) or value % 1:
            raise DataError(
                f"found the {kind} {reprlib.repr(value)}, expected a whole number of samples",
                path=path,
                fix="Multiply seconds by the clip's sample rate, and round.",
            )
        if not 0 <= value < _LARGEST_OFFSET:
            raise DataError(
                f"found the {kind} {reprlib.repr(value)}, which lies outside the clip",
                path=path,
                fix="Leave it out; offsets count samples from the start of the clip.",
            )
    return np.array(values, np.int64)
