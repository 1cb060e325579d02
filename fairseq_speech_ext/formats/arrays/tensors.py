"""Arrays in `.npy` and `torch.save` files. No file gets to run code."""

from __future__ import annotations

import errno
import io
import math
import os
import pickle
import pickletools
import struct
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

from ...problems import DataError, PathLike
from ..atomic import atomic_file, write_bytes
from ..binary import reading, require_plausible, require_readable, require_size
from .npy import extent, read_npy_header

BFLOAT16 = "bfloat16"

_FLOATS = {torch.bfloat16: BFLOAT16, torch.half: "<f2", torch.float: "<f4", torch.double: "<f8"}
_HEAD_BYTES = 1 << 16  # a file of this size is too small to deflate to `limits.FREE_BYTES`
_PICKLE_BYTES = 1 << 22
_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class Layout(NamedTuple):
    """Where a file keeps its array."""

    shape: tuple[int, ...]
    dtype: str
    """NumPy's code, such as `<f4`, or `BFLOAT16`."""
    offset: int | None
    """The first byte of the values, or None unless they lie there row by row."""


class _Ignored:
    """Stands in for a pickled object or call. It keeps nothing and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


# Older torch saved a OneCycleLR's state with a bound method: `getattr` on the scheduler, which
# brings its optimiser along. The real `getattr` would let a file reach any code.
_STAND_INS: list[Any] = [
    (_Ignored, "builtins.getattr"),
    (_Ignored, "builtins.dict"),
    (_Ignored, "torch.optim.lr_scheduler.OneCycleLR"),
    (_Ignored, "torch.optim.adam.Adam"),
    (_Ignored, "torch.optim.adamw.AdamW"),
    (lambda *factory: {}, "collections.defaultdict"),
]


def read_torch_file(path: PathLike, *, mapped: bool = False, allowed: Iterable[Any] = ()) -> Any:
    """What `torch.save` wrote, on the CPU, if that is tensors, numbers, text and containers.

    With `mapped`, a tensor is read only when it is used: most of a checkpoint is optimiser state.
    The classes in `allowed` may be unpickled too, during this call only.
    """
    # torch forgets a class afterwards, even if the user had allowed it before.
    users = torch.serialization.get_safe_globals()
    added = [each for each in (*_STAND_INS, *allowed) if each not in users]
    with reading(path) as stream, torch.serialization.safe_globals(added):
        try:
            return _load(stream, os.fspath(path) if mapped else None)
        except DataError:
            if not (patches := _bound_method_patches(stream)):
                raise
        stream.seek(0)
        patched = io.BytesIO(stream.read())
        for offset, instructions in patches.items():
            patched.seek(offset)
            patched.write(instructions)
        return _load(patched)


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


def write_npy_rows(path: PathLike, blocks: Iterable[np.ndarray]) -> tuple[int, int]:
    """Write blocks [n, D] as one float32 array, holding one at a time. Returns its shape."""
    shape = (0, 0)
    header = {"descr": "<f4", "fortran_order": False}  # 128 bytes for any shape of two numbers
    with atomic_file(path) as partial, open(partial, "wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {**header, "shape": shape})
        for block in blocks:
            stream.write(block.astype("<f4", copy=False).tobytes())
            shape = shape[0] + len(block), block.shape[1]
        stream.seek(0)
        np.lib.format.write_array_header_1_0(stream, {**header, "shape": shape})
    return shape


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


def _load(stream: BinaryIO, path_to_map: str | None = None, device: str = "cpu") -> Any:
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
                return torch.load(path_to_map, map_location=device, weights_only=True, mmap=True)
            source = io.BytesIO(head) if len(head) == size else stream
            return torch.load(source, map_location=device, weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        is_bad_seek = getattr(error, "errno", None) == errno.EINVAL
        if isinstance(error, (DataError, MemoryError, OSError)) and not is_bad_seek:
            raise
        if head[8:10] == b'{"':
            raise DataError(
                "is a safetensors file, which holds tensors without their model's settings",
                fix="Use the file that training wrote with torch.save.",
            ) from error
        raise DataError(
            "is damaged, or holds Python objects that could run code",
            fix="Copy the file again; it may hold only tensors and plain data.",
        ) from error


def _bound_method_patches(stream: BinaryIO) -> dict[int, bytes]:
    """Return the bytes, by offset, that let safe loading pass a scheduler's own method.

    Pickle closes that circle with POP and GET, and the loader knows no POP. GET and TUPLE2 take the
    same room, and also leave one value.
    """
    with suppress(Exception):  # then the file is damaged indeed
        start, pickles = stream.seek(0), 4  # the old format has three before the contents
        if stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                (entry,) = (e for e in archive.infolist() if e.filename.endswith("/data.pkl"))
            start, pickles = _seek_entry(stream, entry), 1
        stream.seek(start)
        source = io.BytesIO(head := stream.read(_PICKLE_BYTES))
        if b"\ngetattr\n" in head:
            places: list[Any] = [
                place for _ in range(pickles) for _, _, place in pickletools.genops(source)
            ]
            return {
                start + pop: head[get:end] + pickle.TUPLE2
                for pop, get, end in zip(places, places[1:], places[2:])
                if head[pop:get] == pickle.POP
            }
    return {}


def _torch_layout(stream: BinaryIO) -> Layout:
    """torch describes the tensor without its values, and the archive says where those lie."""
    with zipfile.ZipFile(stream) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "byteorder" in entries:
        _seek_entry(stream, entries["byteorder"])
        if stream.read(6) != b"little":
            raise ValueError("big-endian")
    (entry,) = (entry for name, entry in entries.items() if name.startswith("data/"))
    tensor, start = _load(stream, device="meta"), _seek_entry(stream, entry)
    skipped, size = (n * tensor.itemsize for n in (tensor.storage_offset(), extent(tensor.shape)))
    if skipped + size > min(entry.file_size, stream.seek(0, os.SEEK_END) - start):
        raise ValueError("broadcast, or damaged")
    by_row = tensor.is_contiguous() and not tensor.is_neg()
    return Layout(tuple(tensor.shape), _FLOATS[tensor.dtype], start + skipped if by_row else None)


def _seek_entry(stream: BinaryIO, entry: zipfile.ZipInfo) -> int:
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError("compressed")
    stream.seek(entry.header_offset)
    return stream.seek(sum(_ZIP_ENTRY.unpack(stream.read(_ZIP_ENTRY.size))), os.SEEK_CUR)
