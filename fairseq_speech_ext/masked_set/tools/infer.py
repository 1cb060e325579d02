"""A speaker's frames from files, and new frames to a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...data.origin import Origin, encoder_facts, require_encoder
from ...formats.arrays.tensors import write_npy
from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...formats.folders import find_files
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER, SpeechEncoder
from ...problems import ConfigError, DataError
from ...tools import results
from ...training.checkpoint import load_task_and_model
from ...training.config import warn_of_unused
from ..config import MaskedSetTaskConfig
from ..data.extraction import ORIGIN_FIX, file_origin, load_encoder, settings_of
from ..data.index import FEATURE_SUFFIXES
from ..data.store import read_features


def expand_files(
    checkpoint: Path,
    inputs: Sequence[Path],
    out: Path,
    *,
    count: int,
    seed: int = 1,
    encoder: str | None = None,
    layer: int | None = None,
    device: str = "cpu",
    origin: results.Origin | None = None,
) -> int:
    """Write `count` new frames, float32 [count, D], and return how many real ones were given."""
    paths = list_inputs(inputs)
    if out.suffix != ".npy":
        fix = "End --out with .npy, or pass --source and --vocoder to get audio."
        raise ConfigError("is not a .npy file", path=out, fix=fix)
    if out.resolve() in {path.resolve() for path in paths}:
        raise ConfigError("is one of the inputs", path=out, fix="Name another --out.")
    # The original's run folders name no encoder, since its code knows only one.
    usual = DEFAULT_ENCODER if checkpoint.is_dir() else None
    reader = FrameReader(checkpoint, paths, encoder, layer, device, usual)
    frames = reader.read(paths, reader.expander.width)
    if all(map(_holds_features, paths)):
        given = [name for name, value in (("--encoder", encoder), ("--layer", layer)) if value]
        warn_of_unused(dict.fromkeys(given, "on feature files"), given)
    with results.result_file(out, origin) as path:
        write_npy(path, reader.expander.expand(frames, count, seed=seed).cpu().numpy())
    return len(frames)


class FrameReader:
    """Frames of one kind, from feature files and audio, and the `expander` of a checkpoint.

    The encoder's settings are the user's, or else what the checkpoint or the feature files among
    `inputs` record, or else those of kNN-VC with the encoder `usual`.
    """

    def __init__(
        self,
        checkpoint: Path | None,
        inputs: Sequence[Path],
        name: str | None,
        layer: int | None,
        device: str,
        usual: str | None,
    ) -> None:
        self._name, self._layer, self._device, self._usual = name, layer, device, usual
        self._origins: list[Origin] = []
        self.expander: Any = None
        if checkpoint is not None:
            task, model = load_task_and_model(checkpoint)
            if not isinstance(task.cfg, MaskedSetTaskConfig):
                problem = "was not trained on the task masked_set"
                raise DataError(problem, path=checkpoint, fix="Name a set_expander.")
            self.expander = model.to(device)
            facts = task.stored_origin(task.state_dict()) if task.is_restored else {}
            self._origins.append(Origin("the checkpoint", facts))
        self._admit(inputs)

    @cached_property
    def encoder(self) -> SpeechEncoder:
        """Feature files need none, and one takes long to load."""
        facts = {key: value for each in self._origins[::-1] for key, value in each.facts.items()}
        if not (name := self._name or facts.get("encoder") or self._usual):
            raise ConfigError(
                "the checkpoint does not say which encoder made its features",
                fix="Pass --encoder and --layer, or give .pt or .npy features instead of audio.",
            )
        layer = self._layer or facts.get("layer", DEFAULT_LAYER)
        encoder = load_encoder(name, layer, facts.get("normalize"), self._device)
        for origin in self._origins:
            require_encoder(settings_of(encoder), origin)
        own = encoder_facts(settings_of(encoder))
        del own["encoder"]  # the user may name one that has moved
        self._origins.append(Origin(encoder.name, own))
        return encoder

    def read(self, paths: Sequence[Path], width: int) -> torch.Tensor:
        """All their frames, [M, width]."""
        self._admit(paths)
        parts = []
        for path in paths:
            frames = (
                read_features(path) if _holds_features(path) else self.encoder.encode_file(path)
            )
            if frames.shape[1] != width or not len(frames):
                raise DataError(
                    f"gives {len(frames)} frames of width {frames.shape[1]}, expected at least one "
                    f"of width {width}",
                    path=path,
                    fix="Use the encoder whose features the model was trained on.",
                )
            parts.append(frames)
        return torch.from_numpy(np.concatenate(parts))

    def _admit(self, paths: Sequence[Path]) -> None:
        by_folder = {path.parent: path for path in paths if _holds_features(path)}
        for origin in map(file_origin, by_folder.values()):
            if origin.facts and origin not in self._origins:
                for earlier in self._origins:
                    origin.require_same(earlier, ORIGIN_FIX)
                self._origins.append(origin)


def list_inputs(inputs: Sequence[Path]) -> list[Path]:
    """With each folder replaced by its files."""
    return [path for given in inputs for path in _files(given)]


def _files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise DataError("no such file or folder", path=path, fix="Correct the path.")
    if not path.is_dir():
        yield path
    # Features beside audio are taken to be that audio's.
    elif names := find_files(path, FEATURE_SUFFIXES) or _recordings(path):
        yield from (path / name for name in names)
    else:
        raise DataError("holds neither features nor audio", path=path, fix="Correct the path.")


def _recordings(folder: Path) -> list[str]:
    return choose_recordings(find_files(folder, AUDIO_SUFFIXES))


def _holds_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES
