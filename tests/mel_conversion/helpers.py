"""Small data, and the features written out plainly from their definition."""

import numpy as np
import soundfile
import torch
from omegaconf import OmegaConf

from fairseq_speech_ext.mel_conversion.model.criterion import StarGANv2VCCriterion
from fairseq_speech_ext.mel_conversion.task import MelConversionTask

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


def build(data, num_domains=3, **settings):
    """The task, a small model with these settings, and the criterion."""
    task = MelConversionTask({"data": data, "num_domains": num_domains})
    sizes = {"_name": "stargan_v2_vc", "dim_in": 2, "max_conv_dim": 8, "style_dim": 4}
    settings = {key: str(value) for key, value in settings.items()}
    torch.manual_seed(0)
    model = task.build_model(OmegaConf.create({**sizes, **settings}))
    return task, model, StarGANv2VCCriterion({}, task)
