"""Import paths and hooks that earlier releases taught. New code uses `api`.

They work for ever, and this is the only module that knows their names.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import numpy as np

_MODULES = {
    "core.check.inspector": "tools.check.inspector",
    "core.commands": "tools.commands",
    "core.config": "training.config",
    "core.dataset": "data.dataset",
    "core.gan": "training.gan.task",
    "core.model": "training.model",
    "core.pack_reading": "data.packs",
    "core.show.pictures": "tools.show.pictures",
    "core.show.tracks": "tools.show.tracks",
    "core.task": "training.task",
    "errors": "problems",
}
# A task's attribute, and the module beside the task and the name in it that stand for it.
_BESIDE_A_TASK = {
    "commands": ("commands", "COMMANDS"),
    "inspector": ("checks", "INSPECTOR"),
    "pictures": ("pictures", "PICTURES"),
}


def install_import_paths() -> None:
    for path, target in _MODULES.items():
        names = vars(importlib.import_module(f"{__package__}.{target}"))
        alias = vars(_module(f"{__package__}.{path}"))
        alias.update({n: names[n] for n in names.keys() - alias.keys() if not n.startswith("_")})


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, leaf = name.rpartition(".")
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = []
        setattr(_module(parent), leaf, sys.modules[name])
    return sys.modules[name]


class ReleasedDatasetHooks:
    """`pack_item(index)` is `read_record(row)`, and `open_pack` opens `source` at once."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "pack_item" in vars(cls):
            setattr(cls, "read_record", _read_by_pack_item)  # noqa: B010 (mypy cannot know it)

    def open_pack(self: Any) -> None:
        self.index = self.source.index

    def pack_item(self: Any, index: int) -> dict[str, np.ndarray]:
        """What a subclass's own `pack_item` gets from `super`."""
        readers = (vars(cls).get("read_record") for cls in type(self).__mro__)
        read = next(each for each in readers if each and each is not _read_by_pack_item)
        opened = read(self, self.rows[index])
        with nullcontext(opened) if isinstance(opened, Mapping) else opened as record:
            return {field: np.asarray(values) for field, values in record.items()}


def _read_by_pack_item(self: Any, row: int) -> Any:
    return self.pack_item(int(self.rows.searchsorted(row)))


_read_by_pack_item.__name__ = "read_record"  # pickle finds a bound method by its name


class ReleasedTaskHooks:
    """A task that declares no `pictures`, say, may have a module of that name beside it."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        package = cls.__module__.rpartition(".")[0]
        for attribute in _BESIDE_A_TASK.keys() - vars(cls).keys():
            if package and package.partition(".")[0] != __package__:
                setattr(cls, attribute, _BesideTheTask(cls, package, attribute))


class _BesideTheTask:
    """Looks only when asked, because that module may import the task's."""

    def __init__(self, task: type, package: str, attribute: str) -> None:
        self._task, self._package, self._attribute = task, package, attribute

    def __get__(self, instance: object, owner: type) -> Any:
        module, name = _BESIDE_A_TASK[self._attribute]
        path = f"{self._package}.{module}"
        if importlib.util.find_spec(path) and hasattr(importlib.import_module(path), name):
            return getattr(sys.modules[path], name)
        return getattr(super(self._task, owner), self._attribute)
