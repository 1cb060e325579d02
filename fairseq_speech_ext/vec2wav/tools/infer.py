"""Audio from a trained model: a split's tokens, or a recording in another voice."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize
from tqdm import trange

from ...formats.atomic import stays_inside
from ...formats.audio.clips import write_wav
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER
from ...problems import ConfigError, DataError
from ...tools.results import Origin, result_folder
from ...training.checkpoint import read_checkpoint, restore
from ...training.config import warn_of_unused
from ...training.registry import task_takes
from ..config import PATH_KEYS, Vec2WavTaskConfig
from ..data.extractors import Extractors, read_speech
from ..data.scp_dataset import MelSCPDataset

_UNREAD_KEYS = ("wav_scp", "mel_scp", "segments", "shuffle", "seed", "batch_frames")


def resynthesize(
    checkpoint: Path, data: Path, split: str, out: Path, overrides: Mapping[str, Any], device: str
) -> tuple[int, float]:
    """Write `out/KEY.wav` for each utterance; return their count and the mean real-time factor."""
    task, model = _load(checkpoint, {"data": data, **overrides}, device)
    warn_of_unused(dict.fromkeys(_UNREAD_KEYS, "in resynthesis"), overrides)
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
            audio = _synthesize(model, item["vqidx"], item["prompt"], checkpoint)
            factors.append((time.perf_counter() - started) * model.sampling_rate / len(audio))
            write_wav(folder / f"{item['utt_id']}.wav", audio, model.sampling_rate)
    return len(factors), float(np.mean(factors))


def convert(
    checkpoint: Path,
    source: Path,
    reference: Path,
    out: Path,
    settings: Mapping[str, Any],
    device: str,
) -> None:
    """Write the source's words and timing in the reference's voice.

    `settings` replace those of `Extractors` that the checkpoint remembers from `prepare`.
    """
    if out.resolve() in (source.resolve(), reference.resolve()):
        raise ConfigError("is an input too", path=out, fix="Name another file with --out.")
    words, voice = read_speech(source), read_speech(reference)
    task, model = _load(checkpoint, {}, device)
    if not (task.feature_settings or settings.get("vq_wav2vec")):
        raise ConfigError(
            "does not say how its tokens were made, because its data did not come from `prepare`",
            path=checkpoint,
            fix="Pass --vq-wav2vec, and --encoder and --layer unless they are WavLM-Large's 6th.",
        )
    defaults = {"encoder": DEFAULT_ENCODER, "layer": DEFAULT_LAYER}
    extractors = Extractors({**defaults, **task.feature_settings, **settings}, device)
    if extractors.quantiser is not None:
        theirs, ours = extractors.quantiser.codebook, task.codebook
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, atol=1e-3):
            raise ConfigError(
                "has another codebook than the one that the model was trained with",
                path=extractors.settings["vq_wav2vec"],
                fix="Name the vq-wav2vec checkpoint that made the training tokens.",
            )
    tokens = torch.from_numpy(extractors.tokens(words, task.codebook))
    audio = _synthesize(model, tokens, torch.from_numpy(extractors.prompt(voice)), checkpoint)
    write_wav(out, audio, model.sampling_rate)


def _load(checkpoint: Path, overrides: Mapping[str, Any], device: str) -> tuple[Any, Any]:
    state = read_checkpoint(checkpoint)
    if not task_takes(name := state["cfg"]["task"]["_name"], Vec2WavTaskConfig):
        raise DataError(f"was trained for the task {name!r}, expected 'vec2wav'", path=checkpoint)
    # Neither the training run's files nor its trust in their commands carry over.
    fresh = {**dict.fromkeys(PATH_KEYS), "allow_pipes": False}
    task, model = restore(state, checkpoint, {**fresh, **overrides})
    del model.discriminator
    for module in list(model.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    return task, model.to(device)


def _synthesize(
    model: Any, tokens: torch.Tensor, prompt: torch.Tensor, checkpoint: Path
) -> np.ndarray:
    audio = model.synthesize(tokens, prompt)
    if not audio.isfinite().all():
        raise DataError(
            "makes NaN or infinite audio", path=checkpoint, fix="Use an earlier checkpoint."
        )
    return audio.numpy()
