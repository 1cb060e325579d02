"""Lets fairseq 0.12.2 and hydra 1.0 run on today's Python and NumPy.

`fairseq-train` imports fairseq before it reads `--user-dir`, so a .pth file runs this module when
Python starts. It only adds a finder that waits for those packages. It imports nothing up front,
hence the quoted annotations. FAIRSEQ_SPEECH_EXT_NO_STARTUP=1 turns it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGES = ("fairseq", "hydra")


def _derives_from_fairseq_or_hydra(cls: type) -> bool:
    return any(str(base.__module__).partition(".")[0] in _PACKAGES for base in cls.__mro__)


def _allow_config_instances_as_defaults() -> None:
    """Python 3.11 refuses unhashable field defaults, and fairseq needs them left as defaults."""
    import dataclasses

    module: Any = dataclasses
    process_class = module._process_class

    def process_with_hashable_defaults(cls: type, *args: "Any", **kwargs: "Any") -> "Any":
        if _derives_from_fairseq_or_hydra(cls):
            for value in vars(cls).values():
                kind: Any = type(value.default if isinstance(value, dataclasses.Field) else value)
                if kind.__hash__ is None and _derives_from_fairseq_or_hydra(kind):
                    kind.__hash__ = object.__hash__
        return process_class(cls, *args, **kwargs)

    module._process_class = process_with_hashable_defaults


def _provide_typing_io() -> None:
    """antlr 4.8, hydra's parser, imports `typing.io`, which Python 3.13 removed."""
    import typing

    sys.modules.setdefault("typing.io", typing)


def _adapt_plugin_scan(module: "Any") -> None:
    """hydra 1.0 finds its plugins with `find_module`, which Python 3.12 removed."""
    import importlib
    import pkgutil
    from types import SimpleNamespace

    def walk_packages(*args: "Any", **kwargs: "Any") -> "Any":
        loader = SimpleNamespace(load_module=importlib.import_module)
        for finder, module_name, is_package in pkgutil.walk_packages(*args, **kwargs):
            legacy = SimpleNamespace(find_module=lambda _: loader, find_spec=finder.find_spec)
            yield legacy, module_name, is_package

    if sys.version_info >= (3, 12):
        module.pkgutil = SimpleNamespace(walk_packages=walk_packages)


def _adapt_error_report(module: "Any") -> None:
    """hydra 1.0 prints an error with a keyword that Python 3.10 removed, and hides it that way."""
    from traceback import print_exception

    module.print_exception = lambda etype, value, tb: print_exception(value)


def _provide_numpy_compat(module: "Any") -> None:
    """fairseq's text datasets use `np.compat.long`, which NumPy 2 removed."""
    from types import ModuleType, SimpleNamespace

    import numpy

    module.np = ModuleType("numpy")
    vars(module.np).update(compat=SimpleNamespace(long=int), __getattr__=numpy.__getattribute__)


_AFTER_IMPORT = {
    "hydra.core.plugins": _adapt_plugin_scan,
    "hydra._internal.utils": _adapt_error_report,
    "fairseq.data.language_pair_dataset": _provide_numpy_compat,
    "fairseq.data.token_block_dataset": _provide_numpy_compat,
}


def _adapted_spec(name: str, path: "Any") -> "Any":
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(name, path)
    if spec is not None:
        execute = spec.loader.exec_module

        def execute_and_adapt(module: "Any") -> None:
            execute(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = execute_and_adapt
    return spec


class _WaitForFairseq:
    triggered = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # A finder that came later, such as pytest's, can hide hydra from us, but not omegaconf.
        if name in (*_PACKAGES, "omegaconf") and not self.triggered:
            self.triggered = True
            sys.meta_path.sort(key=lambda finder: finder is not self)
            if sys.version_info >= (3, 11):
                _allow_config_instances_as_defaults()
            if sys.version_info >= (3, 13):
                _provide_typing_io()
        return _adapted_spec(name, path) if name in _AFTER_IMPORT else None


if sys.version_info >= (3, 10) and os.environ.get("FAIRSEQ_SPEECH_EXT_NO_STARTUP", "") in ("", "0"):
    sys.meta_path.insert(0, _WaitForFairseq())
