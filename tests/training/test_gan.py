"""The GAN mechanism under fairseq's own commands, with the user dir `toy_gan`."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn

from fairseq_speech_ext.data.draws import keyed_generator
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.training.gan.optimizer import GanOptimizerConfig, Network
from tests.forked import forked_train
from tests.support import assert_same, logged, run

pytestmark = pytest.mark.slow

TOY = Path(__file__).parent / "toy_gan"
FP16 = ("--fp16", "--fp16-init-scale", 4, "--fp16-scale-window", 4)
AMP = ("--amp", "--fp16-init-scale", 4)


def flags(folder, *more):
    return [
        *(folder, "--user-dir", TOY, "--task", "toy_gan", "--arch", "toy_gan"),
        *("--criterion", "toy_gan", "--save-dir", folder, "--num-workers", 0, "--batch-size", 12),
        *("--log-format", "json", "--log-interval", 1, *more),
    ]


def train(folder, *more, **options):
    return forked_train(*flags(folder, *more), **options)


def hydra_train(folder, *overrides, yaml=""):
    (folder / "toy.yaml").write_text(
        f"""# @package _global_
common: {{user_dir: '{TOY}', cpu: true}}
task: {{_name: toy_gan, data: .}}
model: {{_name: toy_gan}}
criterion: {{_name: toy_gan}}
dataset: {{batch_size: 12, num_workers: 0}}
distributed_training: {{distributed_world_size: 1}}
checkpoint: {{save_dir: '{folder}/yaml'}}
{yaml}"""
    )
    preset = "--config-dir", folder, "--config-name", "toy"
    run("fairseq-hydra-train", *preset, *overrides, cwd=folder)


def saved(folder, name="_last"):
    return torch.load(folder / f"checkpoint{name}.pt", weights_only=True)


def network(folder, epoch, name):
    return {k: v for k, v in saved(folder, epoch)["model"].items() if k.startswith(name)}


def plain_torch(updates, generator_rates=None, beta1=None, clip=math.inf):
    """The toy GAN as one would write it without fairseq: 12 points for each update."""
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        model = nn.ModuleDict({"generator": nn.Linear(2, 2)})
        layers = nn.Linear(2, 8), nn.Tanh(), nn.Identity(), nn.Linear(8, 1)
        model["discriminator"] = nn.Sequential(*layers)
    generator, discriminator = model.values()
    generator_adam = torch.optim.AdamW(generator.parameters(), 0.01, (0.5, 0.9), weight_decay=0.1)
    discriminator_adam = torch.optim.AdamW(
        discriminator.parameters(), 0.02, (0.8, 0.99), weight_decay=0.1
    )

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip)
        optimizer.step()

    for update in range(updates):
        draws = [keyed_generator(1, update + 1, index, "point") for index in range(12)]
        noise, real = torch.tensor([draw.normal(size=(2, 2)).tolist() for draw in draws]).unbind(1)
        real = real + torch.tensor([1.0, 2.0])
        if generator_rates:
            generator_adam.param_groups[0]["lr"] = generator_rates[update]
        if beta1:
            discriminator_adam.param_groups[0]["betas"] = (beta1[update], 0.99)
        fake = generator(noise)
        loss = (discriminator(real) - 1) ** 2 + discriminator(fake.detach()) ** 2
        descend(discriminator_adam, loss.mean())
        descend(generator_adam, ((discriminator(fake) - 1) ** 2).mean())
    return dict(model.state_dict())


def assert_weights(folder, expected, tolerance=1e-5):
    torch.testing.assert_close(dict(saved(folder)["model"]), expected, atol=tolerance, rtol=0)


def test_plain_flags_train_as_a_hand_written_loop_does(tmp_path):
    output = run("fairseq-train", *flags(tmp_path, "--cpu", "--max-update", 5))
    assert_weights(tmp_path, plain_torch(5))
    keys = "loss_discriminator loss_generator gnorm_generator valid_loss valid_discriminator"
    for key in keys.split():
        assert len(logged(output, key)) == 5
    assert set(logged(output, "lr_discriminator")) == {0.02}


def test_yaml_and_flags_give_each_network_its_own_rate_and_schedule(tmp_path):
    optimizer = """optimizer:
  _name: gan
  network_lr: {generator: 0.04}
  lr_warmup: {generator: 2}
  lr_milestones: {generator: [3, 4]}
  beta1_rise: {discriminator: 0.1}
  beta1_rise_updates: 3
