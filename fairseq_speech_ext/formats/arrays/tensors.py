"""Arrays in `.npy` and `torch.save` files. No file gets to run code."""

from __future__ import annotations

import errno
import io
import math
import operator
import os
import pickle
import pickletools
import struct
import warnings
import zipfile
from collections import OrderedDict
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

from ...problems import DataError, PathLike
from ..atomic import write_bytes
from ..binary import reading, require_plausible, require_readable, require_size
from .npy import extent, read_npy_header

BFLOAT16 = "bfloat16"

_FLOAT_STORAGES = {
    "BFloat16Storage": BFLOAT16,
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
}
_HEAD_BYTES = 1 << 16  # a file of this size is too small to deflate to `limits.FREE_BYTES`
_BARE_TENSOR_BYTES = 1024  # its pickle
_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class Layout(NamedTuple):
    """Where a file keeps its array."""

    shape: tuple[int, ...]
    dtype: str
    """NumPy's code, such as `<f4`, or `BFLOAT16`."""
    offset: int | None
    """The first byte of the values, or None unless they lie there row by row."""


def read_torch_file(path: PathLike, *, mapped: bool = False) -> Any:
    """What `torch.save` wrote, on the CPU, if that is tensors, numbers, text and containers.

    With `mapped`, a tensor is read only when it is used: most of a checkpoint is optimiser state.
    """
    with reading(path) as stream:
        return _load(stream, os.fspath(path) if mapped else None)


def read_array(path: PathLike) -> np.ndarray:
    """The one array in a `.npy` or `torch.save` file, in its own type; bfloat16 is widened."""
    with reading(path) as stream:
        return _read_npy(stream) if _is_npy(path) else _read_tensor(stream)


def array_layout(path: PathLike) -> Layout:
    """Read the header only. Unusual `torch.save` files, such as those of torch 1.5, are loaded."""
    with reading(path) as stream:
        if _is_npy(path):
            shape, by_column, dtype = read_npy_header(stream)
            return Layout(shape, dtype.str, None if by_column else stream.tell())
        with suppress(Exception):  # torch either reads what we cannot, or says what is wrong
            return _torch_layout(stream)
        array = _read_tensor(stream)
        return Layout(array.shape, array.dtype.str, None)


def write_npy(path: PathLike, array: np.ndarray) -> None:
    content = io.BytesIO()  # given a file, NumPy reports a full disk without its cause
    np.save(content, array, allow_pickle=False)
    write_bytes(path, content.getbuffer())


def storage_dtype(dtype: str) -> np.dtype:
    """The NumPy type that holds the bytes of a `Layout.dtype`."""
    return np.dtype("<u2" if dtype == BFLOAT16 else dtype)


def _is_npy(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def _read_npy(stream: BinaryIO) -> np.ndarray:
    shape, by_column, dtype = read_npy_header(stream)
    require_readable(math.prod(shape) * dtype.itemsize)
    values = np.empty(math.prod(shape), dtype)
    require_size(stream.readinto(values.view(np.uint8)), values.nbytes)  # type: ignore[attr-defined]
    return values.reshape(shape, order="F" if by_column else "C")


def _read_tensor(stream: BinaryIO) -> np.ndarray:
    size = stream.seek(0, os.SEEK_END)
    require_readable(size)
    tensor = _load(stream)
    if not torch.is_tensor(tensor):
        raise DataError(
            f"holds a {type(tensor).__name__}, expected one bare tensor",
            fix="Save the tensor alone.",
        )
    try:
        require_plausible(extent(tensor.shape) * tensor.element_size(), size)
        tensor = tensor.detach().to_dense()
        narrow_float = tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.double)
        return (tensor.float() if narrow_float else tensor).numpy()
    except (RuntimeError, TypeError, ValueError) as error:
        problem = f"holds a {tensor.dtype} tensor that is not plain numbers ({error})"
        raise DataError(problem.splitlines()[0], fix="Save a dense tensor of floats.") from error


def _load(stream: BinaryIO, path_to_map: str | None = None) -> Any:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    try:
        # Safe loading lets a pickle ask for a bytearray of any size.
        if b"\nbytearray\n" in head:
            raise pickle.UnpicklingError("bytearray")
        if is_large_zip := head.startswith(b"PK") and size > len(head):
            with zipfile.ZipFile(stream) as archive:
                require_plausible(sum(entry.file_size for entry in archive.infolist()), size)
                is_compressed = any(entry.compress_type for entry in archive.infolist())
        stream.seek(0)
        # Unchecked, a sparse tensor with wild indices would write anywhere in memory.
        with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants():
            warnings.simplefilter("ignore")  # torch remarks on the protocol of foreign pickles
            if is_large_zip and path_to_map and not is_compressed:
                return torch.load(path_to_map, map_location="cpu", weights_only=True, mmap=True)
            source = io.BytesIO(head) if len(head) == size else stream
            return torch.load(source, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        is_bad_seek = getattr(error, "errno", None) == errno.EINVAL
        if isinstance(error, (DataError, MemoryError, OSError)) and not is_bad_seek:
            raise
        raise DataError(
            "is damaged, or holds Python objects that could run code",
            fix="Copy the file again; it may hold only tensors and plain data.",
        ) from error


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
    header = _read_small(stream, entries["data.pkl"])
    # Python's unpickler allocates whatever a size or a memo index in the pickle asks for.
    if any(opcode.name in ("PUT", "LONG_BINPUT") for opcode, _, _ in pickletools.genops(header)):
        raise ValueError("not a bare tensor")
    tensor = _HeaderUnpickler(io.BytesIO(header)).load()
    _, dtype, name, _, _ = tensor.storage
    entry, shape = entries[f"data/{name}"], tuple(map(operator.index, tensor.shape))
    itemsize, start = storage_dtype(dtype).itemsize, _seek_entry(stream, entry)
    end = (operator.index(tensor.start) + extent(shape)) * itemsize
    stored = min(entry.file_size, stream.seek(0, os.SEEK_END) - start)
    if min(tensor.start, 0, *shape) < 0 or end > stored or len(shape) != len(tensor.strides):
        raise ValueError("broadcast, or damaged")
    by_row = all(
        size == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, tensor.strides))
    )
    little = "byteorder" not in entries or _read_small(stream, entries["byteorder"]) == b"little"
    return Layout(shape, dtype, start + tensor.start * itemsize if by_row and little else None)


def _read_small(stream: BinaryIO, entry: zipfile.ZipInfo) -> bytes:
    _seek_entry(stream, entry)
    return stream.read(min(entry.file_size, _BARE_TENSOR_BYTES))


def _seek_entry(stream: BinaryIO, entry: zipfile.ZipInfo) -> int:
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError("compressed")
    stream.seek(entry.header_offset)
    return stream.seek(sum(_ZIP_ENTRY.unpack(stream.read(_ZIP_ENTRY.size))), os.SEEK_CUR)
