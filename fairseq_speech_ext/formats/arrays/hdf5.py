"""Datasets that lie in an HDF5 file itself. The format can also point into any other file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...problems import DataError, import_extra
from ..binary import REPLACE, require_plausible, require_readable

_MAX_SOFT_LINKS = 16  # HDF5's own limit


class Dataset(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[int, int], np.ndarray]


@contextmanager
def open_datasets(source: Any, names: Sequence[str]) -> Iterator[list[Dataset]]:
    """Open the named datasets of an HDF5 file, which `source` gives as a path or a stream."""
    h5py = import_extra("h5py", "hdf5")
    with _damage_named():
        file = h5py.File(source, "r")
    with file:
        with _damage_named():
            datasets = [_describe(_find(h5py, file, name), name) for name in names]
        yield datasets


def _find(h5py: Any, file: Any, name: str) -> Any:
    """Find a dataset step by step, because HDF5 would open an external link on the way."""
    node, steps, followed = file.id, name.encode().split(b"/"), 0
    while steps:
        if (step := steps.pop(0)) in (b"", b"."):
            continue
        if not (isinstance(node, h5py.h5g.GroupID) and node.links.exists(step)):
            node = None
            break
        kind = node.links.get_info(step).type
        if kind == h5py.h5l.TYPE_HARD:
            node = h5py.h5o.open(node, step)
        elif kind == h5py.h5l.TYPE_SOFT and (followed := followed + 1) <= _MAX_SOFT_LINKS:
            target = node.links.get_val(step)
            node, steps = file.id if target.startswith(b"/") else node, target.split(b"/") + steps
        else:
            raise _elsewhere(name)
    if not isinstance(node, h5py.h5d.DatasetID):
        held = ", ".join(map(str, itertools.islice(file, 10))) or "nothing"
        raise DataError(f"has no dataset {name!r}, only {held}", fix="Name one as FILE:DATASET.")
    return h5py.Dataset(node, readonly=True)


def _describe(dataset: Any, name: str) -> Dataset:
    if dataset.is_virtual or dataset.external:  # the shape of the former may open other files
        raise _elsewhere(name)
    shape, dtype = dataset.shape or (), dataset.dtype
    values = max(math.prod(shape), math.prod(dataset.chunks or ()))
    require_plausible(values * dtype.itemsize, dataset.id.get_storage_size())
    return Dataset(shape, dtype, partial(_rows, dataset, math.prod(shape[1:]) * dtype.itemsize))


def _rows(dataset: Any, row_bytes: int, start: int, stop: int) -> np.ndarray:
    require_readable((stop - start) * row_bytes)
    with _damage_named():
        return dataset[start:stop]


def _elsewhere(name: str) -> DataError:
    return DataError(
        f"keeps the dataset {name!r} in another file, or behind too many links",
        fix="Name the file that holds the values.",
    )


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"is a damaged HDF5 file ({error})", fix=REPLACE) from error
