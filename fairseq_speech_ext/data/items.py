"""An item, and the arrays in it that are not computed until they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch

from ..dsp.widen import widen_into
from ..formats.arrays.stored import StoredArray


class LazyArray:
    """An array of which only the wanted steps are computed, straight into their place.

    `write(out, steps)` fills `out` with those steps. `axis` is the time axis, 0 or -1.
    """

    read: Callable[[range], np.ndarray] | None = None
    """What `reading` was given. Its values may be of a narrower type than `dtype`."""

    def __init__(
        self,
        shape: Sequence[int],
        write: Callable[[np.ndarray, Any], object],
        *,
        dtype: Any = np.float32,
        axis: int = 0,
    ) -> None:
        self.shape, self.write, self.dtype, self.axis = tuple(shape), write, np.dtype(dtype), axis

    @classmethod
    def reading(
        cls, shape: Sequence[int], read: Callable[[range], np.ndarray], **options: Any
    ) -> LazyArray:
        """For a function that returns the steps in a new array."""
        lazy = cls(shape, lambda out, steps: widen_into(out, read(steps)), **options)
        lazy.read = read
        return lazy

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(read_steps(self, range(self.shape[self.axis]), self.axis), dtype)

    def tensor(self) -> torch.Tensor:
        """What someone who looks into the item gets."""
        return torch.from_numpy(np.asarray(self))


def read_steps(values: Any, steps: range, axis: int = 0) -> np.ndarray:
    """A window of any kind of array, or of a tensor. It may be a read-only view."""
    if isinstance(values, StoredArray):
        return values.read(steps, axis)
    if not isinstance(values, LazyArray):
        window = slice(steps.start, steps.stop)
        return np.asarray(values)[(..., window) if axis else window]
    if values.read:  # saves a copy
        return np.ascontiguousarray(values.read(steps), values.dtype)
    shape = list(values.shape)
    shape[axis] = len(steps)
    out = np.empty(shape, values.dtype)
    values.write(out, steps)
    return out


def write_steps(out: np.ndarray, values: Any, steps: range, axis: int = 0) -> None:
    """Copy a window of any kind of array, or of a tensor, into `out`."""
    if isinstance(values, LazyArray):
        values.write(out, steps)
    elif isinstance(values, StoredArray):
        values.write(out, steps, axis)
    else:
        widen_into(out, read_steps(values, steps, axis))


class Item(dict[str, Any]):
    """A dict in which a `LazyArray` becomes a tensor as soon as someone looks at it.

    So a subclass or a collater of the user's own sees only tensors, and may replace any of them.
    Our collaters take `lazy_values`, and so skip that step.
    """

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, LazyArray):
            value = self[key] = value.tensor()
        return value

    def __iter__(self) -> Iterator[str]:  # makes `dict(item)` and `**item` use `__getitem__`
        return super().__iter__()

    # dict's own methods would go round `__getitem__`.
    get: Any = MutableMapping.get
    items: Any = MutableMapping.items
    values: Any = MutableMapping.values
    setdefault: Any = MutableMapping.setdefault

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def lazy_values(items: Sequence[dict[str, Any]], key: str) -> list[Any]:
    """Each item's value as it is: a tensor, or still a `LazyArray`."""
    return [dict.__getitem__(item, key) for item in items]
