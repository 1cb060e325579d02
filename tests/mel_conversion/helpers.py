"""Small data, and the features written out plainly from their definition."""

import numpy as np
import soundfile
import torch
import yaml
from omegaconf import OmegaConf

from fairseq_speech_ext.mel_conversion.model.criterion import StarGANv2VCCriterion
from fairseq_speech_ext.mel_conversion.task import MelConversionTask
from fairseq_speech_ext.pretrained.parallel_wavegan import ParallelWaveGan
from tests.golden import weights

RATE = 24000
TASK = "mel_conversion"
SMALL = ("--dim-in", 2, "--max-conv-dim", 8, "--style-dim", 4, "--max-mel-length", 16)
FLAGS = ("--task", TASK, "--arch", "stargan_v2_vc_tiny", "--criterion", "stargan_v2_vc", *SMALL)


def plain_mel(samples):
    edges = 700 * (10 ** (np.linspace(0, np.log10(1 + 8000 / 700), 82)) - 1)
    hertz = np.arange(1025) * 8000 / 1024
    filters = np.stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(80)])
    window = torch.hann_window(1200, dtype=torch.float64)
    wave = torch.tensor(samples, dtype=torch.float64)
    power = torch.stft(wave, 2048, 300, 1200, window, return_complex=True).abs().numpy() ** 2
    return (np.log(1e-5 + filters @ power) + 4) / 4


def sine(hertz=1000, seconds=1.0, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def noise(length, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, length).astype(np.float32)


def write_data(folder, clips, speakers=None, rate=RATE):
    """Both lists name all the clips."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index, (samples, speaker) in enumerate(zip(clips, speakers or [0] * len(clips))):
        soundfile.write(folder / f"{index}.wav", samples, rate, "FLOAT")
        lines.append(f"{folder}/{index}.wav|{speaker}\n")
    for split in ("train", "valid"):
        (folder / f"{split}_list.txt").write_text("".join(lines))
    return folder


def as_original(model):
    """A checkpoint's contents as the original saves them."""
    groups = {"model": model.named_children(), "model_ema": model.model_ema.items()}
    state = {
        group: {name: net.state_dict() for name, net in nets if name != "model_ema"}
        for group, nets in groups.items()
    }
    return {**state, "optimizer": [("generator", {"state": {}})], "steps": 1, "epochs": 150}


def write_vocoder(folder, **changes):
    """A small random Parallel WaveGAN, laid out as the published one is."""
    sizes = {"layers": 6, "stacks": 1, "kernel_size": 5, "aux_channels": 80}
    sizes |= {f"{name}_channels": 4 for name in ("residual", "gate", "skip")}
    sizes |= {"aux_context_window": 2, "upsample_params": {"upsample_scales": [4, 5, 3, 5]}}
    config = {"sampling_rate": RATE, "hop_size": 300, "fmin": 0, "fmax": 7600}
    shapes = {}
    for key, each in ParallelWaveGan(sizes, [4, 5, 3, 5]).state_dict().items():
        normed = {f"{key}_v": each.shape, f"{key}_g": [len(each)] + [1] * (each.ndim - 1)}
        shapes |= normed if key.endswith("weight") else {key: each.shape}
    sizes |= changes.pop("generator_params", {})
    return save_vocoder(folder, config | {"generator_params": sizes} | changes, weights(shapes))


def save_vocoder(folder, config, generator):
    folder.mkdir(exist_ok=True)
    torch.save({"model": {"generator": generator}}, folder / "checkpoint-400000steps.pkl")
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    return folder


def build(data, num_domains=3, **settings):
    """The task, a small model with these settings, and the criterion."""
    task = MelConversionTask({"data": data, "num_domains": num_domains})
    sizes = {"_name": "stargan_v2_vc", "dim_in": 2, "max_conv_dim": 8, "style_dim": 4}
    settings = {key: str(value) for key, value in settings.items()}
    torch.manual_seed(0)
    model = task.build_model(OmegaConf.create({**sizes, **settings}))
    return task, model, StarGANv2VCCriterion({}, task)
