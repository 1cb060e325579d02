"""Memory and time of `infer` on recordings of noise, with tiny random networks.

Each conversion is a new process that has imported the package, on one thread. Linux only.

    peak_mb     the peak of resident memory (VmHWM), less that before the command
    cpu_s       of the whole command, with the loading of its networks
"""

from __future__ import annotations

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from fairseq.models import MODEL_REGISTRY
from fairseq.models.wav2vec.wav2vec import Wav2VecConfig, Wav2VecModel

from benchmarks.scale import megabytes
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.mel_conversion.model.stargan import StarGANv2VC, StarGANv2VCConfig
from fairseq_speech_ext.pretrained.hifi_gan import HifiGan
from fairseq_speech_ext.pretrained.parallel_wavegan import ParallelWaveGan
from fairseq_speech_ext.vec2wav.data.vq_wav2vec import VqWav2Vec
from fairseq_speech_ext.vec2wav.task import Vec2WavTask
from recipes.masked_set.demo import write_random_wavlm

_RATE = 16000


def _masked_set(folder: Path, source: Path) -> list[Any]:
    """The voice has as many frames as an expanded one."""
    encoder = write_random_wavlm(folder / "wavlm", feat_extract_norm="layer")
    vocoder, voice = folder / "vocoder.pt", folder / "voice.npy"
    torch.save({"generator": HifiGan(32, 16, 32, [10, 8, 2, 2], [3]).state_dict()}, vocoder)
    np.save(voice, np.random.default_rng(1).standard_normal((15000, 32), np.float32))
    return [voice, "--source", source, "--vocoder", vocoder, "--encoder", encoder, "--layer", 2]


def _mel_conversion(folder: Path, source: Path) -> list[Any]:
    """With a Parallel WaveGAN, and no F0 network, which has only one size."""
    model = StarGANv2VC(StarGANv2VCConfig(dim_in=4, max_conv_dim=8, F0_channel=0), 2, 16)
    averages = {name: network.state_dict() for name, network in model.model_ema.items()}
    torch.save({"model_ema": averages}, checkpoint := folder / "converter.pth")
    sizes = {"layers": 2, "stacks": 1, "kernel_size": 5, "aux_channels": 80}
    sizes |= {"residual_channels": 4, "gate_channels": 4, "skip_channels": 4}
    sizes |= {"aux_context_window": 2}
    scales = [4, 5, 3, 5]
    torch.save(
        {"model": {"generator": ParallelWaveGan(sizes, scales).state_dict()}}, folder / "a.pkl"
    )
    settings = {**sizes, "upsample_params": {"upsample_scales": scales}}
    config = {"sampling_rate": 24000, "hop_size": 300, "generator_params": settings}
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    return [source, "--checkpoint", checkpoint, "--vocoder", folder, "--speaker", 1]


def _vec2wav(folder: Path, source: Path) -> list[Any]:
    """With vq-wav2vec's tokens and WavLM's prompt, from a reference of 5 s."""
    layers = "[(8, 10, 5), (8, 8, 4)] + [(8, 4, 2)] * 3"
    config = Wav2VecConfig(conv_feature_layers=layers, vq_type="kmeans", vq_groups=2, infonce=True)
    config.conv_aggregator_layers = "[(8, 2, 1)]"
    state = {"cfg": {"model": vars(config)}, "model": Wav2VecModel(config).state_dict()}
    torch.save(state, quantiser := folder / "vq.pt")
    encoder = write_random_wavlm(folder / "wavlm", feat_extract_norm="layer")

    task = Vec2WavTask({"data": str(folder)})
    task.codebook, task.prompt_width = VqWav2Vec(quantiser).codebook, 32
    sizes = {"_name": "vec2wav_tiny", "generator_channels": 16}
    weights = MODEL_REGISTRY["vec2wav_tiny"].build_model(sizes, task).state_dict()
    state = {"cfg": {"task": {"_name": "vec2wav"}, "model": sizes}, "model": weights}
    torch.save({**state, "task_state": task.state_dict()}, checkpoint := folder / "model.pt")
    write_wav(voice := folder / "voice.wav", _noise(5), _RATE)
    extractors = "--vq-wav2vec", quantiser, "--encoder", encoder, "--layer", 2
    return ["convert", source, voice, "--checkpoint", checkpoint, *extractors]


def _noise(seconds: float) -> np.ndarray:
    return np.random.default_rng(1).normal(0, 0.1, round(seconds * _RATE))


# Each writes its networks into a folder, and returns the command's words after the task.
_COMMANDS: dict[str, Callable[[Path, Path], list[Any]]] = {
    "masked_set": _masked_set,
    "mel_conversion": _mel_conversion,
    "vec2wav": _vec2wav,
}


def measure(minutes: Sequence[float] = (1, 10)) -> Iterator[dict[str, Any]]:
    """One row for each task and length: task, minutes and the figures above."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairseq_speech_ext"])
    for task, write in _COMMANDS.items():
        with tempfile.TemporaryDirectory() as scratch:
            source, out = Path(scratch, "source.wav"), Path(scratch, "out.wav")
            words = ["infer", task, *write(Path(scratch), source), "--out", out, "--device", "cpu"]
            for length in minutes:
                write_wav(source, _noise(60 * length), _RATE)
                with ProcessPoolExecutor(1, context) as process:
                    figures = process.submit(_run, list(map(str, words))).result()
                yield {"task": task, "minutes": length, **figures}


def _run(words: list[str]) -> dict[str, float]:
    torch.set_num_threads(1)
    memory, started = megabytes("status", "VmRSS"), time.process_time()
    if main(words):
        raise RuntimeError("the conversion failed")
    seconds = time.process_time() - started
    return {"peak_mb": megabytes("status", "VmHWM") - memory, "cpu_s": seconds}
