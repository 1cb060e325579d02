"""Work that a training step leaves out: dropped modalities, blank frames and pooled values."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext.av_hubert.model.resnet import Stem, VideoResNet
from tests.av_hubert.models import build, random_input

SMALL = {"_name": "av_hubert_tiny", "encoder_layers": 1, "conv_pos": 3, "resnet_width": 2}


def gradients(model):
    torch.manual_seed(1), np.random.seed(1)
    model(**random_input(30, 25), features_only=True)["x"].sin().sum().backward()
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


@pytest.mark.parametrize("scale", [0, 0.1])
@pytest.mark.parametrize("dropped", ["audio", "video"])
def test_a_dropped_stream_does_not_run_but_has_the_gradients_of_one_times_zero(dropped, scale):
    config = {**SMALL, "feature_grad_mult": scale, "audio_dropout": int(dropped == "audio")}
    skipping, running = (
        build({**config, "modality_dropout": share}, label_rate=25)[1].train() for share in (1, 0)
    )
    stream = f"feature_extractor_{dropped}"
    getattr(skipping, stream).register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    getattr(running, stream).register_forward_hook(lambda _, __, output: 0 * output)
    running.encoder.layerdrop = skipping.encoder.layerdrop = 0
    torch.testing.assert_close(gradients(skipping), gradients(running))


def test_blank_frames_run_once_for_each_clip_and_change_nothing():
    torch.manual_seed(0)
    sparing = VideoResNet(2, "prelu", 1).double().eval()  # batch statistics would differ
    plain, counts = copy.deepcopy(sparing), []
    sparing.frontend3D[1].register_forward_pre_hook(lambda _, given: counts.append(len(given[0])))
    padding = torch.arange(20) >= torch.tensor([20, 18, 9, 1])[:, None]
    video = torch.randn(4, 1, 20, 24, 24).double() * ~padding[:, None, :, None, None]
    outputs = sparing(video, padding), plain(video)
    torch.testing.assert_close(*outputs)
    sum(outputs).sin().sum().backward()
    torch.testing.assert_close(*([p.grad for p in net.parameters()] for net in (sparing, plain)))
    assert counts == [20 + 20 + 12 + 4]


@pytest.mark.parametrize("is_cpu", [False, True])  # each has its own order in memory
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(2, 1, 6, 22, 22), (1, 1, 1, 13, 18)])
def test_the_stem_is_torchs_3d_layers_for_any_slopes(shape, training, is_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu, raising=False)
    torch.manual_seed(0)
    stem, video = Stem(4, "prelu").double().train(training), torch.randn(shape).double()
    convolution, norm, activation = stem
    activation.weight.data = torch.tensor([0.25, -0.5, -3, 2]).double()
    x = F.conv3d(video.requires_grad_(), convolution.weight, None, (1, 2, 2), (2, 3, 3))
    statistics = norm.running_mean.clone(), norm.running_var.clone()
    x = activation(F.batch_norm(x, *statistics, norm.weight, norm.bias, training))
    plain = F.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1)).transpose(1, 2).flatten(0, 1)
    found, expected = (
        (y, torch.autograd.grad(y.sin().sum(), [video, *stem.parameters()]))
        for y in (stem(video), plain)
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close((norm.running_mean, norm.running_var), statistics)


@pytest.mark.integration  # older versions of torch cache a weight as they first cast it
def test_all_of_the_stem_learns_under_autocast():
    stem = Stem(2, "prelu")
    with torch.autocast("cpu"):
        maps = stem(torch.randn(1, 1, 3, 16, 16))
    maps.float().sin().sum().backward()
    assert all(each.grad is not None and each.grad.any() for each in stem.parameters())
