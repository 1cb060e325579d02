import dataclasses

import numpy as np
import pytest
import torch
import yaml
from torch.distributions import Normal, kl_divergence

from fairseq_speech_ext import DataError
from fairseq_speech_ext.masked_set.config import MaskedSetTaskConfig, SetExpanderConfig
from fairseq_speech_ext.masked_set.model.criterion import SetElboCriterion
from fairseq_speech_ext.masked_set.model.flow import Flow
from fairseq_speech_ext.masked_set.model.layers import Attend, PartsLinear
from fairseq_speech_ext.masked_set.model.set_expander import SetExpanderModel
from fairseq_speech_ext.masked_set.task import MaskedSetTask
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.training.model import CONFIG_DIR
from tests.support import assert_same


def preset(name):
    return yaml.safe_load((CONFIG_DIR / f"{name}.yaml").read_text())


def shaken(module, spread=0.1):
    """Away from the initial weights, at which many layers do nothing."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += spread * torch.randn_like(parameter)
    return module


def tiny(set_size=200):
    torch.manual_seed(1)
    cfg = SetExpanderConfig.resolve(preset("set_expander_tiny")["model"])
    return shaken(SetExpanderModel(cfg, 6, set_size=set_size, feature_scale=10), 0.03)


def batch(sets, rows, width):
    x = 0.3 * torch.randn(sets, rows, width)
    b = (torch.rand(sets, rows, 1) < 0.5).float().expand_as(x)
    return {"net_input": {"x": x, "b": b, "m": torch.ones_like(x)}}


def elbo_loss(model, sample):
    return SetElboCriterion({}, MaskedSetTask({"data": "unused"}))(model, sample)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_the_full_model_has_the_published_size_and_starts_finite(seed):
    torch.manual_seed(seed)
    model = SetExpanderModel(SetExpanderConfig(), 1024, set_size=200, feature_scale=10)
    assert sum(parameter.numel() for parameter in model.parameters()) == 19_033_604
    loss = elbo_loss(model, batch(1, 200, 1024))[0]
    loss.backward()
    assert 0 < loss < 1000  # a Gaussian of spread log 2 gives 662
    assert (
        torch.stack([parameter.grad.norm() for parameter in model.parameters()]).norm().isfinite()
    )


def test_presets_list_every_key_and_the_full_one_is_the_default():
    defaults = dataclasses.asdict(SetExpanderConfig())
    assert preset("set_expander")["model"] == {**defaults, "_name": "set_expander"}
    for name in ("set_expander", "set_expander_tiny"):
        keys = {**preset("masked_set/common")["task"], **preset(name)["task"]}.keys()
        assert keys == MaskedSetTaskConfig.__dataclass_fields__.keys()


def test_attention_scales_by_the_whole_width_and_adds_the_query():
    torch.manual_seed(1)
    block, queries, keys = shaken(Attend(5, 7, 16, 4)), torch.randn(1, 3, 5), torch.randn(1, 9, 7)
    q, k, v = block.query(queries[0]), block.key(keys[0]), block.value(keys[0])
    heads = zip(q.split(4, 1), k.split(4, 1), v.split(4, 1))
    o = torch.cat([q + (q @ k.T / 4).softmax(1) @ v for q, k, v in heads], 1)
    torch.testing.assert_close(block(queries, keys)[0], o + block.out(o).relu())


def test_the_flow_inverts_and_its_log_determinant_is_the_jacobians():
    torch.manual_seed(1)
    flow, z = shaken(Flow(6, 8, 3)), torch.randn(4, 6)
    y, log_det = flow(z)
    torch.testing.assert_close(flow.inverse(y), z, atol=1e-4, rtol=0)
    for row, expected in zip(z, log_det):
        jacobian = torch.autograd.functional.jacobian(lambda v: flow(v[None])[0][0], row)
        torch.testing.assert_close(jacobian.slogdet()[1], expected, atol=1e-4, rtol=0)


def test_the_loss_is_the_negative_elbo_by_torchs_distributions():
    model, sample = tiny(), batch(3, 10, 6)
    x, b, m = sample["net_input"].values()
    torch.manual_seed(2)
    loss, size, log = elbo_loss(model, sample)
    torch.manual_seed(2)
    seen = torch.cat([x * b, b], -1)
    posterior = Normal(*model.posterior(torch.cat([x, m], -1)))
    z = posterior.rsample()
    base, log_det = model.flow(z)
    of_set = (posterior.entropy() + Normal(*model.prior(seen)).log_prob(base)).sum(1) + log_det
    condition = [torch.cat([z[:, None].repeat(1, 10, 1), model.row_embedding(seen)], -1)]
    q = Normal(*model.row_encoder(x, condition))
    fit = Normal(*model.row_decoder(q.rsample(), condition)).log_prob(x).sum(2).mean(1)
    elbo = fit - kl_divergence(q, Normal(0, 1)).sum(2).mean(1) + of_set / 10
    torch.testing.assert_close(loss, -elbo.sum())
    assert (size, log["ntokens"]) == (3, 30)


def test_standardising_keeps_the_units_of_the_loss_and_of_the_frames():
    plain, moved, sample = tiny(), tiny(), batch(1, 10, 6)
    moved.center.fill_(3), moved.spread.fill_(2)
    x = sample["net_input"]["x"]
    losses = []
    for model, values in ((plain, x), (moved, 2 * x + 3)):
        torch.manual_seed(2)
        losses.append(elbo_loss(model, {"net_input": {**sample["net_input"], "x": values}})[0])
    torch.testing.assert_close(losses[1], losses[0] + 6 * np.log(2))
    torch.testing.assert_close(moved.expand(2 * x[0] + 30, 5), 2 * plain.expand(x[0], 5) + 30)


def test_spreads_have_a_floor():
    model = tiny()
    model.row_decoder.out.bias.data.fill_(-1000)
    assert elbo_loss(model, batch(1, 10, 6))[0].isfinite()


def test_half_precision_gives_a_float32_loss_and_frames():
    model, sample = tiny().half(), batch(2, 10, 6)
    halved = {key: value.half() for key, value in sample["net_input"].items()}
    for result in (elbo_loss(model, {"net_input": halved})[0], model.expand(halved["x"][0], 3)):
        assert result.dtype == torch.float32 and result.isfinite().all()


@pytest.mark.parametrize("given, count", [(1, 1), (30, 171), (100, 100), (200, 7), (450, 1701)])
def test_expansion_gives_the_count_from_real_observations(given, count):
    model, real, seen = tiny(), 10 * torch.randn(given, 6), []
    model.prior.register_forward_pre_hook(lambda _, inputs: seen.extend(torch.cat(inputs[0], -1)))
    new = model.expand(real, count)
    assert new.shape == (count, 6) and len(new.unique(dim=0)) == count
    known, rows = min(given, 100), set(map(tuple, (real / 10).tolist()))
    subsets = [frozenset(map(tuple, part[:known, :6].tolist())) for part in seen]
    assert all(len(subset) == known and subset <= rows for subset in subsets)
    assert all((part[:known, 6:] == 1).all() and not part[known:].any() for part in seen)
    assert given <= 100 or len(set(subsets)) == len(subsets)


def test_expansion_samples_the_decoder_and_undoes_the_scale():
    model = tiny()
    model.row_decoder.out.weight.data.zero_()
    model.row_decoder.out.bias.data = torch.tensor([0.5] * 6 + [0.0] * 6)
    new = model.expand(torch.ones(3, 6), 3000)
    assert abs(new.mean() - 5) < 0.2 and abs(new.std() - 10 * np.log(2)) < 0.2


def test_expansion_depends_on_its_seed_alone():
    model, real = tiny(), np.ones((5, 6))
    state = torch.get_rng_state()
    first = model.expand(real, 9)
    assert_same(torch.get_rng_state(), state)
    torch.rand(1)
    assert_same(model.expand(real, 9), first)
    assert not torch.equal(model.expand(real, 9, seed=2), first)


def test_expansion_on_another_device_draws_what_the_seed_gives_on_the_cpu():
    """The meta device has no generator, so its own draws would leave the CPU's state behind."""
    states = []
    for device in ("cpu", "meta"):
        model = tiny().to(device)
        fill = model._fill_sets
        model._fill_sets = lambda *args, fill=fill: (fill(*args), states.append(torch.rand(1)))[0]
        assert model.expand(np.ones((5, 6)), 9).device.type == device
    assert states[0] == states[1]


@pytest.mark.parametrize("real", [np.ones((3, 5)), np.ones((0, 6)), np.full((1, 6), np.nan)])
def test_expansion_refuses_bad_frames(real):
    with pytest.raises(DataError, match="the frames"):
        tiny().expand(real, 1)


@pytest.mark.parametrize("key, value", [("latent_dim", 7), ("set_heads", 3)])
def test_impossible_widths_are_refused(key, value):
    with pytest.raises(ConfigError, match=key):
        SetExpanderConfig.resolve({key: value})


def test_broadcast_parts_give_the_values_and_gradients_of_their_concatenation():
    torch.manual_seed(0)
    layer = PartsLinear(4 + 5 + 6, 3).double()
    shapes = (2, 7, 4), (2, 7, 1), (2, 1, 6)
    given = [torch.randn(shape).double().requires_grad_() for shape in shapes]
    parts = tuple(each.expand(2, 7, width) for each, width in zip(given, (4, 5, 6)))
    found, expected = (
        (y, torch.autograd.grad(y.sin().sum(), [*given, *layer.parameters()]))
        for y in (layer(parts), torch.nn.Linear.forward(layer, torch.cat(parts, -1)))
    )
    torch.testing.assert_close(found, expected)
