import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.vec2wav.config import Vec2WavTaskConfig
from fairseq_speech_ext.vec2wav.model import losses
from fairseq_speech_ext.vec2wav.model.config import Vec2WavModelConfig
from fairseq_speech_ext.vec2wav.model.conformer import RelativeAttention, distance_codes
from fairseq_speech_ext.vec2wav.model.discriminators import Discriminators
from fairseq_speech_ext.vec2wav.model.frontend import MaskedGroupNorm
from fairseq_speech_ext.vec2wav.model.snake import AdaptiveSnake, Snake
from fairseq_speech_ext.vec2wav.model.vec2wav import Vec2WavModel
from tests.support import assert_same, task_from_flags

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def full():
    codebook = np.random.default_rng(0).normal(size=(2, 320, 256)).astype(np.float32)
    task = SimpleNamespace(cfg=Vec2WavTaskConfig(), codebook=codebook, prompt_width=1024)
    return Vec2WavModel(Vec2WavModelConfig(), task).eval()


def tiny(data, *flags):
    fixed = "--task vec2wav --arch vec2wav_tiny --criterion vec2wav --batch-size 3 --cpu"
    task, config = task_from_flags(data, *fixed.split(), *flags)
    model = task.build_model(config.model)
    task.load_dataset("valid")
    (batch,) = build_dataloader(task.dataset("valid"), batch_size=3)
    return model, task.build_criterion(config.criterion), batch


def count(module):
    return sum(each.numel() for each in module.parameters())


def test_the_default_model_has_the_published_parameter_counts(full):
    assert count(full.generator.frontend) == 17_279_960
    assert count(full.generator.frontend.prenet) == 1_887_400
    assert count(full.generator.vocoder) == 23_034_786
    assert count(full.discriminator.periods) == 41_100_650
    gains = 2 * (128 + 128 + 256 + 512 + 3 * 1024 + 1)  # the published ones lack their weight norm
    assert count(full.discriminator.scales) == 29_610_627 + gains
    assert sum(isinstance(each, AdaptiveSnake) for each in full.modules()) == 73


def test_the_default_model_makes_240_samples_a_frame_and_46_feature_maps(full):
    audio = full.synthesize(torch.randint(320, (7, 2)), torch.randn(4, 1024))
    assert audio.shape == (7 * 240,) and 0 < audio.abs().max() < 1
    with torch.no_grad():
        outputs = full.discriminator(audio[None])
    assert len(outputs) == 8 and sum(len(each) - 1 for each in outputs) == 46


def test_the_first_scale_has_spectral_norm_and_the_others_weight_norm(full):
    for scale, kind in zip(full.discriminator.scales, ["Spectral", "Weight", "Weight"]):
        found = {type(layer.parametrizations.weight[0]).__name__ for layer in scale.layers}
        assert found == {f"_{kind}Norm"}


def test_the_vocoder_starts_with_pytorchs_weights(full):
    bound = 1 / math.sqrt(184 * 7)
    spread = full.generator.vocoder.first.weight.std().item()
    assert spread == pytest.approx(bound / math.sqrt(3), rel=0.02)


def test_strides_that_miss_the_hop_are_refused(prepared):
    with pytest.raises(ConfigError, match=r"\[8, 5, 3, 2\] make 240 .* hop_size is 256"):
        tiny(prepared, "--hop-size", 256)


def test_relative_attention_knows_distance_and_direction_but_not_place():
    attention = RelativeAttention(Vec2WavModelConfig(attention_dim=8))
    query, key = torch.randn(2, 1, 2, 5, 4)

    def scores(query, key):
        return attention.scores(query, key, distance_codes(torch.zeros(1, query.shape[2], 8)))

    later = scores(query[:, :, 2:], key[:, :, 2:])
    torch.testing.assert_close(later, scores(query, key)[..., 2:, 2:])
    alike = scores(torch.ones_like(query), torch.ones_like(key))[0, 0, 2]
    assert len(alike.round(decimals=4).unique()) == 5


@torch.no_grad()
def test_the_activation_bends_by_the_speaker_and_its_filters_neither_delay_nor_scale():
    snake, slow = AdaptiveSnake(1, 3), torch.arange(100).div(8).sin()[None, None, None]
    one, other = (snake(slow, speaker) for speaker in torch.randn(2, 1, 3))
    assert (one - slow).min() > -0.01 and (one - other).abs().max() > 0.05
    snake.log_beta += 20  # no bend is left
    passed = snake(slow, torch.randn(1, 3))
    torch.testing.assert_close(passed[..., 5:-5], slow[..., 5:-5], atol=2e-3, rtol=0)


def test_without_padding_the_masked_group_norm_is_torchs():
    x = 3 * torch.randn(2, 9, 4) + 1
    found = MaskedGroupNorm(4)(x, torch.ones(2, 9, dtype=torch.bool))
    torch.testing.assert_close(found, functional.group_norm(x.mT, 1).mT)


@pytest.mark.parametrize("prenet", ["ConvPromptPrenet", "Conv1d"])
@pytest.mark.parametrize("training", [False, True])
def test_padding_reaches_no_real_frame(prepared, prenet, training):
    model, _, batch = tiny(prepared, "--prompt-net-type", prenet)
    model.train(training)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    inputs, frames = batch["net_input"], batch["mel"].shape[1]
    padded = dict(inputs)
    for key in "vqidx", "prompt":
        padded[key] = functional.pad(inputs[key], (0, 0, 0, 30), value=7)
    expected, found = (model.generator.encode(**each) for each in (inputs, padded))
    torch.testing.assert_close(found.hidden[:, :frames], expected.hidden, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.speaker, expected.speaker)


