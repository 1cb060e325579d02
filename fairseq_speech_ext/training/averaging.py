"""The mean of several checkpoints' weights."""

from __future__ import annotations

import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ..problems import ConfigError, DataError, PathLike
from .importers import read_checkpoint

# Weights from different random starts are nearly orthogonal, and their mean is no model at all.
_LEAST_SIMILARITY = 0.3


def read_average(
    paths: PathLike | Sequence[PathLike], **files: Any
) -> tuple[dict[str, Any], PathLike]:
    """Return the last of these checkpoints with the mean weights of all, and its path."""
    if not (listed := [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)):
        raise ConfigError("the list of checkpoints is empty")
    *others, last = listed
    state = read_checkpoint(last, **files)
    if not others:
        return state, last
    weights = state["model"]
    sums = {name: each.double().clone() for name, each in weights.items() if _is_float(each)}
    for path in others:
        other = read_checkpoint(path, **files)
        if difference := _difference(state, other):
            raise DataError(
                f"cannot be averaged with {last}: {difference}",
                path=path,
                fix="Name checkpoints of one training run.",
            )
        for name, total in sums.items():
            total += other["model"][name]
    means = {name: (total / len(listed)).to(weights[name].dtype) for name, total in sums.items()}
    return {**state, "model": {**weights, **means}}, last


def _cosine(one: Any, other: Any) -> float:
    return float(F.cosine_similarity(one.float().flatten(), other.float().flatten(), 0))


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Say why two checkpoints cannot be averaged, if they cannot."""
    shapes = [
        {name: each.shape for name, each in state["model"].items() if _is_float(each)}
        for state in (ours, theirs)
    ]
    if shapes[0] != shapes[1]:
        return "the models differ in their parts or sizes"
    if _symbols(ours) != _symbols(theirs):
        return "they were trained with different dictionaries"
    if not all(theirs["model"][name].isfinite().all() for name in shapes[0]):
        return "it holds NaN or infinite values"
    similarities = [
        _cosine(ours["model"][name], theirs["model"][name])
        for name, shape in shapes[0].items()
        if len(shape) > 1
    ]
    if similarities and statistics.median(similarities) < _LEAST_SIMILARITY:
        return "their weights are unrelated, as after different random starts"
    return None


def _symbols(state: Mapping[str, Any]) -> Any:
    """Return the stored dictionaries in a form that can be compared, ours or fairseq's."""
    stored = state.get("task_state") or {}
    return stored.get("vocabularies"), getattr(stored.get("target_dictionary"), "symbols", None)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()
