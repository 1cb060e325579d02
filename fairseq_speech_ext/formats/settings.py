"""Settings in YAML or JSON, which can neither run code nor grow without end."""

from __future__ import annotations

import json
from typing import Any

import yaml

from ..problems import DataError, PathLike
from .binary import reading

MAX_SETTINGS_SIZE = 200_000
"""The most characters and entries in one config, with every alias written out."""


class _PlainLoader(yaml.SafeLoader):
    """Reads the Python objects in a dump of a command line as plain data."""

    def construct_tagged(self, tag: str, node: Any) -> Any:
        return self.construct_sequence(node) if tag == "tuple" else None

    def construct_document(self, node: Any) -> Any:
        require_bounded(node)
        return super().construct_document(node)


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _PlainLoader.construct_tagged)


def parse_yaml(text: str) -> Any:
    require_bounded(text)
    try:
        return yaml.load(text, _PlainLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise DataError(f"is not YAML ({problem})", line=mark and mark.line + 1) from error


def read_json_object(path: PathLike) -> dict[str, Any]:
    with reading(path) as stream:
        try:
            return {**json.load(stream)}
        except (ValueError, TypeError, RecursionError) as error:
            cause, line = getattr(error, "msg", error), getattr(error, "lineno", None)
            fix = "Restore the file, or delete it."
            raise DataError(f"is not a JSON object ({cause})", line=line, fix=fix) from error


def require_bounded(settings: Any) -> None:
    """Refuse settings that are huge once their shared parts are counted at each use.

    YAML's aliases and pickle's references both let a small file stand for billions of values.
    """
    left, waiting = MAX_SETTINGS_SIZE, [settings]
    while waiting:
        value = waiting.pop()
        value = value.value if isinstance(value, yaml.Node) else value
        value = [*value, *value.values()] if isinstance(value, dict) else value
        if isinstance(value, (str, list, tuple)) and (left := left - len(value)) < 0:
            raise DataError(
                f"its settings exceed {MAX_SETTINGS_SIZE:,} characters, with aliases written out",
                fix="Use a config without aliases that repeat or hold each other.",
            )
        if isinstance(value, (list, tuple)):
            waiting += value
