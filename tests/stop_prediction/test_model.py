import copy
import math

import pytest
import torch
import torch.nn.functional as F
import yaml
from fairseq.logging import metrics

from fairseq_speech_ext import DataError
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig
from fairseq_speech_ext.stop_prediction.model.criterion import StopPredictionCriterionConfig
from fairseq_speech_ext.stop_prediction.model.predictor import StopPredictor, StopPredictorConfig
from fairseq_speech_ext.training.model import CONFIG_DIR
from tests.support import task_from_flags

pytestmark = pytest.mark.slow


def build(*flags, arch="stop_predictor_tiny"):
    names = ("--task", "stop_prediction", "--criterion", "stop_prediction", "--arch", arch)
    task, config = task_from_flags("nowhere", *names, *flags)
    torch.manual_seed(0)
    return task.build_model(config.model), task.build_criterion(config.criterion)


def by_definition(weights, mels, layers):
    """The forward pass from the original's weight names alone."""

    def pair(name):
        return weights[f"{name}.weight"], weights.get(f"{name}.bias")

    def conv(x, name, stride=1):
        return F.conv1d(x, *pair(name), stride, pair(name)[0].shape[2] // 2)

    def norm(x, name):
        statistics = weights[f"{name}.running_mean"], weights[f"{name}.running_var"]
        return F.batch_norm(x, *statistics, *pair(name))

    def blocks(x, *indices):
        for net in (f"mel_encoder.encoder.{index}.net" for index in indices):
            inner = norm(conv(x, f"{net}.0"), f"{net}.1").relu()
            x = (x + norm(conv(inner, f"{net}.3"), f"{net}.4")).relu()
        return x

    def layer_norm(x, name):
        return F.layer_norm(x, x.shape[-1:], *pair(name))

    x = blocks(conv(mels, "mel_encoder.encoder.0"), 1, 2)
    x = blocks(norm(conv(x, "mel_encoder.encoder.3", 2), "mel_encoder.encoder.4").relu(), 6, 7, 8)
    x = blocks(conv(x, "mel_encoder.encoder.9", 2), 10, 11, 12).mT
    x = x + weights["mel_pos_embedding.weight"][: x.shape[1]]
    for name in (f"gpt.layers.layers.{layer}" for layer in range(layers)):
        qkv = F.linear(layer_norm(x, f"{name}.0.fn.norm"), *pair(f"{name}.0.fn.fn.to_qkv"))
        heads = zip(*(part.split(64, -1) for part in qkv.chunk(3, -1)))
        mixed = torch.cat([(q @ k.mT / 8).softmax(-1) @ v for q, k, v in heads], -1)
        x = x + weights[f"{name}.0.scale"] * F.linear(mixed, *pair(f"{name}.0.fn.fn.to_out.0"))
        wide = F.linear(layer_norm(x, f"{name}.1.fn.norm"), *pair(f"{name}.1.fn.fn.net.0"))
        gated = wide.chunk(2, -1)[0] * F.gelu(wide.chunk(2, -1)[1])
        x = x + weights[f"{name}.1.scale"] * F.linear(gated, *pair(f"{name}.1.fn.fn.net.3"))
    x = layer_norm(x, "final_norm")
    return tuple(F.linear(x, *pair(head))[..., 0] for head in ("start_head", "stop_head"))


def test_the_full_model_has_the_originals_size():
    with torch.device("meta"):
        model, _ = build(arch="stop_predictor")
    assert sum(parameter.numel() for parameter in model.parameters()) == 44_943_746


def test_the_model_computes_its_definition():
    model, _ = build("--model-dim", 24, "--layers", 2, "--heads", 3, arch="stop_predictor")
    mels = torch.randn(2, 80, 101) * 2 - 5
    model(mels)  # moves the running statistics
    starts, ends = model.eval()(mels)
    assert starts.shape == (2, 26)
    torch.testing.assert_close((starts, ends), by_definition(model.state_dict(), mels, 2))


def test_deep_layers_start_with_smaller_scales():
    weights = StopPredictor(
        StopPredictorConfig(model_dim=4, layers=25, heads=1), 80, 8
    ).state_dict()
    scales = [weights[f"gpt.layers.layers.{layer}.1.scale"].max() for layer in (0, 17, 18, 23, 24)]
    assert scales == pytest.approx([0.1, 0.1, 1e-5, 1e-5, 1e-6])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("length", [1, 5, 37, 38, 40])
def test_padding_changes_neither_scores_nor_statistics(length, training):
    model, _ = build("--dropout", 0, "--layers", 1)
    twin = copy.deepcopy(model.double().train(training))
    mels = torch.randn(1, 80, 64, dtype=torch.float64)
    padded = torch.cat(model(mels, torch.tensor([length])))
    alone = torch.cat(twin(mels[..., :length]))
    torch.testing.assert_close(padded[:, : math.ceil(length / 4)], alone)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_ragged_batch_gives_finite_gradients(dtype):
    model, criterion = build("--layers", 1)
    sample = batch([40, 3], [[1], [0]], [[8], []])
    sample["net_input"]["mels"] = (torch.randn(2, 80, 40) * 2 - 5).to(dtype)
    loss, size, _ = criterion(model.to(dtype), sample)
    (loss / size).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_window_sets_the_position_table():
    with pytest.raises(DataError, match=r"\[1, 80, 2001\].*up to 2000"):
        build()[0](torch.zeros(1, 80, 2001))
    assert build("--max-mel-frames", 2001)[0](torch.zeros(1, 80, 2001))[0].shape == (1, 501)


def test_the_compaction_is_tied_to_the_models_stride():
    with pytest.raises(ConfigError, match="Set label_compaction to 4"):
        build("--label-compaction", 1)
    with pytest.raises(ConfigError, match=r"logits \[1, 5\] for labels \[1, 10\]"):
        build()[1](Fixed(torch.zeros(2, 1, 5)), batch([40], [[]], [[]]))


class Fixed(torch.nn.Module):
    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, mels, lengths):
        return tuple(self.logits)


