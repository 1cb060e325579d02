"""The networks that put channels last, on the instructions of a processor without AVX-512."""

import sys

from tests.support import run

PROGRAM = """
import copy
import torch
from fairseq_speech_ext.av_hubert.model.resnet import VideoResNet
from fairseq_speech_ext.mel_conversion.model.networks import StyleEncoder
from fairseq_speech_ext.vec2wav.model.bigvgan import BigVgan
from fairseq_speech_ext.vec2wav.model.config import Vec2WavModelConfig

def gradients(network, inputs, dtype):
    network = copy.deepcopy(network).to(dtype)
    network(*(x.to(dtype) if x.is_floating_point() else x for x in inputs)).sin().sum().backward()
    return [each.grad.double() for each in network.parameters()]

def vocoder(width):
    sizes = {"upsample_scales": [3, 2], "resblock_kernel_sizes": [3], "resblock_dilations": [1, 3]}
    return BigVgan(Vec2WavModelConfig(attention_dim=4, generator_channels=2 * width, **sizes), 3)

torch.manual_seed(0)
video, mel = torch.randn(2, 1, 3, 88, 88), torch.randn(2, 1, 80, 88)
for width in (2, 4, 6, 8):
    for network, inputs in (
        (VideoResNet(width, "prelu", 1), [video]),
        (StyleEncoder(width, 16, 3, 2), [mel, torch.arange(2)]),
        (vocoder(width), [torch.randn(2, 9, 4), torch.randn(2, 3)]),
    ):
        found, exact = (gradients(network, inputs, t) for t in (torch.float32, torch.float64))
        errors = [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact)]
        assert all(error < 0.02 for error in errors), (type(network), width, max(errors))
"""


def test_gradients_of_narrow_networks_are_those_of_float64():
    narrower = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    run(sys.executable, "-c", PROGRAM, env=narrower, fresh=True)
