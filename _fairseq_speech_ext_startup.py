"""Lets fairseq 0.12.2 and hydra 1.0 be imported on Python 3.11 and later.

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


def _belongs_to_fairseq_or_hydra(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in _PACKAGES


def _allow_config_instances_as_defaults() -> None:
    """Python 3.11 refuses unhashable field defaults, and fairseq needs them left as defaults."""
    import dataclasses

    module: Any = dataclasses
    process_class = module._process_class

    def process_with_hashable_defaults(cls: type, *args: "Any", **kwargs: "Any") -> "Any":
        if _belongs_to_fairseq_or_hydra(cls):
            for value in vars(cls).values():
                kind: Any = type(value.default if isinstance(value, dataclasses.Field) else value)
                if kind.__hash__ is None and _belongs_to_fairseq_or_hydra(kind):
                    kind.__hash__ = object.__hash__
        return process_class(cls, *args, **kwargs)

    module._process_class = process_with_hashable_defaults


def _provide_typing_io() -> None:
    """antlr 4.8, hydra's parser, imports `typing.io`, which Python 3.13 removed."""
    import typing

    sys.modules.setdefault("typing.io", typing)


def _with_legacy_plugin_scan(name: str, path: "Any") -> "Any":
    """hydra 1.0 finds its plugins with `find_module`, which Python 3.12 removed."""
    import importlib
    import pkgutil
    from importlib.machinery import PathFinder
    from types import SimpleNamespace

    def walk_packages(*args: "Any", **kwargs: "Any") -> "Any":
        loader = SimpleNamespace(load_module=importlib.import_module)
        for finder, module_name, is_package in pkgutil.walk_packages(*args, **kwargs):
            legacy = SimpleNamespace(find_module=lambda _: loader, find_spec=finder.find_spec)
            yield legacy, module_name, is_package

    spec: Any = PathFinder.find_spec(name, path)
    if spec is not None:
        execute = spec.loader.exec_module

        def execute_and_adapt(module: "Any") -> None:
            execute(module)
            module.pkgutil = SimpleNamespace(walk_packages=walk_packages)

        spec.loader.exec_module = execute_and_adapt
    return spec


class _WaitForFairseq:
    triggered = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # A finder that came later, such as pytest's, can hide hydra from us, but not omegaconf.
        if name in (*_PACKAGES, "omegaconf") and not self.triggered:
            self.triggered = True
            sys.meta_path.sort(key=lambda finder: finder is not self)
            _allow_config_instances_as_defaults()
            if sys.version_info >= (3, 13):
                _provide_typing_io()
        if name == "hydra.core.plugins" and sys.version_info >= (3, 12):
            return _with_legacy_plugin_scan(name, path)
        return None


if sys.version_info >= (3, 11) and os.environ.get("FAIRSEQ_SPEECH_EXT_NO_STARTUP", "") in ("", "0"):
    sys.meta_path.insert(0, _WaitForFairseq())
