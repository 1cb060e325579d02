"""Reading an original's files: its `config.yml`, and its names for the weights."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import yaml
from torch import Tensor

from ..formats.text import TextFile
from ..problems import DataError, PathLike

_WEIGHT_NORM = {
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
}


class _PlainLoader(yaml.SafeLoader):
    """A dump of a command line may hold Python objects. They are read as plain data."""

    def construct_tagged(self, tag: str, node: Any) -> Any:
        return self.construct_sequence(node) if tag == "tuple" else None


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _PlainLoader.construct_tagged)


def read_config(path: PathLike) -> dict[str, Any]:
    """The settings in a YAML file. Those of a section are there too, as `section.key`."""
    if not os.path.isfile(path):
        fix = "Put the config.yml that came with the weights beside them."
        raise DataError("no such file", path=path, fix=fix)
    fix = "Copy the file again."
    try:
        config = yaml.load("\n".join(TextFile(path)), _PlainLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = mark and mark.line + 1
        raise DataError(f"is not YAML ({problem})", path=path, line=line, fix=fix) from error
    if not isinstance(config, dict):
        raise DataError("holds no settings", path=path, fix=fix)
    return _with_dotted_keys(config, depth=3)


def _with_dotted_keys(section: Mapping[str, Any], depth: int) -> dict[str, Any]:
    found = dict(section)
    for name, value in section.items():
        if depth and isinstance(value, dict):  # an alias may make a section hold itself
            inner = _with_dotted_keys(value, depth - 1)
            found.update({f"{name}.{key}": each for key, each in inner.items()})
    return found


def require_settings(found: Mapping[str, Any], supported: Mapping[str, Any]) -> None:
    """Refuse what would change the maths. A tuple lists several values; an absent key passes."""
    refused = []
    for key, values in supported.items():
        values = values if isinstance(values, tuple) else (values,)
        if key in found and found[key] not in values:
            refused.append(f"{key} is {found[key]!r}, expected {' or '.join(map(repr, values))}")
    if refused:
        raise DataError("; ".join(refused), fix="Only the published architecture is supported.")


def renamed(weights: Mapping[str, Tensor], rules: Mapping[str, Any]) -> dict[str, Tensor]:
    """Apply each regular expression in turn, and give the old weight norm today's names."""
    patterns = [(re.compile(old), new) for old, new in {**rules, **_WEIGHT_NORM}.items()]
    result = {}
    for name, values in weights.items():
        for pattern, new in patterns:
            name = pattern.sub(new, name)
        result[name] = values
    return result
