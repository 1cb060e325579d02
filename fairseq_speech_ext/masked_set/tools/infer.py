"""New frames of a speaker, from files to a file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ...data.origin import Origin, encoder_facts, require_encoder
from ...formats.arrays.tensors import write_npy
from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...formats.folders import find_files
from ...pretrained.speech_encoder import DEFAULT_LAYER, SpeechEncoder
from ...problems import ConfigError, DataError
from ...training.checkpoint import load_task_and_model
from ...training.config import warn_of_unused
from ..config import MaskedSetTaskConfig
from ..data.extraction import Settings, file_origin, settings_of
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
) -> int:
    """Write `count` new frames, float32 [count, D], and return how many real ones were given."""
    paths = list(_list_inputs(inputs))
    if out.suffix != ".npy":
        raise ConfigError("is not a .npy file", path=out, fix="End --out with .npy.")
    if out.resolve() in {path.resolve() for path in paths}:
        raise ConfigError("is one of the inputs", path=out, fix="Name another --out.")
    task, model = load_task_and_model(checkpoint)
    if not isinstance(task.cfg, MaskedSetTaskConfig):
        raise DataError(
            "was not trained on the task masked_set", path=checkpoint, fix="Name a set_expander."
        )
    features = {path.parent: path for path in paths if path.suffix.lower() in FEATURE_SUFFIXES}
    task.require_origins(*map(file_origin, features.values()))
    # Feature files need no encoder, and one takes long to load.
    get_encoder = functools.cache(lambda: _load_encoder(task.extraction, encoder, layer, device))
    frames = np.concatenate([_read_frames(path, model.width, get_encoder) for path in paths])
    if not get_encoder.cache_info().currsize:
        given = [name for name, value in (("--encoder", encoder), ("--layer", layer)) if value]
        warn_of_unused(dict.fromkeys(given, "on feature files"), given)
    new = model.to(device).expand(torch.from_numpy(frames), count, seed=seed)
    write_npy(out, new.cpu().numpy())
    return len(frames)


def _list_inputs(inputs: Sequence[Path]) -> Iterator[Path]:
    for path in inputs:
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


def _read_frames(path: Path, width: int, get_encoder: Callable[[], SpeechEncoder]) -> np.ndarray:
    if path.suffix.lower() in FEATURE_SUFFIXES:
        frames = read_features(path)
    else:
        frames = get_encoder().encode_file(path)
    if frames.shape[1] != width or not len(frames):
        raise DataError(
            f"gives {len(frames)} frames of width {frames.shape[1]}, expected at least one of "
            f"width {width}",
            path=path,
            fix="Use the encoder whose features the model was trained on.",
        )
    return frames


def _load_encoder(
    trained: Settings | None, name: str | None, layer: int | None, device: str
) -> SpeechEncoder:
    if trained is None and name is None:
        raise ConfigError(
            "the checkpoint does not say which encoder made its features",
            fix="Pass --encoder and --layer, or give .pt or .npy features instead of audio.",
        )
    settings = trained or {"layer": DEFAULT_LAYER, "normalize": None}
    encoder = SpeechEncoder(
        name or settings["encoder"],
        layer or settings["layer"],
        normalize=settings["normalize"],
        device=device,
    )
    require_encoder(settings_of(encoder), Origin("the checkpoint", encoder_facts(trained)))
    return encoder
