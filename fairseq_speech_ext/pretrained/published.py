"""Reading an original's files: its `config.yml`, and its names for the weights."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..formats.settings import parse_yaml
from ..formats.text import TextFile
from ..problems import DataError, PathLike, citing

_WEIGHT_NORM = {
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
}


def read_config(path: PathLike) -> dict[str, Any]:
    """Return the settings in a YAML file. Those of a section are there too, as `section.key`."""
    if not os.path.isfile(path):
        fix = "Put the config.yml that came with the weights beside them."
        raise DataError("no such file", path=path, fix=fix)
    with citing(path):
        config = parse_yaml("\n".join(TextFile(path)))
    if not isinstance(config, dict):
        raise DataError("holds no settings", path=path, fix="Copy the file again.")
    return _with_dotted_keys(config, depth=3)


def _with_dotted_keys(section: Mapping[str, Any], depth: int) -> dict[str, Any]:
    found = dict(section)
    for name, value in section.items():
        if depth and isinstance(value, dict):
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
