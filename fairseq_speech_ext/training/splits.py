"""What the name of a split says: `train`, `../vox2/train`, or several with commas between them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from ..problems import ConfigError


class SplitPlace(NamedTuple):
    folder: str
    split: str
    pack_folder: str
    """Below `pack_dir`: empty for the data folder itself, and `vox2` for `../vox2`."""


def split_names(name: str) -> list[str]:
    names = [each.strip() for each in name.split(",")]
    if not all(names) or len(set(map(os.path.normpath, names))) < len(names):
        raise ConfigError(
            f"{name!r} has an empty or a repeated split",
            fix="Name each split once. To see one more often, set mix_weights.",
        )
    # Alone, `sub/train` is a split of the data folder; in a list it is one of the folder `sub`.
    return [
        f"./{each}" if names[1:] and each[0] not in "./~" and "/" in each else each
        for each in names
    ]


def locate_split(data: str, name: str) -> SplitPlace:
    if not name.startswith(("./", "../", "/", "~/")):
        return SplitPlace(data, name, "")
    folder, split = os.path.split(os.path.normpath(os.path.join(data, os.path.expanduser(name))))
    if folder == data:
        return SplitPlace(data, split, "")
    steps = [step for step in Path(os.path.relpath(folder, data)).parts if step != os.pardir]
    return SplitPlace(folder, split, os.path.join(*steps or [os.path.basename(folder)]))


def is_for_training(name: str) -> bool:
    """Say whether a split's name marks it for training. fairseq's commands decide otherwise."""
    return locate_split(os.sep, split_names(name)[0]).split.startswith("train")
