"""How the losses behave. test_golden.py compares their values with the original's."""

import math

import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext.mel_conversion.config import STD
from fairseq_speech_ext.mel_conversion.model import augment, criterion
from fairseq_speech_ext.mel_conversion.model.criterion import log_energy
from tests.mel_conversion.helpers import build


def make_batch(sources, targets, frames=8):
    torch.manual_seed(1)
    mels = {key: torch.randn(len(sources), 1, 80, frames) for key in ("mel", "ref_mel", "ref2_mel")}
    latents = {key: torch.randn(len(sources), 16) for key in ("z_trg", "z_trg2")}
    return {**mels, **latents, "label": torch.tensor(sources), "ref_label": torch.tensor(targets)}


@torch.no_grad()
def generator_terms(model, losses, batch):
    return losses.generator_loss(model, batch, by_reference=True)[1]


def discriminator_terms(model, losses, batch):
    return losses.discriminator_loss(model.train(), batch, by_reference=True)[1]


@pytest.fixture(scope="module")
def plain(data):
    return build(data)


@pytest.fixture(scope="module")
def complete(data, frozen_files):
    return build(data, F0_path=frozen_files[0], ASR_path=frozen_files[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "term", "side", "epoch"),
    [
        ("lambda_adv", "adversarial", "generator", 1),
        ("lambda_sty", "style", "generator", 1),
        ("lambda_ds", "diversity", "generator", 1),
        ("lambda_cyc", "cycle", "generator", 1),
        ("lambda_norm", "energy", "generator", 1),
        ("lambda_asr", "content", "generator", 1),
        ("lambda_f0", "pitch", "generator", 1),
        ("lambda_f0_sty", "pitch_style", "generator", 1),
        ("lambda_adv_cls", "classifier", "generator", 50),
        ("lambda_d_adv_cls", "origin", "discriminator", 50),
        ("lambda_reg", "r1", "discriminator", 50),
        ("lambda_con_reg", "consistency", "discriminator", 50),
    ],
)
def test_each_option_weighs_its_own_term(complete, option, term, side, epoch):
    task, model, _ = complete
    task.epoch, heavy = epoch, 1e15  # so that all other terms are lost in rounding
    losses = getattr(criterion.StarGANv2VCCriterion({option: heavy}, task), f"{side}_loss")
    loss, terms = losses(model.train(), make_batch([0], [1]), by_reference=True)
    sign = -1 if term == "diversity" else 1
    assert terms[term] > 0
    torch.testing.assert_close(loss / heavy, sign * terms[term], atol=0, rtol=1e-3)


@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        (29, {"pitch_style"}),
        (30, {"pitch_style", "consistency"}),
        (49, {"pitch_style", "consistency"}),
        (50, {"consistency", "origin", "classifier"}),
    ],
)
def test_terms_come_and_go_at_their_epochs(complete, epoch, expected):
    task, model, losses = complete
    task.epoch, batch = epoch, make_batch([0], [1])
    found = {*generator_terms(model, losses, batch), *discriminator_terms(model, losses, batch)}
    assert found & {"pitch_style", "consistency", "origin", "classifier"} == expected


@torch.no_grad()
def test_validation_leaves_out_the_penalties(plain):
    task, model, losses = plain
    task.epoch = 50
    terms = losses.validation_loss(model.eval(), {"net_input": make_batch([0], [1])})[1]
    assert "real" in terms and not terms.keys() & {"r1", "consistency"}


def test_a_generator_that_copies_pays_nothing_for_what_must_be_kept(complete, monkeypatch):
    task, model, losses = complete
    task.epoch, batch = 1, make_batch([0], [1])
    monkeypatch.setattr(model.generator, "render", lambda *_: batch["mel"])
    terms = generator_terms(model, losses, batch)
    free = {name for name, term in terms.items() if term == 0}
    assert free == {"cycle", "energy", "content", "pitch", "diversity"}


@pytest.mark.parametrize(("log_gain", "cost"), [(0.4, 0), (-0.4, 0), (2.5, 4), (-2.5, 4)])
def test_loudness_is_free_within_the_bias(plain, monkeypatch, log_gain, cost):
    _, model, losses = plain
    batch = make_batch([0], [1])
    monkeypatch.setattr(model.generator, "render", lambda *_: batch["mel"] + log_gain / STD)
    assert float(generator_terms(model, losses, batch)["energy"]) == pytest.approx(cost, rel=1e-4)


def test_the_two_sides_want_opposite_verdicts(data):
    task, model, losses = build(data)
    task.epoch, batch = 50, make_batch([0, 1], [2, 1])  # the second row keeps its speaker
    discriminator = model.discriminator

    def satisfied(realness, speaker):
        discriminator.dis.main[9].bias.data = torch.tensor(realness)
        discriminator.cls.main[9].bias.data = 30 * torch.eye(3)[speaker]
        terms = generator_terms(model, losses, batch) | discriminator_terms(model, losses, batch)
        verdicts = "real", "fake", "origin", "adversarial", "classifier"
        return {name for name in verdicts if terms[name] < 1e-3}

    assert satisfied([30.0, 30, 30], speaker=2) == {"real", "adversarial", "classifier"}
    assert satisfied([-30.0, -30, -30], speaker=0) == {"fake", "origin"}
    assert satisfied([-30.0, 30, 30], speaker=1) == {"adversarial"}


def test_r1_grows_with_the_square_of_the_discriminators_slope_and_trains_it(data):
    _, model, losses = build(data)
    batch, layers = make_batch([0, 1], [2, 1]), model.discriminator.dis.main
    gentle = discriminator_terms(model, losses, batch)["r1"].detach()
    layers[9].weight.data *= 3
    steep = discriminator_terms(model, losses, batch)["r1"]
    torch.testing.assert_close(steep, 9 * gentle, atol=0, rtol=1e-4)
    assert torch.autograd.grad(steep, layers[0].weight)[0].any()


def test_consistency_costs_nothing_without_augmentation(plain, monkeypatch):
    monkeypatch.setattr(criterion, "augment", lambda mels: mels)
    task, model, losses = plain
    task.epoch = 50
    assert discriminator_terms(model, losses, make_batch([0, 1], [2, 1]))["consistency"] == 0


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


def test_the_phases_share_the_pitch_of_a_source_but_not_with_the_next_update(complete):
    task, model, losses = complete
    task.epoch, sample, seen = 1, {"net_input": make_batch([0], [1], frames=6)}, []
    first, second = losses.phases(0)[:2]
    with model.f0_model.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        for _ in range(2):
            sample["net_input"]["mel"] = torch.randn_like(sample["net_input"]["mel"])
            losses.phase_loss(model.train(), sample, first, 0)
            shared = losses.phase_loss(model, sample, second, 0)
    assert len(seen) == 2
    alone = losses.discriminator_loss(model, sample["net_input"], by_reference=True)
    torch.testing.assert_close(shared, alone, atol=0, rtol=0)
