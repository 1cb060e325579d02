"""Reading the `key=value` words of a command."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..problems import ConfigError


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Return the values by key, as text for the config to parse. `null` is None."""
    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"expected key=value, found {pair!r}")
        overrides[key] = None if value == "null" else value
    return overrides
