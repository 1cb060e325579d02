"""The codebook, statistics and encoder behind a folder's features, or behind a model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...api import launch_directory
from ...formats.kaldi.matrix import read_matrix_file
from ...formats.origin import (
    ORIGIN_FILE,
    Facts,
    Origin,
    digest,
    encoder_facts,
    read_origin,
    require_encoder,
)
from ...formats.text import TextFile
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER
from ...problems import ConfigError, DataError
from ..config import Vec2WavTaskConfig
from .codebook import read_codebook
from .extractors import MEL_ENCODER, SETTINGS_FILE, Extractors, read_settings

STATISTICS_FILE = "cmvn.ark"
FOREIGN_TOKENS = "foreign_tokens"
"""A key in a checkpoint's feature settings: its tokens are not those that the settings give."""
LIKE_FIX = (
    "Prepare the corpus again with `fairseq-speech prepare vec2wav CORPUS --out NEW --like X`, "
    "where X is the checkpoint or the data folder that it must fit."
)
_DEPENDS_ON = {"vqidx": ("codebook",), "prompt": ("encoder", "layer"), "mel": ("statistics",)}


class Provenance(NamedTuple):
    """The codebook, statistics and extractors of some features. Unknown ones are None or empty."""

    where: str
    codebook: np.ndarray | None
    statistics: np.ndarray | None
    settings: dict[str, Any]

    @classmethod
    def of_folder(cls, config: Vec2WavTaskConfig) -> Provenance:
        codebook = read_codebook(config) if os.path.exists(config.file("vq_codebook")) else None
        return cls(config.data, codebook, read_statistics(config.data), read_settings(config.data))

    @classmethod
    def of_state(cls, state: Mapping[str, Any], where: str) -> Provenance:
        codebook, statistics = (
            None if state.get(key) is None else state[key].numpy().copy()
            for key in ("codebook", "statistics")
        )
        return cls(where, codebook, statistics, state.get("feature_settings", {}))

    @property
    def origin(self) -> Origin:
        facts: Facts = encoder_facts(self.settings)
        if facts.get("encoder") == MEL_ENCODER:
            del facts["layer"]  # it has none
        for name, array in ("codebook", self.codebook), ("statistics", self.statistics):
            if array is not None:
                facts[name] = digest(array)
        return Origin(self.where, facts)

    def extractors(self, given: Mapping[str, Any], device: str) -> Extractors:
        """Load the extractors that made these features. `given` names unknown or moved ones."""
        if self.codebook is None:
            fix = "Name a checkpoint, or a data folder that `prepare` wrote."
            raise DataError("holds no codebook", path=self.where, fix=fix)
        if (not self.settings or self.settings.get(FOREIGN_TOKENS)) and not given.get("vq_wav2vec"):
            raise ConfigError(
                "does not say how its tokens were made, as they did not come from `prepare`",
                path=self.where,
                fix="Make the tokens with your own tool, and use `infer vec2wav resynthesize`. If "
                "they are vq-wav2vec's, pass --vq-wav2vec, and --encoder and --layer unless they "
                "are the defaults.",
            )
        defaults = {"encoder": DEFAULT_ENCODER, "layer": DEFAULT_LAYER}
        made = Extractors({**defaults, **self.settings, **given}, device)
        if made.quantiser is not None:
            theirs, ours = made.quantiser.codebook, self.codebook
            if theirs.shape != ours.shape or not np.allclose(theirs, ours, atol=1e-3):
                raise ConfigError(
                    f"has another codebook than {self.where}",
                    path=made.settings["vq_wav2vec"],
                    fix="Name the vq-wav2vec checkpoint that made the training tokens.",
                )
        require_encoder(made.settings, self.origin)
        return made


def read_statistics(data: str) -> np.ndarray | None:
    path = os.path.join(data, STATISTICS_FILE)
    # In a folder from elsewhere, a file of this name may be anything.
    if os.path.exists(path) and os.path.exists(os.path.join(data, SETTINGS_FILE)):
        return np.array(read_matrix_file(path), np.float64)
    return None


def folder_origins(config: Vec2WavTaskConfig) -> list[Origin]:
    origin = Provenance.of_folder(config).origin
    files = {
        "vqidx": config.file("vq_codebook"),
        "prompt": os.path.join(config.data, SETTINGS_FILE),
        "mel": os.path.join(config.data, STATISTICS_FILE),
    }
    return [Origin(path, origin.facts).only(*_DEPENDS_ON[kind]) for kind, path in files.items()]


def split_origins(config: Vec2WavTaskConfig, split: str, *, mels: bool = True) -> list[Origin]:
    """Return the origins of the data folder, and of each archive that the split's lists name.

    So lists keep their origin when they are copied, filtered or joined.
    """
    origins = folder_origins(config)
    for kind, keys in _DEPENDS_ON.items():
        for folder in _archive_folders(config.file(f"{kind}_scp", split), kind):
            facts = _archive_facts(folder)
            origins.append(Origin(os.path.join(folder, f"{kind}.ark"), facts).only(*keys))
    return origins if mels else [each.only("codebook", "encoder", "layer") for each in origins]


def _archive_folders(scp: str, kind: str) -> list[str]:
    name, text, base = f"/{kind}.ark:", TextFile(scp), launch_directory()

    def scan() -> list[np.ndarray]:
        found = set[str]()
        for block in text.blocks():
            if block.count(name) > sum(block.count(f" {folder}{name}") for folder in found):
                found.update(re.findall(rf"^[ \t]*\S+[ \t]+(.*){re.escape(name)}", block, re.M))
        return [np.array(list(found), str)]

    with suppress(DataError):  # the dataset reports a bad list
        (folders,) = text.cached(f"folders of {kind}", scan)
        return sorted(os.path.normpath(os.path.join(base, folder)) for folder in folders)
    return []


def _archive_facts(folder: str) -> Facts:
    if facts := read_origin(os.path.join(folder, ORIGIN_FILE)).facts:
        return facts
    data = os.path.dirname(folder)  # a split without a record is taken for its folder's own
    if not os.path.exists(os.path.join(data, SETTINGS_FILE)):
        return {}
    return Provenance.of_folder(Vec2WavTaskConfig(data=data)).origin.facts