"""
    hydra_train(tmp_path, "optimization.max_update=5", yaml=optimizer)
    rates, beta1 = [0.02, 0.04, 0.04, 0.02, 0.01], [0.8, 0.825, 0.875, 0.9, 0.9]
    assert_weights(tmp_path / "yaml", plain_torch(5, rates, beta1))
    train(
        *(tmp_path / "flags", "--max-update", 5, "--network-lr", "generator:0.04"),
        *("--lr-warmup", "generator:2", "--lr-milestones", "generator:3,4"),
        *("--beta1-rise", "discriminator:0.1", "--beta1-rise-updates", 3),
    )
    assert_same(saved(tmp_path / "flags")["model"], saved(tmp_path / "yaml")["model"])


@pytest.mark.parametrize(
    ("ranks", "batch_size", "update_freq"),
    [(1, 5, 3), (2, 6, 1), (2, 3, 2), (2, 4, 2), (2, 12, 1)],  # in the last two, a rank runs short
)
def test_splitting_a_batch_over_steps_or_ranks_changes_nothing(
    tmp_path, ranks, batch_size, update_freq
):
    split = "--batch-size", batch_size, "--update-freq", update_freq
    train(tmp_path, *split, "--max-update", 4, "--clip-norm", 0.9, ranks=ranks)
    assert_weights(tmp_path, plain_torch(4, clip=0.9))


@pytest.mark.parametrize(("ranks", "precision"), [(1, ()), (2, ()), (1, FP16)])
def test_the_idle_network_does_not_move_and_its_schedule_waits(tmp_path, ranks, precision):
    more = "--rest-from", 2, "--max-update", 4, "--lr-milestones", 3, "--batch-size", 12 // ranks
    output = train(tmp_path, *more, *precision, ranks=ranks)
    assert_same(network(tmp_path, 2, "generator"), network(tmp_path, 4, "generator"))
    for name, epochs in (("generator", (1, 2)), ("discriminator", (3, 4))):
        before, after = (network(tmp_path, epoch, name) for epoch in epochs)
        assert not any(torch.equal(before[key], after[key]) for key in before)
    assert logged(output, "lr_generator")[-1] == 0.01
    assert logged(output, "lr_discriminator")[-1] == 0.01


@pytest.mark.parametrize(("ranks", "precision"), [(2, ()), (1, FP16), (1, AMP)])
def test_a_run_resumes_bit_for_bit_in_mid_epoch(tmp_path, ranks, precision):
    more = "--batch-size", 2 // ranks, "--update-freq", 2, "--toy-dropout", 0.3, *precision
    more += "--lr-milestones", "3,5", "--no-epoch-checkpoints"
    train(tmp_path / "straight", *more, "--max-update", 7, ranks=ranks)
    train(tmp_path / "resumed", *more, "--max-update", 4, ranks=ranks)
    assert "@ 4 updates" in train(tmp_path / "resumed", *more, "--max-update", 7, ranks=ranks)
    for key in ("model", "last_optimizer_state"):
        assert_same(saved(tmp_path / "straight")[key], saved(tmp_path / "resumed")[key])


@pytest.mark.parametrize(("precision", "tolerance"), [(FP16, 5e-3), (AMP, 1e-5)])
def test_mixed_precision_follows_float32(tmp_path, precision, tolerance):
    train(tmp_path, "--max-update", 5, *precision)
    assert_weights(tmp_path, plain_torch(5), tolerance)


def test_bfloat16_follows_float32_under_hydra(tmp_path):
    hydra_train(tmp_path, "common.bf16=true", "optimization.max_update=3")
    assert_weights(tmp_path / "yaml", plain_torch(3), 0.02)


def test_an_overflow_in_the_first_phase_starts_the_update_again(tmp_path):
    assert "overflow detected" in train(tmp_path, "--max-update", 2, "--glitch", *AMP)
    assert_weights(tmp_path, plain_torch(2))


@pytest.mark.parametrize("precision", [FP16, AMP])
def test_an_overflow_in_a_later_phase_skips_that_phase_alone(tmp_path, precision):
    output = train(tmp_path, "--max-update", 3, "--spike-at", 1, *precision)
    assert logged(output, "loss_scale") == [4, 2, 2]
    assert_same(network(tmp_path, 1, "generator"), network(tmp_path, 2, "generator"))
    schedules = saved(tmp_path)["optimizer_history"][-1]["lr_scheduler_state"]
    assert schedules == {"generator": 2, "discriminator": 3}


def test_infinite_gradients_stop_a_float32_run_and_name_the_phase(tmp_path):
    output = train(tmp_path, "--max-update", 3, "--spike-at", 1, status=1)
    assert "Nan/Inf in the phase generator" in output


def test_the_usual_flags_of_adam_keep_an_optimiser_for_each_network(tmp_path):
    usual = "--optimizer", "adam", "--lr", 0.03, "--adam-betas", "(0.1, 0.2)"
    train(tmp_path, "--max-update", 1, *usual, "--weight-decay", "generator:0")
    state = saved(tmp_path)["last_optimizer_state"]["networks"]
    groups = [state[name]["param_groups"][0] for name in ("generator", "discriminator")]
    assert [(group["lr"], group["betas"], group["weight_decay"]) for group in groups] == [
        (pytest.approx(0.03), (0.1, 0.2), 0),
        (pytest.approx(0.06), (0.1, 0.2), 0.1),
    ]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--optimizer", "nag"), "cannot train with the optimizer nag"),
        (("--lr-scheduler", "inverse_sqrt"), "set lr_warmup"),
        (("--warmup-updates", 5), "set lr_warmup"),
        (("--memory-efficient-fp16",), "cannot train with memory-efficient"),
        (("--criterion", "model"), "has no phases"),
    ],
)
def test_flags_that_cannot_take_effect_are_refused(tmp_path, more, message):
    assert message in train(tmp_path, "--max-update", 1, *more, status=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network_lr": "genrator:1"}, "Did you mean 'generator'"),
        ({"network_lr": "1,2"}, "expected one number"),
        ({"network_lr": "-1"}, "at least 0"),
        ({"network_lr": "generator=1"}, "not valid"),
        ({"adam_betas": "0.5"}, "two betas"),
        ({"beta1_rise": 0.2}, "stay below 1"),
    ],
)
def test_bad_optimiser_settings_say_what_is_wrong(settings, message):
    with pytest.raises(ConfigError, match=message):
        GanOptimizerConfig.resolve(settings).applied_to([Network("generator", 0.1)], [0.25])
