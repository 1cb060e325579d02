import math

import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext.mel_conversion.model import augment, criterion
from fairseq_speech_ext.mel_conversion.model.criterion import log_energy
from tests.mel_conversion.helpers import build


def make_batch(sources, targets, frames=8):
    torch.manual_seed(1)
    mels = {key: torch.randn(len(sources), 1, 80, frames) for key in ("mel", "ref_mel", "ref2_mel")}
    latents = {key: torch.randn(len(sources), 16) for key in ("z_trg", "z_trg2")}
    return {**mels, **latents, "label": torch.tensor(sources), "ref_label": torch.tensor(targets)}


def bce(logits, answer):
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, answer))


def assert_losses(found, expected):
    loss, terms = found
    torch.testing.assert_close(dict(terms), {name: term for name, (_, term) in expected.items()})
    total = sum(weight * term for weight, term in expected.values())
    torch.testing.assert_close(loss, total)
    return total


def assert_gradients(loss, expected, parameter):
    found, wanted = (torch.autograd.grad(each, parameter)[0] for each in (loss, expected))
    assert wanted.abs().max() > 0
    torch.testing.assert_close(found, wanted, rtol=0, atol=2e-3 * float(wanted.abs().max()))


@pytest.fixture(scope="module")
def plain(data):
    return build(data)


@pytest.fixture(scope="module")
def complete(data, frozen_files):
    return build(data, F0_path=frozen_files[0], ASR_path=frozen_files[1])


@pytest.mark.parametrize(("by_reference", "epoch"), [(True, 49), (False, 50)])
def test_the_generator_terms_follow_their_definitions(complete, by_reference, epoch):
    task, model, losses = complete
    task.epoch, batch = epoch, make_batch([0, 1], [2, 1])
    x, y, t = batch["mel"], batch["label"], batch["ref_label"]
    pitch, content, l1, sl1 = model.f0_model, model.asr_model, F.l1_loss, F.smooth_l1_loss
    styler = model.style_encoder if by_reference else model.mapping_network
    keys = ("ref_mel", "ref2_mel") if by_reference else ("z_trg", "z_trg2")
    style, second = (styler(batch[key], t) for key in keys)
    fake, other = model.generator(x, style, pitch(x)), model.generator(x, second, pitch(x)).detach()
    back = model.generator(fake, model.style_encoder(x, y), pitch(fake))
    energies = [torch.exp(4 * mel - 4).norm(dim=2).log() for mel in (fake, x)]
    f_fake, f_real, f_ref = (pitch.contour(pitch(mel)) for mel in (fake, x, batch["ref_mel"]))
    pooled = [pitch.pooled(pitch(mel)) for mel in (back, x)]
    expected = {
        "adversarial": (2, bce(model.discriminator(fake, t), 1)),
        "style": (1, l1(model.style_encoder(fake, t), style)),
        "diversity": (-1, l1(fake, other) + sl1(pitch(fake), pitch(other))),
        "cycle": (5, l1(back, x) + sl1(*pooled) + sl1(content(back), content(x))),
        "energy": (1, (((energies[0] - energies[1]).abs() - 0.5).clamp(min=0) ** 2).mean()),
        "content": (10, sl1(content(fake), content(x))),
        "pitch": (5, l1(f_fake / f_fake.mean(1, True), f_real / f_real.mean(1, True))),
    }
    if by_reference:
        expected["pitch_style"] = 0.1, l1(f_fake.mean(1), f_ref.mean(1))
    else:
        expected["classifier"] = 0.5, F.cross_entropy(model.discriminator.cls(fake)[:1], t[:1])
    found = losses.generator_loss(model, batch, by_reference=by_reference)
    assert_gradients(found[0], assert_losses(found, expected), next(styler.parameters()))


