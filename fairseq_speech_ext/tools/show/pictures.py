"""How a system tells `fairseq-speech show` what its batches mean: the task's `pictures`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...data.dataset import Batch
from ...data.mixing import Mixture
from ...training.task import SpeechTask
from .tracks import Example, Heatmap, Lengths, Sound, Track, Wave

_MOST_MEASURED = 2000


class Pictures:
    """A task names a subclass as its `pictures`. This class plots each tensor by its shape."""

    def __init__(self, task: SpeechTask, dataset: Any) -> None:
        self.task: Any = task
        self.config: Any = task.cfg
        self.dataset = dataset

    def example(self, batch: Batch, row: int) -> Example:
        tracks: list[Track] = []
        facts = {}
        longest = int(self.dataset.sizes[batch["id"].numpy()].max())
        for name, tensor in named_tensors(batch):
            if name == "id" or tensor.shape[:1] != batch["id"].shape or not tensor.numel():
                continue
            values = tensor[row].squeeze()
            if values.ndim == 0:
                facts[name] = str(values.item())
            elif values.ndim == 1:
                tracks.append(Wave(name, values.float()))
            else:
                time = values.shape.index(longest) if longest in values.shape else 0
                tracks.append(Heatmap(name, values.movedim(time, 0).flatten(1).float()))
        # With no rates to go by, each track gets the full width.
        steps = max((len(track.values) for track in tracks), default=1)
        for track in tracks:
            track.rate = len(track.values) / steps
        return Example(tracks, facts, "steps of the longest tensor")

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        """Return what the page can play of that row, by caption."""
        return {}

    def lengths(self) -> Lengths:
        """Return the lengths of the split's items, or of an even sample of them."""
        if (seconds := self.dataset.item_seconds(_MOST_MEASURED)) is not None:
            return Lengths(seconds, "seconds")
        return Lengths(self.dataset.sort_keys(), "size")


class MixturePictures(Pictures):
    """The pictures of a mixture, which plot each item as its own corpus does."""

    def __init__(self, task: SpeechTask, dataset: Mixture) -> None:
        super().__init__(task, dataset)
        kind = task.pictures or Pictures
        tasks = [task.for_split(name)[0] for name in dataset.names]
        self._parts = list(map(kind, tasks, dataset.parts))

    def example(self, batch: Batch, row: int) -> Example:
        pictures, local = self._own(batch, row)
        example = pictures.example(local, row)
        part = self.dataset.locate(int(batch["id"][row]))[0]
        return replace(example, facts={"split": self.dataset.names[part], **example.facts})

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        pictures, local = self._own(batch, row)
        return pictures.sounds(local, row)

    def lengths(self) -> Lengths:
        parts = [pictures.lengths() for pictures in self._parts]
        return Lengths(np.concatenate([part.values for part in parts]), parts[0].unit)

    def _own(self, batch: Batch, row: int) -> tuple[Pictures, Batch]:
        part, index, repeat = self.dataset.locate(int(batch["id"][row]))
        pictures = copy.copy(self._parts[part])
        pictures.dataset = self.dataset.view(part, repeat)
        return pictures, {**batch, "id": torch.full_like(batch["id"], index)}


def named_tensors(nested: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yield every tensor of a batch, under a name such as `net_input.mel` or `target_list[0]`."""
    if torch.is_tensor(nested):
        yield name, nested
    elif isinstance(nested, Mapping):
        for key, value in nested.items():
            yield from named_tensors(value, f"{name}.{key}" if name else key)
    elif isinstance(nested, (list, tuple)):
        for position, value in enumerate(nested):
            yield from named_tensors(value, f"{name}[{position}]")
