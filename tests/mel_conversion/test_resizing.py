"""The strided convolutions against torch's convolution with a resizing beside it."""

import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext.mel_conversion.model.resizing import ConvThenPool, RepeatThenConv


def pooled(layer, x):
    return F.avg_pool2d(F.conv2d(x, layer.weight, layer.bias, padding=1), layer.step)


def repeated(layer, x):
    return F.conv2d(F.interpolate(x, scale_factor=layer.step), layer.weight, layer.bias, padding=1)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("size", [(2, 2), (5, 8), (6, 7)])
@pytest.mark.parametrize("step", [(1, 1), (2, 1), (2, 2)])
@pytest.mark.parametrize(("kind", "plain"), [(ConvThenPool, pooled), (RepeatThenConv, repeated)])
def test_values_and_gradients_are_those_of_two_steps(kind, plain, step, size, training):
    torch.manual_seed(0)
    layer, x = kind(3, 4, step).double(), torch.randn(2, 3, *size).double().requires_grad_()
    found, expected = (
        (y, torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]))
        for y in (layer.train(training)(x), plain(layer, x))
    )
    torch.testing.assert_close(found, expected)
    assert list(layer.state_dict()) == ["weight", "bias"]
