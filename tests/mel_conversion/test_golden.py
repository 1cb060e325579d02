"""The networks, the losses and their gradients against those of the original."""

from types import SimpleNamespace

import pytest
import torch

from fairseq_speech_ext.mel_conversion.model import chunks, criterion
from fairseq_speech_ext.mel_conversion.model.stargan import StarGANv2VC, StarGANv2VCConfig
from tests.golden import Golden, weights

pytestmark = pytest.mark.slow  # the F0 and ASR networks have their full size

INPUTS = "mel", "label", "ref_mel", "ref2_mel", "ref_label", "z_trg", "z_trg2"


@pytest.fixture(scope="module")
def golden():
    return Golden("stargan")


@pytest.fixture(scope="module")
def batch(golden):
    return {key: golden[f"batch.{key}"] for key in INPUTS}


@pytest.fixture(scope="module")
def model(golden):
    sizes = golden.spec["model_params"]
    widths = {key: sizes[key] for key in ("dim_in", "max_conv_dim", "style_dim")}
    config = StarGANv2VCConfig(**widths, F0_path="given", ASR_path="given")
    model = StarGANv2VC(config, sizes["num_domains"], sizes["latent_dim"])
    ours = model.state_dict()
    shapes = {key: values.shape for key, values in ours.items() if not key.endswith("dct_mat")}
    model.load_state_dict(ours | weights(shapes))
    return model.train()


@torch.no_grad()
def test_each_network_gives_the_originals_output(golden, model, batch):
    mel, target = batch["mel"], batch["ref_label"]
    pitch = model.f0_model(mel)
    golden.check("batch.pitch_feature_every_16th", pitch[:, ::16])
    golden.check("batch.contour", model.f0_model.contour(pitch))
    golden.check("batch.content_every_4th", model.asr_model(mel)[:, ::4])
    golden.check("batch.reference_style", model.style_encoder(batch["ref_mel"], target))
    golden.check("batch.latent_style", model.mapping_network(batch["z_trg"], target))
    golden.check("batch.fake_by_reference", model(**batch))
    golden.check("batch.real_logits", model.discriminator(mel, batch["label"]))
    golden.check("batch.classifier_logits", model.discriminator.cls(mel))


@pytest.mark.parametrize("piece", [2400, 40])
def test_conversion_gives_the_originals_mel_at_any_length(golden, model, piece, monkeypatch):
    source, reference = (golden[f"convert.{name}"].squeeze() for name in ("source", "reference"))
    style = model.style(2, reference=reference)
    monkeypatch.setattr(chunks, "WHOLE_FRAMES", piece)
    golden.check("convert.by_reference", model.restyle(source[:, :100], style))
    odd = model.restyle(source, style)
    golden.check("convert.by_reference_103", odd[:, :100])
    assert torch.equal(odd[:, 100:], odd[:, 99:100].expand(-1, 3))
    latent = golden["convert.latent"].view(1, -1)
    style = model.model_ema.mapping_network(latent, torch.tensor([2]))
    golden.check("convert.by_latent", model.restyle(source[:, :100], style))


@pytest.mark.parametrize("name", ["d_latent", "d_reference", "g_latent", "g_reference"])
@pytest.mark.parametrize("epoch", [1, 50])
def test_a_phase_has_the_originals_losses_and_gradients(
    golden, model, batch, epoch, name, monkeypatch
):
    monkeypatch.setattr(criterion, "augment", lambda mels: 0.95 * mels.roll(7, -1))
    losses = criterion.StarGANv2VCCriterion({}, SimpleNamespace(epoch=epoch))
    (phase,) = (phase for phase in losses.phases(0) if phase.name == name)
    expected = golden.spec["losses"][f"epoch_{epoch}"][name]
    loss, terms = losses.phase_loss(model, {"net_input": batch}, phase, 0)
    golden.check_losses({"loss": loss, **terms}, {"loss": expected["loss"], **expected["terms"]})
    trained = {network: getattr(model, network) for network in phase.networks}
    golden.check_gradients(loss, trained, expected["gradient_l2_norms"])
