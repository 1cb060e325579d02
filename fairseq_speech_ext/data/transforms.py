"""The user's own change to each training item."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Union

import numpy as np
import torch

from ..formats.arrays.fields import LazyArray
from ..problems import ConfigError
from .collation import Item

Transform = Union[Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]], str]
"""A function, or its name: `package.module:function` or `/path/file.py:function`."""


def find_transform(transform: Transform, key: str = "item_transform") -> Callable[..., Any]:
    """Import a config key's function. Keep only the name, for a spawned worker to import again."""
    if callable(transform):
        return transform
    place, _, name = transform.rpartition(":")
    try:
        module = _import_file(place) if place.endswith(".py") else importlib.import_module(place)
        function: Any = functools.reduce(getattr, name.split("."), module)
    except (ImportError, OSError, AttributeError) as error:
        raise ConfigError(
            f"{key}={transform} cannot be imported ({error})",
            fix="Name it as FILE.py:FUNCTION, or as MODULE:FUNCTION for a module on PYTHONPATH.",
        ) from error
    if isinstance(function, type) or not callable(function):
        raise ConfigError(
            f"{key}={transform} is no function",
            fix="Name a function of two arguments, or an object that can be called so.",
        )
    return function


def apply_transform(transform: Transform, item: Item, rng: np.random.Generator) -> Item:
    """Return the changed item. Arrays that the transform does not look at stay lazy."""
    before = {key: _layout(value) for key, value in dict.items(item)}
    name = item["utt_id"]
    returned = find_transform(transform)(item, rng)
    if not isinstance(returned, dict):
        cause = f"the transform gave a {type(returned).__name__}"
        raise ConfigError(cause, item=name, fix="Let it return the item.")
    result = Item(dict.items(returned))
    for key, layout in before.items():
        if key not in result:
            raise ConfigError(f"the transform lost {key!r}", item=name, fix="Return every key.")
        if layout and not isinstance(value := dict.__getitem__(result, key), LazyArray):
            result[key] = _fitted(value, *layout, key, name)
    return result


def _layout(value: Any) -> tuple[tuple[int, ...], torch.dtype] | None:
    if isinstance(value, LazyArray):
        return value.shape, torch.from_numpy(np.empty(0, value.dtype)).dtype
    return (tuple(value.shape), value.dtype) if torch.is_tensor(value) else None


def _fitted(value: Any, shape: tuple[int, ...], dtype: torch.dtype, key: str, item: str) -> Any:
    """Give a value its old type back: NumPy's float64 would spread to the whole batch."""
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if not torch.is_tensor(value):
        found = type(value).__name__
    elif value.shape != shape or (value.is_floating_point() and not dtype.is_floating_point):
        found = f"{value.dtype} {list(value.shape)}"
    else:
        return value.detach().to(dtype)
    raise ConfigError(
        f"the transform turned {key!r} from {dtype} {list(shape)} into {found}",
        item=item,
        fix="Keep its shape and kind of number: batches and labels are laid out for them.",
    )


@functools.cache
def _import_file(path: str) -> ModuleType:
    name = f"_transform_{os.fsencode(path).hex()}"  # never that of another module
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
