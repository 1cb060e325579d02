"""fairseq's and torch's wrappers around our datasets, as the mixtures that they describe.

On their own, some have no sizes or wrong ones, some never pass the epoch on, and all give a
repeated item the same draws.
"""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import fairseq.data
import numpy as np
import torch.utils.data

from .dataset import SpeechDataset
from .mixing import Mixture, Selection

_JOINS = (fairseq.data.ConcatDataset, torch.utils.data.ConcatDataset)
_SUBSETS = (fairseq.data.SubsampleDataset, torch.utils.data.Subset)


def unwrap(dataset: Any) -> SpeechDataset | None:
    """The same items in the same order; None for a dataset that may do more than choose items."""
    if isinstance(dataset, SpeechDataset):
        return dataset
    leaves = _leaves(dataset)
    if not all(isinstance(leaf, SpeechDataset) for leaf in leaves):
        return None
    distinct = list({id(leaf): leaf for leaf in leaves}.values())
    firsts = np.cumsum([0, *map(len, distinct)])
    return Mixture(distinct, partial(_select, dataset, distinct, firsts))


def _children(dataset: Any) -> list[Any]:
    for kind in (*_JOINS, *_SUBSETS, fairseq.data.ResamplingDataset):
        if issubclass(type(dataset), kind) and type(dataset).__getitem__ is kind.__getitem__:
            return dataset.datasets if kind in _JOINS else [dataset.dataset]
    return []


def _leaves(dataset: Any) -> list[Any]:
    return [leaf for child in _children(dataset) for leaf in _leaves(child)] or [dataset]


def _select(dataset: Any, leaves: list[Any], firsts: np.ndarray, epoch: int) -> Selection:
    positions = _positions(dataset, dict(zip(map(id, leaves), firsts)), epoch)
    parts = np.searchsorted(firsts, positions, "right") - 1
    order = np.argsort(positions, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
    return Selection(parts, positions - firsts[parts], repeats)


def _positions(dataset: Any, firsts: dict[int, int], epoch: int) -> np.ndarray:
    """Of its items, among those of all leaves."""
    if id(dataset) in firsts:
        return firsts[id(dataset)] + np.arange(len(dataset))
    inner = [_positions(child, firsts, epoch) for child in _children(dataset)]
    if isinstance(dataset, _JOINS):
        return np.concatenate(list(map(np.resize, inner, np.diff([0, *dataset.cumulative_sizes]))))
    if isinstance(dataset, _SUBSETS):
        return inner[0][np.asarray(dataset.indices, np.int64)]
    # A copy resamples the positions, and tells the result as its sizes.
    resampled = copy.copy(dataset)
    resampled.dataset = fairseq.data.ListDataset(inner[0], inner[0])
    resampled.set_epoch(epoch)
    return resampled.sizes