@pytest.mark.parametrize("epoch", [29, 30, 50])
def test_the_discriminator_terms_follow_their_definitions(plain, epoch, monkeypatch):
    monkeypatch.setattr(criterion, "augment", lambda mels: 30 * mels)
    task, model, losses = plain
    task.epoch, batch = epoch, make_batch([0, 1], [2, 1])
    x, y, t = batch["mel"].clone().requires_grad_(), batch["label"], batch["ref_label"]
    judge, sl1 = model.train().discriminator, F.smooth_l1_loss
    fake = model.generator(x, model.mapping_network(batch["z_trg"], t)).detach()
    slope = torch.autograd.grad(judge(x, y).sum(), x, create_graph=True)[0]
    expected = {
        "real": (1, bce(judge(x, y), 1)),
        "fake": (1, bce(judge(fake, t), 0)),
        "r1": (1, (slope**2).sum((1, 2, 3)).mean() / 2),
    }
    drift = sl1(judge(x, y), judge(30 * x, y)) + sl1(judge(fake, t), judge(30 * fake, t))
    if epoch >= 50:
        expected["origin"] = 0.1, F.cross_entropy(judge.cls(fake)[:1], y[:1])
        drift = drift + sl1(judge.cls(fake), judge.cls(30 * fake))
    if epoch >= 30:
        expected["consistency"] = 10, drift
    found = losses.discriminator_loss(model, batch, by_reference=False)
    assert_losses(found, expected)
    assert float(found[1]["r1"].detach() / expected["r1"][1].detach()) == pytest.approx(1)
    assert_gradients(found[1]["r1"], expected["r1"][1], judge.dis.main[0].weight)
    with torch.no_grad():
        validated = losses.validation_loss(model.eval(), {"net_input": batch})[1]
    assert "real" in validated and not validated.keys() & {"r1", "consistency"}


def test_a_batch_of_one_with_no_other_speaker_has_finite_losses(complete):
    task, model, losses = complete
    task.epoch, sample = 50, {"net_input": make_batch([0], [0], frames=6)}
    for phase in losses.phases(0):
        loss, terms = losses.phase_loss(model.train(), sample, phase, 0)
        assert loss.isfinite() and terms.get("classifier", terms.get("origin")) == 0


def test_a_zero_weight_takes_its_part_out_of_the_cycle(complete):
    model, batch = complete[1], make_batch([0], [1])
    losses = criterion.StarGANv2VCCriterion({"lambda_f0": 0, "lambda_asr": 0}, complete[0])
    _, terms = losses.generator_loss(model, batch, by_reference=True)
    back = model(model(**batch), batch["mel"], batch["label"])
    torch.testing.assert_close(terms["cycle"], F.l1_loss(back, batch["mel"]))
    assert not terms.keys() & {"pitch", "content"}


def test_the_energy_of_a_loud_float16_mel_is_finite():
    energy = log_energy(torch.full((1, 1, 80, 2), 3.8, dtype=torch.float16))
    assert energy.flatten().tolist() == pytest.approx([11.2 + math.log(80) / 2] * 2, abs=0.01)


def test_the_generator_still_learns_when_the_discriminator_wins_by_far(data):
    _, model, losses = build(data)
    model.discriminator.dis.main[9].bias.data.fill_(-30)
    term = losses.generator_loss(model, make_batch([0], [1]), by_reference=True)[1]["adversarial"]
    assert term > 25 and torch.autograd.grad(term, model.generator.stem.weight)[0].any()


def test_augmentation_draws_afresh_and_stays_within_its_limits():
    torch.manual_seed(0)
    ramp = torch.arange(100.0).expand(1, 1, 80, 100)
    assert len({int(augment.shift(ramp, 1)[0, 0, 0, 0]) for _ in range(50)}) > 25
    factors = [float(augment.scale(ramp, 1)[0, 0, 0, 1]) for _ in range(50)]
    assert 0.9 <= min(factors) < 0.92 and 0.98 < max(factors) <= 1
    steps = [float(augment.stretch(ramp, 1)[0, 0, 0, 40:42].diff()) for _ in range(50)]
    assert 0.9 < min(steps) < 0.95 and 1.05 < max(steps) < 1.12
    for frames in (1, 2, 100):
        assert {augment.augment(ramp[..., :frames]).shape for _ in range(20)} == {
            (1, 1, 80, frames)
        }
