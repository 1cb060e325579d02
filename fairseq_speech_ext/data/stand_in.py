"""A good item for a batch that has only bad ones: an empty batch would stall a rank."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ..problems import DataError


def find_stand_in(dataset: Any, bad: dict[str, Any], skipped: dict[str, str]) -> dict[str, Any]:
    """Return the good item that replaces a bad one. Other bad items are added to `skipped`.

    The items form a ring, from the longest to the shortest. Bad and good ones pair up along it as
    opening and closing brackets do. So no item stands in twice, whichever worker asks.
    """
    dataset = copy.copy(dataset)
    dataset.repeats_without_epoch = False  # these reads are no second pass
    ring = np.argsort(-dataset.sizes, kind="stable")
    ring, _ = dataset.filter_indices_by_size(ring, dataset.size_limit)
    waiting = 1
    for index in np.roll(ring, -np.argmax(ring == bad["id"]) - 1).tolist():
        if dataset.skip_key(index) not in skipped:
            (item,) = dataset.__getitems__([index])
            if "skipped" not in item:
                waiting -= 1
                if not (waiting and dataset.training):  # only training uses a stand-in's values
                    return item
                continue
            skipped[item["skip_key"]] = item["skipped"]
            if len(skipped) > dataset.problems.limit:
                raise dataset.problems.too_many(item["skipped"])
        waiting += 1
    share = "every item" if waiting > len(ring) else "more than half"
    raise DataError(
        f"{share} of {dataset.split!r} is bad. One: {bad['skipped']}",
        fix="List the bad items with `fairseq-speech check --deep`, and mend or remove them.",
    )
