"""Reading a speaker's frames from feature files and from audio."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ... import api
from ...formats.audio.suffixes import AUDIO_SUFFIXES, choose_recordings
from ...formats.folders import find_files
from ...formats.origin import Origin, encoder_facts, require_encoder
from ...pretrained.speech_encoder import DEFAULT_LAYER, SpeechEncoder
from ...problems import ConfigError, DataError
from ..config import MaskedSetTaskConfig
from ..data.extraction import ORIGIN_FIX, file_origin, load_encoder, settings_of
from ..data.index import FEATURE_SUFFIXES
from ..data.store import read_features
from ..model.published import find_index


class FrameReader:
    """Reads frames from feature files and audio, and holds the `expander` of a checkpoint.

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
        self._checkpoint = checkpoint
        if checkpoint is not None:
            task, model = api.load_task_and_model(checkpoint)
            if not isinstance(task.cfg, MaskedSetTaskConfig):
                problem = "was not trained on the task masked_set"
                raise DataError(problem, path=checkpoint, fix="Name a set_expander.")
            self.expander = model.to(device)
            facts = task.stored_origin(task.state_dict()) if task.is_restored else {}
            self._origins.append(Origin("the checkpoint", facts))
        self._require_one_origin(inputs)

    @cached_property
    def encoder(self) -> SpeechEncoder:
        """The encoder is loaded on first use, since feature files need none."""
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

    def plan(self, *, with_encoder: bool) -> api.Plan:
        """Return a plan with the files and the settings of the networks."""
        files = [self._checkpoint] if self._checkpoint else []
        if files and (index := find_index(files[0])):  # a run folder holds logs as well
            files = sorted(index.parent.glob(f"{index.stem}.*"))
        if not with_encoder:
            return api.Plan(inputs=files)
        settings = {"layer": self.encoder.layer, "normalize": self.encoder.normalize}
        return api.Plan(inputs=[*files, *self.encoder.files], settings=settings)

    def read(self, paths: Sequence[Path], width: int) -> torch.Tensor:
        """Return the frames of all these files, as [frames, width]."""
        self._require_one_origin(paths)
        parts = []
        for path in paths:
            frames = read_features(path) if holds_features(path) else self.encoder.encode_file(path)
            if frames.shape[1] != width or not len(frames):
                raise DataError(
                    f"gives {len(frames)} frames of width {frames.shape[1]}, expected at least one "
                    f"of width {width}",
                    path=path,
                    fix="Use the encoder whose features the model was trained on.",
                )
            parts.append(frames)
        return torch.from_numpy(np.concatenate(parts))

    def _require_one_origin(self, paths: Sequence[Path]) -> None:
        by_folder = {path.parent: path for path in paths if holds_features(path)}
        for origin in map(file_origin, by_folder.values()):
            if origin.facts and origin not in self._origins:
                for earlier in self._origins:
                    origin.require_same(earlier, ORIGIN_FIX)
                self._origins.append(origin)


def list_inputs(inputs: Sequence[Path]) -> list[Path]:
    """Return the paths, with each folder replaced by its feature files or else its audio."""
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


def holds_features(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES
