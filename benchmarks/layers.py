"""Each faster way to train a layer, beside the plain way: forward and backward, at full size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import handwritten
from benchmarks.handwritten import Cases, Way, Ways
from fairseq_speech_ext.av_hubert.model.resnet import Stem
from fairseq_speech_ext.masked_set.model.layers import PartsLinear
from fairseq_speech_ext.mel_conversion.model.criterion import StarGANv2VCCriterion
from fairseq_speech_ext.mel_conversion.model.networks import StyleEncoder
from fairseq_speech_ext.mel_conversion.model.resizing import ConvThenPool, RepeatThenConv
from fairseq_speech_ext.mel_conversion.model.stargan import StarGANv2VC, StarGANv2VCConfig
from fairseq_speech_ext.vec2wav.model.bigvgan import ResidualBlock
from fairseq_speech_ext.vec2wav.model.config import Vec2WavModelConfig
from fairseq_speech_ext.vec2wav.model.discriminators import Discriminators, PeriodDiscriminator
from fairseq_speech_ext.vec2wav.model.snake import Snake

CASES: Cases = {}
case = partial(handwritten.case, cases=CASES)


def _trained(*forwards: Callable[[], Tensor]) -> Any:
    def way(forward: Callable[[], Tensor]) -> Way:
        return lambda: forward().square().sum().backward()

    return tuple(map(way, forwards))


def _values(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


@case("AV-HuBERT's stem in 2-D, activating what wins the pooling", "3-D layers")
def _stem(_: Path) -> Ways:
    stem, video = Stem(64, "prelu"), torch.randn(1, 1, 75, 88, 88)
    convolution = nn.Conv3d(1, 64, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False)
    layers = nn.Sequential(convolution, nn.BatchNorm3d(64), nn.PReLU(64))

    def plain() -> Tensor:
        frames = layers(video).transpose(1, 2).flatten(0, 1)
        return F.max_pool2d(frames.contiguous(memory_format=torch.channels_last), 3, 2, 1)

    return _trained(partial(stem, video), plain)


@case("A set's mask, multiplied once for each row", "Concatenating it")
def _parts(_: Path) -> Ways:
    layer, x = PartsLinear(2048, 256), torch.randn(8, 200, 1024)
    parts = x, torch.ones(8, 200, 1).expand_as(x)
    return _trained(partial(layer, parts), partial(layer, torch.cat(parts, -1)))


@case("A set's latent vector, multiplied once for each set", "Concatenating it")
def _latent(_: Path) -> Ways:
    layer, parts = (
        PartsLinear(512, 512),
        (_values(8, 1, 256).expand(8, 200, 256), _values(8, 200, 256)),
    )
    return _trained(partial(layer, parts), lambda: layer(torch.cat(parts, -1)))


def _resizing(kind: Any, _: Path) -> Ways:
    x = _values(2, 128, 40, 96)
    return _trained(*(partial(kind(128, 128, (2, 2)).train(mode), x) for mode in (True, False)))


case("StarGAN's convolution and pooling in one", "Two steps")(partial(_resizing, ConvThenPool))
case("StarGAN's enlarging and convolution in one", "Two steps")(partial(_resizing, RepeatThenConv))


@case("StarGAN's style encoder with the channels first (CPU)", "Channels last")
def _style_encoder(_: Path) -> Ways:
    first, last = (StyleEncoder(64, 512, 64, 20) for _ in range(2))
    last.shared[0].eval()
    inputs = _values(2, 1, 80, 192), torch.arange(2)
    return _trained(partial(first, *inputs), partial(last, *inputs))


@case("A StarGAN discriminator's loss with the pitch of an earlier phase", "Computing it again")
def _shared_pitch(_: Path) -> Ways:
    model = StarGANv2VC(StarGANv2VCConfig(F0_path="random"), 20, 16)
    criterion = StarGANv2VCCriterion({}, SimpleNamespace(epoch=1))
    batch = {name: torch.randn(1, 1, 80, 192) for name in ("mel", "ref_mel")}
    batch |= {"label": torch.tensor([0]), "ref_label": torch.tensor([1])}
    phase, sample = criterion.phases(0)[1], {"net_input": batch}
    criterion.phase_loss(model, sample, phase, 0)
    return _trained(
        lambda: criterion.phase_loss(model, sample, phase, 0)[0],
        lambda: criterion.phase_loss(model, {"net_input": batch}, phase, 0)[0],
    )


@case("vec2wav's snake with its own gradient", "Autograd")
def _snake(_: Path) -> Ways:
    x, alpha, gain = _values(2, 32, 1, 48000), _values(2, 32, 1, 1), _values(2, 32, 1, 1)
    return _trained(
        partial(Snake.apply, x, alpha, gain),
        lambda: torch.addcmul(x, gain, (alpha * x).sin().square()),
    )


@case("A block of vec2wav's vocoder with the channels last (CPU)", "Channels first")
def _vocoder_block(_: Path) -> Ways:
    block, speaker = ResidualBlock(32, 7, [1, 3, 5], 1024), torch.randn(1, 1024)
    signals = _values(1, 1, 24000, 32).movedim(3, 1), _values(1, 32, 1, 24000)
    return _trained(*(partial(block, x, speaker) for x in signals))


@case("A period discriminator along rows", "Along columns")
def _period(_: Path) -> Ways:
    network = PeriodDiscriminator(Vec2WavModelConfig().period_channels, 3)
    audio = torch.randn(2, 1, 24000)

    def plain() -> Tensor:
        x = audio.unflatten(-1, (-1, 3))
        for layer in network.layers:
            x = F.leaky_relu(nn.Conv2d.forward(layer, x), 0.1)  # type: ignore[arg-type]
        return x

    return _trained(lambda: network(audio)[-1], plain)


@case("Real and fake through vec2wav's discriminators at once", "Two calls")
def _one_batch(_: Path) -> Ways:
    networks, audio = Discriminators(Vec2WavModelConfig()), torch.randn(2, 1, 24000)

    def joined(*scores: list[Tensor]) -> Tensor:
        return torch.cat([each.flatten() for part in scores for each in part])

    return _trained(
        lambda: joined(*networks.scores(*audio)),
        lambda: joined(*([maps[-1] for maps in networks(each)] for each in audio)),
    )
