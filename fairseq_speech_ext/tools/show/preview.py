"""One real batch of a split, with what its task says of it."""

from __future__ import annotations

import logging
import shlex
from dataclasses import dataclass
from typing import Any

from ...data.dataset import Batch
from ...data.mixing import Mixture
from ...problems import ConfigError
from ...training.config import as_dict
from ..run_settings import RunSettings, batch_iterator
from .pictures import MixturePictures, Pictures
from .tracks import Example

logger = logging.getLogger(__name__)

BATCH_SIZE = 4
MOST_ITEMS = 16


@dataclass
class Preview:
    task: str
    data: str
    """The data folder, as the user wrote it."""
    split: str
    place: str
    """Which batch this is, in words."""
    batch: Batch
    pictures: Pictures

    def examples(self) -> list[tuple[str, Example]]:
        """Return the id and the picture of each item that is plotted."""
        names = self.batch["utt_id"][:MOST_ITEMS]
        return [(name, self.pictures.example(self.batch, row)) for row, name in enumerate(names)]

    @property
    def settings(self) -> str:
        """The folder and the keys that differ from their defaults, as a shell takes them."""
        config = self.pictures.config
        bare = {"data": config.data}
        # Training's defaults and this command's are not always the same.
        defaults = [as_dict(config.resolve(keys)) for keys in (bare, config.for_reading(bare))]
        words = [self.data]
        for key, value in as_dict(config).items():
            if key != "_name" and any(value != default[key] for default in defaults):
                words.append(_pair(key, value))
        return shlex.join(words)


def load_preview(
    settings: RunSettings,
    split: str | None = None,
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    number: int = 1,
    epoch: int = 1,
) -> Preview:
    """Load the batch that fairseq's trainer gets as the `number`th of that epoch, on one device."""
    task, split = settings.set_up(), split or settings.train_split
    if not settings.is_of_a_run:
        assumed = [
            _pair(key, settings.keys[key]) for key in settings.keys if key not in settings.given
        ]
        keys = f"assuming {shlex.join(assumed)}, and defaults" if assumed else "using the defaults"
        logger.info("%s; for a run's own batch, give --config-name or --checkpoint", keys)
    dataset = settings.open_split(task, split)
    limits = settings.limits(dataset, max_tokens, batch_size)
    if not (dataset.batch_budget and settings.is_of_a_run):
        limits = limits.or_size(BATCH_SIZE)
    epoch = epoch if dataset.training else 1
    seed = settings.shuffling_seed(dataset, epoch)
    iterator = batch_iterator(task, dataset, limits, epoch=epoch, seed=seed)
    is_shuffled = dataset.training and epoch > (settings.dataset.get("curriculum") or 0)
    batches, dataset = iterator.ordered_batches(epoch, False, is_shuffled), iterator.dataset
    if number > len(batches):
        problem = f"there is no batch {number}: split {split!r} has {len(batches)}"
        raise ConfigError(problem, fix="Lower --batch.")
    batch = dataset.collater(dataset.__getitems__(batches[number - 1]))
    task.problems.count(batch.get("skipped", {}))
    place = f"batch {number} of {len(batches)}" + (f" in epoch {epoch}" if dataset.training else "")
    if len(batch["id"]) > MOST_ITEMS:
        place += f", the first {MOST_ITEMS} of its {len(batch['id'])} items"
    pictures: Pictures
    if isinstance(dataset, Mixture):
        pictures = MixturePictures(task, dataset)
    else:
        pictures = (task.pictures or Pictures)(task.for_split(split)[0], dataset)
    return Preview(settings.name, str(settings.given["data"]), split, place, batch, pictures)


def _pair(key: str, value: Any) -> str:
    return f"{key}={','.join(map(_formatted, value if isinstance(value, list) else [value]))}"


def _formatted(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
