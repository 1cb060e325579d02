"""One real batch of a split, with its task's account of it."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...data.dataset import Batch
from ...data.loaders import build_dataloader
from ...data.mixing import Mixture
from ...problems import ConfigError
from ...training.config import as_dict
from ...training.registry import task_class
from .pictures import MixturePictures, Pictures
from .tracks import Example

logger = logging.getLogger(__name__)

BATCH_SIZE = 4
MOST_ITEMS = 16


@dataclass
class Preview:
    task: str
    data: str
    """As the user wrote it."""
    split: str
    place: str
    """Which batch this is, in words."""
    batch: Batch
    pictures: Pictures

    def examples(self) -> list[tuple[str, Example]]:
        """The id and the picture of each item that is plotted."""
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
    name: str,
    config: Mapping[str, Any],
    split: str = "train",
    *,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    number: int = 1,
    epoch: int = 1,
) -> Preview:
    """The batch that `fairseq-train` would see as the `number`th of that epoch."""
    cls = task_class(name)
    keys = cls.config_class.for_reading(config)
    if assumed := [_pair(key, value) for key, value in keys.items() if key not in config]:
        logger.info("assuming %s, which are not the defaults of training", shlex.join(assumed))
    task = cls(keys)
    if batch_size is None and max_tokens is None:
        batch_size = BATCH_SIZE
    loader: Any = build_dataloader(
        task.open_split(split), batch_size=batch_size, max_tokens=max_tokens, epoch=epoch
    )
    if number > len(loader):
        raise ConfigError(
            f"there is no batch {number}: split {split!r} has {len(loader)}", fix="Lower --batch."
        )
    dataset = loader.dataset
    batch = dataset.collater(dataset.__getitems__(loader.batch_sampler[number - 1]))
    task.problems.count(batch.get("skipped", {}))
    place = f"batch {number} of {len(loader)}" + (f" in epoch {epoch}" if dataset.training else "")
    if len(batch["id"]) > MOST_ITEMS:
        place += f", the first {MOST_ITEMS} of its {len(batch['id'])} items"
    pictures: Pictures
    if isinstance(dataset, Mixture):
        pictures = MixturePictures(task, dataset)
    else:
        pictures = (task.pictures or Pictures)(task.for_split(split)[0], dataset)
    return Preview(name, str(config["data"]), split, place, batch, pictures)


def _pair(key: str, value: Any) -> str:
    return f"{key}={','.join(map(_formatted, value if isinstance(value, list) else [value]))}"


def _formatted(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
