"""Items, and writing them into a batch: each value once, with no copy in between."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch

from ..formats.arrays.fields import LazyArray, as_field
from .shared_memory import empty_array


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


class FetchedItem(UserDict):
    """An `Item` on its way from a loader to its collater.

    It is no `dict`, since Hugging Face's `Trainer` strips those of all keys that its model lacks.
    """

    def __init__(self, values: Any = ()) -> None:
        self.data = Item(values)

    def __copy__(self) -> Any:  # torch's default collater makes its batch from a copy
        return dict(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.data.__reduce__()  # type: ignore[return-value]


def lazy_values(items: Sequence[Any], key: str) -> list[Any]:
    """Return each item's value for a key, without computing those that are `LazyArray`s."""
    return [dict.__getitem__(getattr(item, "data", item), key) for item in items]


def pad_batch(
    arrays: Any,
    *,
    windows: Sequence[range] | None = None,
    length: int | None = None,
    axis: int = 0,
    fill: float = 0,
) -> torch.Tensor:
    """Stack arrays, tensors or `LazyArray`s, and pad them on the right with `fill`.

    `axis` is their time axis, 0 or -1. `windows` are the frames to take of each; by default all.
    `length` is the batch's; by default the longest window's.
    """
    fields = list(map(as_field, arrays))
    windows = windows or [range(each.shape[axis]) for each in fields]
    shape, dtype = list(fields[0].shape), fields[0].dtype
    shape[axis] = max(map(len, windows)) if length is None else length
    batch, longest = empty_array((len(fields), *shape), dtype), shape[axis]
    for out, field, window in zip(batch, fields, windows):
        if (count := len(window)) < longest:
            (out[..., count:] if axis else out[count:]).fill(fill)
            out = out[..., :count] if axis else out[:count]
        field.write(out, window, axis)
    return torch.from_numpy(batch)


def integers(values: Sequence[int]) -> torch.Tensor:
    """Return an int64 tensor, several times as fast as `torch.tensor` does."""
    return torch.from_numpy(np.array(values, np.int64))