def test_validation_does_not_depend_on_the_batch(prepared):
    model, criterion, batch = tiny(prepared)
    singles = build_dataloader(criterion.task.dataset("valid"), batch_size=1)
    with torch.no_grad():
        together = criterion(model.eval(), batch)[0]
        torch.testing.assert_close(together, sum(criterion(model, each)[0] for each in singles))


def test_both_phases_run_in_bfloat16(prepared):
    model, criterion, batch = tiny(prepared, "--crop-max-frames", 6)
    model.bfloat16()
    for holder, key in (batch, "audio"), (batch, "mel"), (batch["net_input"], "prompt"):
        holder[key] = holder[key].bfloat16()
    for phase in criterion.phases(1):
        criterion(model, batch, phase, 1)[0].backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())


def test_the_generator_waits_one_update_and_the_frontends_mel_stops(prepared):
    model, criterion, batch = tiny(prepared, "--crop-max-frames", 6)
    assert [phase.name for phase in criterion.phases(0)] == ["discriminator"]
    generator, _ = criterion.phases(1)
    assert "frontend_mel" in criterion.phase_loss(model, batch, generator, 199_999)[1]
    assert "frontend_mel" not in criterion.phase_loss(model, batch, generator, 200_000)[1]


def test_each_option_weighs_its_own_term(prepared):
    model, criterion, batch = tiny(prepared)
    options = "lambda_aux", "lambda_frontend_mel_prediction", "lambda_adv", "lambda_feat_match"

    def weighed(*weights):
        config = {**dict(zip(options, weights)), "crop_max_frames": 6}
        losses = type(criterion)(config, criterion.task)
        loss, terms = losses.phase_loss(model.eval(), batch, losses.phases(1)[0], 1)
        return loss.item(), {name: term.item() for name, term in terms.items()}

    loss, terms = weighed(0, 0, 0, 3)
    assert loss == 0 < min(terms.values())
    assert weighed(3, 0, 0, 0)[0] == pytest.approx(3 * terms["mel"])
    assert weighed(0, 3, 0, 0)[0] == pytest.approx(3 * terms["frontend_mel"])
    assert weighed(0, 0, 1, 3)[0] - terms["adversarial"] == pytest.approx(
        3 * terms["feature_matching"], rel=1e-4
    )


def test_both_phases_see_one_crop_and_leave_the_idle_networks_buffers(prepared):
    model, criterion, batch = tiny(prepared, "--crop-max-frames", 6)
    heard = []
    first = model.discriminator.scales[0]
    first.register_forward_pre_hook(lambda _, audio: heard.append(audio[0][:, 0]))
    for phase, idle in zip(criterion.phases(1), [model.discriminator, model.generator]):
        before = [each.clone() for each in idle.buffers()]
        criterion.phase_loss(model.train(), batch, phase, 1)
        assert_same(before, list(idle.buffers()))
    criterion.phase_loss(model, batch, phase, 2)
    _, real, again, _, next_update, _ = heard
    assert real.shape == (len(batch["id"]), 6 * 240)
    assert torch.equal(real, again) and not torch.equal(real, next_update)
    for whole, crop in zip(batch["audio"], real):
        assert (whole.unfold(0, len(crop), 240) == crop).all(1).any()


def test_a_generator_that_diverges_stops_the_run_by_name(prepared):
    model, criterion, batch = tiny(prepared)
    model.generator.vocoder.activation.log_alpha.data.fill_(100)
    with pytest.raises(FloatingPointError, match=batch["utt_id"][0]):
        criterion(model, batch, criterion.phases(1)[0], 1)


def test_adversarial_terms_sum_over_discriminators_and_skip_the_scores():
    fake = [[torch.full((2, 3), 1.0), torch.full((2, 5), 0.5)]] * 3
    real = [[torch.full((2, 3), 3.0), torch.full((2, 5), 9.0)]] * 3
    assert losses.least_squares_loss([maps[-1] for maps in fake], 1) == 3 * 0.25
    assert losses.feature_matching_loss(fake, real) == 3 * 2


def test_the_losss_mel_is_the_published_one():
    transformers = pytest.importorskip("transformers.audio_utils")
    audio = torch.randn(1, 4800) / 10
    filters = transformers.mel_filter_bank(1025, 80, 40, 8000, 24000, "slaney", "slaney")
    window = transformers.window_function(1200, "hann", frame_length=2048)
    expected = transformers.spectrogram(audio[0].numpy(), window, 2048, 300, mel_filters=filters)
    np.testing.assert_allclose(losses.log_mel(audio, 24000)[0], np.log(expected), atol=1e-3)
    assert losses.log_mel(audio[:, :240], 24000).isfinite().all()


def test_the_snakes_own_gradients_are_the_numerical_ones():
    torch.manual_seed(0)
    shapes = (2, 3, 1, 5), (2, 3, 1, 1), (2, 3, 1, 1)
    given = [torch.randn(shape).double().requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(Snake.apply, given)


def test_real_and_fake_in_one_batch_train_the_discriminators_as_two_calls_do():
    torch.manual_seed(0)
    config = Vec2WavModelConfig(scale_channels=[4] * 7, period_channels=[2, 3], periods=[2, 7])
    joint, audio = Discriminators(config).double(), torch.randn(2, 3, 500).double()
    separate = copy.deepcopy(joint)
    scores = joint.scores(*audio), [[maps[-1] for maps in separate(each)] for each in audio]
    torch.testing.assert_close(*scores)
    for real, fake in scores:
        sum(a.sin().sum() + b.cos().sum() for a, b in zip(real, fake)).backward()
    torch.testing.assert_close(*([p.grad for p in net.parameters()] for net in (joint, separate)))
    torch.testing.assert_close(joint.state_dict(), separate.state_dict())  # spectral norm's too
