"""The networks against their published sizes and a plain reading of their weights."""

import shutil

import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext import DataError
from fairseq_speech_ext.mel_conversion.model.frozen import AsrNetwork, F0Network
from fairseq_speech_ext.mel_conversion.model.stargan import StarGANv2VC, StarGANv2VCConfig
from tests.mel_conversion.helpers import as_original, build
from tests.support import CHECKOUT, assert_same


def small(speakers=3, **settings):
    torch.manual_seed(0)
    config = StarGANv2VCConfig(dim_in=2, max_conv_dim=8, style_dim=4, **settings)
    return StarGANv2VC(config, speakers, 16)


class Plain:
    """Blocks, computed from a state dict in the order of their description."""

    def __init__(self, network):
        self.weights = network.state_dict()

    def of(self, name):
        return self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")

    def conv(self, name, x, pad=True):
        if f"{name}.weight" not in self.weights:
            return x
        weight, bias = self.of(name)
        return F.conv2d(x, weight, bias, padding=weight.shape[-1] // 2 if pad else 0)

    def act(self, name, x, style=None):
        if style is not None:
            gamma, beta = F.linear(style, *self.of(f"{name}.fc"))[..., None, None].chunk(2, 1)
            x = (1 + gamma) * F.instance_norm(x) + beta
        elif f"{name}.weight" in self.weights:
            x = F.instance_norm(x, None, None, *self.of(name))
        return F.leaky_relu(x, 0.2)

    def down(self, name, x, step):
        h = F.avg_pool2d(self.conv(f"{name}.conv1", self.act(f"{name}.norm1", x)), step)
        h = self.conv(f"{name}.conv2", self.act(f"{name}.norm2", h))
        return (h + F.avg_pool2d(self.conv(f"{name}.conv1x1", x), step)) / 2**0.5

    def up(self, name, x, style, step):
        h = F.interpolate(self.act(f"{name}.norm1", x, style), scale_factor=step)
        h = self.act(f"{name}.norm2", self.conv(f"{name}.conv1", h), style)
        shortcut = self.conv(f"{name}.conv1x1", F.interpolate(x, scale_factor=step))
        return (self.conv(f"{name}.conv2", h) + shortcut) / 2**0.5

    def tower(self, name, x):
        x = self.conv(f"{name}.0", x)
        for block in range(1, 5):
            x = self.down(f"{name}.{block}", x, 2)
        return self.conv(f"{name}.6", F.leaky_relu(x, 0.2), pad=False)


def test_the_full_networks_have_the_published_sizes():
    with torch.device("meta"):
        model = StarGANv2VC(StarGANv2VCConfig(F0_path="given"), 20, 16)
        pitchless = StarGANv2VC(StarGANv2VCConfig(), 20, 16).generator
    names = "generator", "mapping_network", "style_encoder", "discriminator"
    sizes = [sum(each.numel() for each in getattr(model, name).parameters()) for name in names]
    assert sizes == [45_972_993, 17_212_672, 14_426_816, 27_560_872]
    assert model.state_dict()["mapping_network.unshared.19.6.weight"].shape == (64, 512)
    assert [block.conv1.in_channels for block in pitchless.decode] == [512] * 4 + [256, 128]


@torch.no_grad()
@pytest.mark.parametrize("frames", [24, 25, 26, 27])
def test_the_generator_follows_its_description(frames):
    model = small(F0_path="given")
    generator = model.model_ema.generator
    for parameter in generator.parameters():
        parameter += 0.05 * torch.randn_like(parameter)  # so that the norms' weights matter
    mel, style = torch.randn(1, 1, 80, frames), torch.randn(1, 4)
    pitch = model.f0_model(mel)
    plain = Plain(generator)
    h = plain.conv("stem", mel)
    for block, step in enumerate([2, (2, 1), 2, (2, 1), 1, 1]):
        h = plain.down(f"encode.{block}", h, step)
    h = torch.cat([h, F.adaptive_avg_pool2d(plain.down("F0_conv.0", pitch, 2), (5, 6))], 1)
    for block, step in enumerate([1, 1, 1, (2, 1), 2, (2, 1), 2]):
        h = plain.up(f"decode.{block}", h, style, step)
    expected = plain.conv("to_out.2", plain.act("to_out.0", h))
    converted = model.restyle(mel[0, 0], style)
    torch.testing.assert_close(converted[:, :24], expected[0, 0], atol=1e-4, rtol=0)
    assert converted.shape == mel.shape[2:] and generator(mel, style, pitch).shape == mel.shape


@torch.no_grad()
def test_the_other_networks_follow_their_descriptions():
    model, mel, who = small(), torch.randn(2, 1, 80, 112), torch.tensor([2, 0])
    plain = Plain(model)
    summary = F.leaky_relu(plain.tower("style_encoder.shared", mel).mean((2, 3)), 0.2)
    h = latent = torch.randn(2, 16)
    for layer in [f"shared.{n}" for n in (0, 2, 4, 6)] + [f"unshared.2.{n}" for n in (0, 2, 4, 6)]:
        last = F.linear(h, *plain.of(f"mapping_network.{layer}"))
        h = last.relu()
    torch.testing.assert_close(model.mapping_network(latent, who)[0], last[0])
    expected = F.linear(summary, *plain.of("style_encoder.unshared.0"))
    torch.testing.assert_close(model.style_encoder(mel, who)[1], expected[1])
    logits = {}
    for name in ("dis", "cls"):
        h = F.leaky_relu(plain.tower(f"discriminator.{name}.main", mel), 0.2)
        logits[name] = plain.conv(f"discriminator.{name}.main.9", h.mean((2, 3), True)).flatten(1)
    torch.testing.assert_close(model.discriminator(mel, who), logits["dis"][[0, 1], who])
    torch.testing.assert_close(model.discriminator.cls(mel), logits["cls"])


def test_the_frozen_networks_have_the_published_names_and_shapes():
    f0, asr, mel = F0Network(), AsrNetwork(), torch.randn(1, 1, 80, 10)
    shapes = {key: tuple(each.shape) for net in (f0, asr) for key, each in net.state_dict().items()}
    expected = {
        "conv_block.3.weight": (64, 64, 3, 3),
        "res_block2.pre_conv.0.running_mean": (128,),
        "res_block3.conv1by1.weight": (256, 192, 1, 1),
        "pool_block.0.weight": (256,),
        "bilstm_classifier.weight_ih_l0_reverse": (1024, 512),
        "to_mfcc.dct_mat": (80, 40),
        "init_cnn.conv.weight": (256, 40, 7),
        "cnns.5.0.blocks.2.4.conv.weight": (256, 256, 3),
        "cnns.5.0.blocks.2.2.weight": (256,),
        "cnns.5.1.weight": (256,),
        "projection.conv.weight": (128, 256, 1),
    }
    assert {key: shapes[key] for key in expected} == expected
    assert f0(mel).shape == (1, 256, 10, 10) and f0.pooled(f0(mel)).shape == (1, 256, 10, 2)
    assert f0.contour(f0(mel)).shape == (1, 10) and asr(mel).shape == (1, 128, 5)
    cosine = torch.cos(torch.pi * 3 * (torch.arange(80) + 0.5) / 80) * (2 / 80) ** 0.5
    torch.testing.assert_close(asr.to_mfcc.dct_mat[:, 3], cosine)


def test_frozen_networks_stay_fixed_in_training_mode_and_pass_gradients():
    model = small(F0_path="given", ASR_path="given").train()
    mel = torch.randn(1, 1, 80, 8, requires_grad=True)
    before = {key: each.clone() for key, each in model.state_dict().items()}
    for extract in (lambda x: model.f0_model.contour(model.f0_model(x)), model.asr_model):
        assert torch.equal(extract(mel), extract(mel))
        assert torch.autograd.grad(extract(mel).sum(), mel)[0].abs().sum() > 0
    assert_same(dict(model.state_dict()), before)


@pytest.mark.parametrize(("frames", "pitch"), [(1, None), (7, "given"), (73, None)])
def test_any_length_converts_with_any_length_of_reference(frames, pitch):
    model, mel = small(F0_path=pitch), torch.randn(80, frames)
    converted = model.convert(mel, 1, reference=mel)
    assert converted.shape == mel.shape and converted.isfinite().all()
    assert not torch.equal(converted, model.convert(mel, 2, reference=mel))


def test_conversion_refuses_a_turned_mel_and_an_unknown_speaker():
    with pytest.raises(DataError, match=r"\[50, 80\], expected \[80, T\]"):
        small().convert(torch.zeros(50, 80), 0)
    with pytest.raises(DataError, match="speaker -1, expected 0 to 2"):
        small().convert(torch.zeros(80, 50), -1)


def test_conversion_uses_averages_that_stay_float32_in_a_half_model():
    model, mel = small().half(), torch.randn(80, 8)
    start, before = model.model_ema.generator.to_out[2].bias.clone(), model.convert(mel, 0)
    model.generator.to_out[2].bias.data += 0.01
    assert torch.equal(model.convert(mel, 0), before)
    model.update_averages()
    moved = model.model_ema.generator.to_out[2].bias - start
    assert float(moved) == pytest.approx(1e-5, rel=0.05)


def test_frozen_weights_come_from_the_users_files(data, frozen_files, caplog):
    _, model, _ = build(data, F0_path=frozen_files[0], ASR_path=frozen_files[1])
    for network, path, key in zip(
        (model.f0_model, model.asr_model), frozen_files, ("net", "model")
    ):
        stored = torch.load(path)[key]
        assert all(torch.equal(each, stored[name]) for name, each in network.state_dict().items())
    assert "training without" not in caplog.text


def test_wrong_or_unsafe_weights_are_refused(data, frozen_files, tmp_path):
    with pytest.raises(DataError, match=r"asr.pth: \d+ weights do not fit the F0Network"):
        build(data, F0_path=frozen_files[1])
    torch.save({"net": tmp_path}, tmp_path / "object.t7")
    with pytest.raises(DataError, match="could run code"):
        build(data, F0_path=tmp_path / "object.t7")


def test_speakers_are_added_to_a_checkpoint_unless_they_are_to_replace_its_own(data, tmp_path):
    old, path = small(speakers=3), tmp_path / "original.pth"
    for parameter in old.parameters():
        parameter.data.normal_()
    torch.save(as_original(old), path)
    with pytest.raises(DataError, match=r"unshared.3.0.weight is missing.*add_speakers"):
        build(data, pretrained_model=path, add_speakers=False, num_domains=4)
    with pytest.raises(DataError, match="do not fit the generator"):
        build(data, pretrained_model=path, dim_in=4)
    for adds, labels in (False, [0, 1, 2]), (True, [3, 4, 5]):
        task, model, _ = build(data, pretrained_model=path, add_speakers=adds)
        items = [task.open_split("train")[row] for row in range(3)]
        assert [item["label"] for item in items] == labels
        assert {item["ref_label"] for item in items} <= {*labels}
        assert task.speaker_names[labels[0] :] == ["ann", "bob", "0"]
        assert model.num_domains == 1 + labels[-1]
        for key, weight in old.state_dict().items():
            assert torch.equal(model.state_dict()[key][: len(weight)], weight), key


def test_unnamed_speakers_take_a_checkpoints_places_only_on_purpose_or_if_its_own(data, tmp_path):
    unnamed = shutil.copytree(data, tmp_path / "data", ignore=lambda *_: ["speakers.txt"])
    task, model, _ = build(unnamed)
    own, original = tmp_path / "own.pt", tmp_path / "original.pth"
    state = torch.load(next(CHECKOUT.glob("tests/stored/checkpoint1-pack1/mel*/*/*_last.pt")))
    state.update(model=model.state_dict(), task_state=task.state_dict())
    torch.save(state, own)
    torch.save(as_original(model), original)
    assert build(unnamed, pretrained_model=own)[1].num_domains == 3
    assert build(unnamed, pretrained_model=original, add_speakers=False)[1].num_domains == 3
    listed = unnamed / "train_list.txt"
    listed.write_text(listed.read_text().replace("|1", "|0", 1))
    for path in own, original:
        with pytest.raises(DataError, match=r"no speakers\.txt.*add_speakers=false"):
            build(unnamed, pretrained_model=path)
