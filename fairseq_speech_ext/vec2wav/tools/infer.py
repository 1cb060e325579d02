"""Opening a trained model, and audio for a split's tokens."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize
from tqdm import trange

from ...formats.atomic import stays_inside
from ...formats.audio.clips import write_wav_blocks
from ...problems import DataError, citing
from ...tools.results import Origin, result_folder
from ...training.checkpoint import read_checkpoint, restore, restore_original
from ...training.config import warn_of_unused
from ...training.registry import task_takes
from ..config import PATH_KEYS, Vec2WavTaskConfig, with_split
from ..data.codebook import read_codebook
from ..data.provenance import split_origins
from ..data.scp_dataset import MelSCPDataset
from ..model.published import PublishedFiles
from ..model.vec2wav import Vec2WavModel

logger = logging.getLogger(__name__)

_UNREAD_KEYS = ("wav_scp", "mel_scp", "segments", "shuffle", "seed", "batch_frames")


def resynthesize(
    checkpoint: Path, data: Path, split: str, out: Path, overrides: Mapping[str, Any], device: str
) -> tuple[int, float]:
    """Write `out/KEY.wav` for each utterance; return their count and the mean real-time factor."""
    warn_of_unused(dict.fromkeys(_UNREAD_KEYS, "in resynthesis"), overrides)
    task, model = _load_for_split(checkpoint, data, split, overrides, device)
    task.require_origins(*split_origins(task.cfg, split, mels=False))
    dataset = MelSCPDataset(task.cfg, split, codebook=task.codebook)
    if dataset.prompts.width != task.prompt_width:
        problem = f"is {dataset.prompts.width} wide, the model's prompts {task.prompt_width}"
        raise dataset.prompts.error(0, problem, "Use the encoder of the training data.")
    for index in range(len(dataset)):
        if not stays_inside(dataset.utt_id(index)):
            raise dataset.tokens.error(
                index,
                "cannot name a file inside the output folder",
                "Use a key with no '..', '.' or empty part between slashes.",
            )
    factors = []
    origin = Origin.of(checkpoint, data=data, split=split, overrides=overrides, device=device)
    with result_folder(out, origin) as folder:
        for index in trange(len(dataset), desc="decoding", unit="utterance", disable=None):
            item, started = dataset[index], time.perf_counter()
            wav = folder / f"{item['utt_id']}.wav"
            samples = write_audio(wav, model, item["vqidx"], item["prompt"], checkpoint)
            factors.append((time.perf_counter() - started) * model.sampling_rate / samples)
    return len(factors), float(np.mean(factors))


def write_audio(
    path: Path, model: Any, tokens: torch.Tensor, prompt: torch.Tensor, checkpoint: Path
) -> int:
    """Returns the number of samples."""
    with citing(checkpoint):
        return write_wav_blocks(path, model.stream(tokens, prompt), model.sampling_rate)


def load_ours(
    state: Mapping[str, Any], checkpoint: Path, overrides: Mapping[str, Any], device: str
) -> tuple[Any, Any]:
    # Neither the training run's files nor its trust in their commands carry over.
    fresh = {**dict.fromkeys(PATH_KEYS), "allow_pipes": False}
    task, model = restore(state, checkpoint, {**fresh, **overrides})
    return task, _for_inference(model, device)


def load_published(
    files: PublishedFiles, codebook: np.ndarray | None, overrides: Mapping[str, Any], device: str
) -> tuple[Any, Any]:
    original = Vec2WavModel.from_published(files, codebook)
    task, model = restore_original(original, files.path, overrides)
    return task, _for_inference(model, device)


def read_vec2wav_checkpoint(path: Path) -> dict[str, Any]:
    state = read_checkpoint(path)
    if not task_takes(name := state["cfg"]["task"]["_name"], Vec2WavTaskConfig):
        raise DataError(f"was trained for the task {name!r}, expected 'vec2wav'", path=path)
    return state


def _load_for_split(
    checkpoint: Path, data: Path, split: str, overrides: Mapping[str, Any], device: str
) -> tuple[Any, Any]:
    if files := PublishedFiles.find(checkpoint):
        given, codebook = {"data": data, **overrides}, files.codebook()
        config = Vec2WavTaskConfig.resolve({**files.task_config, **given})
        if codebook is None and (path := config.optional_file("vq_codebook", "")):
            files.require_codebook_fits(codebook := read_codebook(config), path)
        return load_published(files, codebook, given, device)
    state = read_vec2wav_checkpoint(checkpoint)
    saved = (state.get("task_state") or {}).get("paths") or state["cfg"]["task"]
    paths = _paths_as_in_training(saved, data, split, overrides)
    return load_ours(state, checkpoint, {"data": data, **paths, **overrides}, device)


def _paths_as_in_training(
    saved: Mapping[str, Any], data: Path, split: str, overrides: Mapping[str, Any]
) -> dict[str, str]:
    """The files that lie to `data` as the training run's lay to its own data folder."""
    usual, paths = Vec2WavTaskConfig.resolve({"data": data}), {}
    for key in sorted({"vqidx_scp", "prompt_scp", "vq_codebook"} - overrides.keys()):
        if not (saved.get(key) and saved.get("data")):
            continue
        then, folder = (os.path.abspath(str(saved[name])) for name in (key, "data"))
        pattern = os.path.normpath(os.path.join(usual.data, os.path.relpath(then, folder)))
        path = with_split(pattern, split)
        if path == pattern and key != "vq_codebook":  # the list of one split
            continue
        is_other_corpus = usual.data != folder and (
            pattern == then or os.path.exists(usual.file(key, split))
        )
        if os.path.exists(path) and not is_other_corpus:
            logger.info("%s is %s, as in training", key, path)
            paths[key] = path
    return paths


def _for_inference(model: Any, device: str) -> Any:
    model.discriminator = None
    for module in list(model.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    return model.to(device)
