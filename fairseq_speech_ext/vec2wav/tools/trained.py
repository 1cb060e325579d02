"""Opening a trained vec2wav for inference, and writing its audio."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import torch
from torch.nn.utils import parametrize

from ... import api
from ...formats.audio.clips import write_wav_blocks
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER, ENCODER_HELP
from ...problems import DataError
from ..config import PATH_KEYS
from ..model.published import CONFIG_FILE, checkpoint_file


@dataclass
class ExtractorOptions(api.Options):
    """The flags that name the networks which make prompts and tokens."""

    encoder: Optional[str] = api.flag(
        None,
        f"for the prompts: {ENCODER_HELP}; or mel, which needs no download (default: the model's, "
        f"or else {DEFAULT_ENCODER})",
        affects_work=False,
    )
    layer: Optional[int] = api.flag(
        None,
        f"its layer, from 1 (default: the model's, or else {DEFAULT_LAYER})",
        minimum=1,
        affects_work=False,
    )
    vq_wav2vec: Optional[str] = api.flag(
        None,
        "a fairseq checkpoint for the tokens (default: the model's, or else k-means)",
        affects_work=False,
    )

    def named_extractors(self, task_state: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings in the flags, or else those of the files beside an original."""
        flags = {"encoder": self.encoder, "layer": self.layer, "vq_wav2vec": self.vq_wav2vec}
        given = {key: value for key, value in flags.items() if value}
        return {**task_state.get("extractors", {}), **given}


def read_vec2wav_checkpoint(path: Path, **files: Any) -> dict[str, Any]:
    """Read our checkpoint or the original's. `files` are those that the original's may need."""
    state = api.read_checkpoint(path, **files)
    if "codebook" not in (state.get("task_state") or {}):
        name = state["cfg"]["task"]["_name"]
        raise DataError(f"was trained for the task {name!r}, expected 'vec2wav'", path=path)
    return state


class TrainedModel:
    """Holds the `task` and the `model` of a checkpoint, and the `files` that they came from."""

    def __init__(
        self, state: Mapping[str, Any], path: Path, overrides: Mapping[str, Any], device: str
    ) -> None:
        self._path = checkpoint_file(path)
        self.files = [self._path]
        if state["original"]:
            self.files.append(self._path.with_name(CONFIG_FILE))
        keys = {**dict.fromkeys(PATH_KEYS), **overrides}  # the training run's files do not count
        self.task, model = api.restore(state, self._path, keys)
        model.discriminator = None
        for module in list(model.modules()):
            if parametrize.is_parametrized(module):
                parametrize.remove_parametrizations(module, "weight")
        self.model = model.to(device)

    def write(self, wav: Path, tokens: torch.Tensor, prompt: torch.Tensor) -> float:
        """Write the audio of these tokens, and return its length in seconds."""
        rate = self.model.sampling_rate
        with api.citing(self._path):
            return write_wav_blocks(wav, self.model.stream(tokens, prompt), rate) / rate
