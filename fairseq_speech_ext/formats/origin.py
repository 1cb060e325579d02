"""What made derived data, such as tokens, cluster labels and features.

Files and checkpoints each state the facts that they know. Two that state a fact must agree on it.
What only one of them states is not compared, so data from elsewhere opens.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..problems import ConfigError, DataError, PathLike
from .settings import read_json_object

ORIGIN_FILE = "origin.json"

Facts = dict[str, Any]


class Origin(NamedTuple):
    where: str
    facts: Facts
    """Text and numbers. Where both sides have `x_digest`, it decides in place of the name `x`."""

    def only(self, *keys: str) -> Origin:
        facts = self.facts.items()
        return Origin(self.where, {k: v for k, v in facts if k.removesuffix("_digest") in keys})

    def require_same(self, other: Origin, fix: str, error: type[DataError] = DataError) -> None:
        shared = [key for key in self.facts if key in other.facts]
        for key in shared:
            ours, theirs = self.facts[key], other.facts[key]
            # A model's folder may have been moved, or downloaded from under its hub name.
            same = os.path.basename(str(ours)) == os.path.basename(str(theirs))
            if not same and f"{key}_digest" not in shared:
                name = key.removesuffix("_digest")
                problem = (
                    f"does not have the {name} of {other.where} "
                    f"({self._describe(name)} here, {other._describe(name)} there)"
                )
                raise error(problem, path=self.where, fix=fix)

    def _describe(self, name: str) -> str:
        return " ".join(str(self.facts[k]) for k in (name, f"{name}_digest") if k in self.facts)


def digest(*arrays: np.ndarray) -> str:
    """Return a digest of the values as float32, which does not depend on how they are stored."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode())
        total.update(np.ascontiguousarray(array, "<f4").data)
    return total.hexdigest()[:16]


def encoder_facts(settings: Mapping[str, Any] | None) -> Facts:
    """Return the facts in a `features.json`. The layer is first, as it changes the digest too."""
    keys = ("layer", "normalize", "encoder", "encoder_digest")
    return {key: settings[key] for key in keys if settings and key in settings}


def require_encoder(loaded: Mapping[str, Any], expected: Origin) -> None:
    """Raise unless the loaded encoder is the expected one. It may have moved to another path."""
    facts = encoder_facts(loaded)
    if os.path.isabs(facts["encoder"]) or os.path.isabs(expected.facts.get("encoder", "")):
        del facts["encoder"]
    fix = "Use the --encoder and --layer that made those features."
    Origin(loaded["encoder"], facts).require_same(expected, fix, ConfigError)


def origin_bytes(facts: Facts) -> bytes:
    return f"{json.dumps(facts, indent=2)}\n".encode()


def read_origin(path: PathLike) -> Origin:
    """Read an `origin.json`. If there is no such file, the origin states no facts."""
    return Origin(os.fspath(path), read_json_object(path) if os.path.exists(path) else {})
