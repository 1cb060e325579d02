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
from fairseq.data.multi_corpus_dataset import MultiCorpusDataset

from .dataset import SpeechDataset
from .mixing import Mixture, Selection

_JOINS = (fairseq.data.ConcatDataset, torch.utils.data.ConcatDataset)
_SUBSETS = (fairseq.data.SubsampleDataset, torch.utils.data.Subset)


def unwrap(dataset: Any) -> SpeechDataset | None:
    """Return a dataset of the same items, or None if a wrapper may do more than choose items."""
    if isinstance(dataset, SpeechDataset):
        return dataset
    leaves = _leaves(dataset)
    if not all(isinstance(leaf, SpeechDataset) for leaf in leaves):
        return None
    distinct = list({id(leaf): leaf for leaf in leaves}.values())
    firsts = np.cumsum([0, *map(len, distinct)])
    return Mixture(distinct, partial(_select, dataset, distinct, firsts))


def pass_epoch_on(dataset: Any, epoch: int) -> None:
    """Set the epoch of any wrapper, and of our datasets inside it, which many wrappers forget."""
    dataset.set_epoch(epoch)
    waiting, seen = [dataset], set()
    while waiting:
        if isinstance(current := waiting.pop(), SpeechDataset):
            if current.epoch != epoch:
                current.set_epoch(epoch)
        elif isinstance(current, torch.utils.data.Dataset) and id(current) not in seen:
            seen.add(id(current))
            for value in vars(current).values():
                members = value.values() if isinstance(value, dict) else value
                if not isinstance(value, (dict, list, tuple)):
                    waiting.append(value)
                elif isinstance(next(iter(members), None), torch.utils.data.Dataset):
                    waiting += members


def _children(dataset: Any) -> list[Any]:
    """Return the datasets inside a wrapper that only chooses items, and otherwise nothing."""

    def acts_as(kind: type) -> bool:
        return isinstance(dataset, kind) and all(
            getattr(type(dataset), name, None) is getattr(kind, name, None)
            for name in ("__getitem__", "collater")
        )

    if any(map(acts_as, _JOINS)):
        return dataset.datasets
    if any(map(acts_as, (*_SUBSETS, fairseq.data.ResamplingDataset))):
        return [dataset.dataset]
    return dataset.dataset_list if acts_as(MultiCorpusDataset) and not dataset.batch_sample else []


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
    """Return the positions of a wrapper's items among those of all leaves."""
    if id(dataset) in firsts:
        return firsts[id(dataset)] + np.arange(len(dataset))
    inner = [_positions(child, firsts, epoch) for child in _children(dataset)]
    if isinstance(dataset, _JOINS):
        return np.concatenate(list(map(np.resize, inner, np.diff([0, *dataset.cumulative_sizes]))))
    if isinstance(dataset, _SUBSETS):
        return inner[0][np.asarray(dataset.indices, np.int64)]
    resampled = copy.copy(dataset)
    if isinstance(dataset, MultiCorpusDataset):
        resampled.epoch, resampled.sort_indices = epoch, False
        used = [own[:count] for own, count in zip(inner, dataset.num_instances_per_dataset)]
        return np.concatenate(used)[np.sort(resampled.ordered_indices())]
    # The copy resamples the positions, and tells the result as its sizes.
    resampled.dataset = fairseq.data.ListDataset(inner[0], inner[0])
    resampled.set_epoch(epoch)
    return resampled.sizes
