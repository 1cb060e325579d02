"""Arrays in `.npy` and `torch.save` files. No file gets to run code."""

from __future__ import annotations

import errno
import math
import os
import pickle
import struct
import warnings
import zipfile
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

from ..errors import DataError, PathLike
from .atomic import atomic_file
from .binary import reading
from .npy import read_npy_header

BFLOAT16 = "bfloat16"

_FLOAT_STORAGES = {
    "BFloat16Storage": BFLOAT16,
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
}
_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class Layout(NamedTuple):
    """Where a file keeps its array."""

    shape: tuple[int, ...]
    dtype: str
    """NumPy's code, such as `<f4`, or `BFLOAT16`."""
    offset: int | None
    """The first byte of the values, or None unless they lie there row by row."""


def read_torch_file(path: PathLike) -> Any:
    """What `torch.save` wrote, on the CPU, if that is tensors, numbers, text and containers."""
    with reading(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch remarks on the protocol of foreign pickles
        try:
            return torch.load(stream, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise nearly anything
            if isinstance(error, OSError) and error.errno != errno.EINVAL:  # else a bad seek
                raise
            raise DataError(
                "is damaged, or holds Python objects that could run code",
                path=path,
                fix="Save plain tensors with torch.save.",
            ) from error


def read_array(path: PathLike) -> np.ndarray:
    """The one array in a `.npy` or `torch.save` file, in its own type; bfloat16 is widened."""
    if _is_npy(path):
        with reading(path) as stream:
            _npy_layout(stream)
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
    tensor = read_torch_file(path)
    if not torch.is_tensor(tensor):
        raise DataError(
            f"holds a {type(tensor).__name__}, expected one bare tensor",
            path=path,
            fix="Save the tensor alone.",
        )
    tensor = tensor.detach().to_dense()
    narrow_float = tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.double)
    return (tensor.float() if narrow_float else tensor).numpy()


def array_layout(path: PathLike) -> Layout:
    """Read the header only. Unusual `torch.save` files, such as those of torch 1.5, are loaded."""
    with reading(path) as stream:
        if _is_npy(path):
            return _npy_layout(stream)
        try:
            return _torch_layout(stream)
        except Exception:  # torch either reads what we cannot, or says what is wrong
            array = read_array(path)
            return Layout(array.shape, array.dtype.str, None)


def write_npy(path: PathLike, array: np.ndarray) -> None:
    with atomic_file(path) as partial, open(partial, "wb") as stream:
        np.save(stream, array, allow_pickle=False)


def storage_dtype(dtype: str) -> np.dtype:
    """The NumPy type that holds the bytes of a `Layout.dtype`."""
    return np.dtype("<u2" if dtype == BFLOAT16 else dtype)


def _is_npy(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def _npy_layout(stream: BinaryIO) -> Layout:
    shape, by_column, dtype = read_npy_header(stream)
    return Layout(shape, dtype.str, None if by_column else stream.tell())


class _Tensor(NamedTuple):
    storage: tuple[Any, ...]  # "storage", type, entry name, device, size
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    hooks: Any


class _HeaderUnpickler(pickle.Unpickler):
    """Describes a bare float tensor, and imports nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch":
            return _FLOAT_STORAGES[name]
        known = {"torch._utils._rebuild_tensor_v2": _Tensor, "collections.OrderedDict": OrderedDict}
        made = known[f"{module}.{name}"]
        return lambda *arguments: made(*arguments)  # a pickle can set attributes on what it gets

    def persistent_load(self, storage: Any) -> Any:
        return storage


def _torch_layout(stream: BinaryIO) -> Layout:
    with zipfile.ZipFile(stream) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        with archive.open(entries["data.pkl"]) as header:
            tensor = _HeaderUnpickler(header).load()
        little_endian = (
            "byteorder" not in entries or archive.read(entries["byteorder"]) == b"little"
        )
    _, dtype, name, _, _ = tensor.storage
    entry, shape = entries[f"data/{name}"], tuple(tensor.shape)
    itemsize = storage_dtype(dtype).itemsize
    by_row = all(
        size == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, tensor.strides))
    )
    fits = 0 <= tensor.start <= entry.file_size // itemsize - math.prod(shape)
    if not (by_row and fits and little_endian and entry.compress_type == zipfile.ZIP_STORED):
        return Layout(shape, dtype, None)
    stream.seek(entry.header_offset)
    skipped = sum(_ZIP_ENTRY.unpack(stream.read(_ZIP_ENTRY.size)))
    return Layout(shape, dtype, stream.tell() + skipped + tensor.start * itemsize)