def one_hot(rows, slots):
    return torch.tensor([[int(slot in row) for slot in range(slots)] for row in rows])


def batch(lengths, starts, ends):
    slots = math.ceil(max(lengths) / 4)
    return {
        "net_input": {"mels": None, "lengths": torch.tensor(lengths)},
        "labels_start": one_hot(starts, slots),
        "labels_end": one_hot(ends, slots),
    }


def test_the_loss_adds_starts_and_ends_and_ignores_padding():
    _, criterion = build("--positive-weight", 3)
    logits = torch.zeros(2, 2, 10)
    logits[:, 1, 2:] = 50
    loss, size, _ = criterion(Fixed(logits), batch([40, 5], [[1], [0]], [[8], []]))
    assert size == 12
    assert loss.item() == pytest.approx((21 + 3 * 3) * math.log(2))


@pytest.mark.parametrize(("tolerance", "hits"), [(0.2, 2), (0.25, 3), (0.0, 1)])
def test_validation_scores_the_whole_split_within_the_tolerance(tolerance, hits):
    _, criterion = build("--boundary-tolerance", tolerance)
    cases = [
        (batch([400], [[10, 50]], [[40]]), [[14, 55, 70]], [[40]]),
        (batch([400, 40], [[], []], [[90], []]), [[], [80]], [[20], []]),
    ]
    with metrics.aggregate(new_root=True) as logged:
        for sample, *found in cases:
            logits = torch.stack([one_hot(rows, 100) for rows in found]) * 20.0 - 10
            criterion.reduce_metrics([criterion(Fixed(logits).eval(), sample)[2]])
    scores = logged.get_smoothed_values()
    assert (scores["precision"], scores["recall"]) == (hits / 5, hits / 4)
    assert scores["f1"] == round(2 * hits / 9, 4)
    assert (scores["f1_start"], scores["f1_end"]) == (2 * (hits - 1) / 5, 0.5)


@pytest.mark.parametrize("preset", ["stop_predictor", "stop_predictor_tiny"])
def test_presets_list_every_key(preset):
    names = (preset, "stop_prediction/common")
    files = [yaml.safe_load((CONFIG_DIR / f"{name}.yaml").read_text()) for name in names]
    sections = {
        "task": StopPredictionTaskConfig,
        "model": StopPredictorConfig,
        "criterion": StopPredictionCriterionConfig,
    }
    for section, config in sections.items():
        keys = [key for file in files for key in file.get(section, {})]
        assert sorted(keys) == sorted(config.__dataclass_fields__)


def test_subtracting_the_mean_hides_the_microphone():
    mels, colour = torch.randn(2, 80, 50), torch.randn(2, 80, 1)
    model = build("--band-pool", 7)[0].eval()
    torch.testing.assert_close(model(mels + colour), model(mels))
    plain = build("--no-subtract-mean")[0].eval()
    assert not torch.allclose(plain(mels + colour)[0], plain(mels)[0], atol=1e-3)
