"""The networks, the losses and their gradients against those of the original."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrize import remove_parametrizations

from fairseq_speech_ext.vec2wav.config import Vec2WavTaskConfig
from fairseq_speech_ext.vec2wav.model.config import Vec2WavModelConfig
from fairseq_speech_ext.vec2wav.model.criterion import Vec2WavCriterion
from fairseq_speech_ext.vec2wav.model.vec2wav import Vec2WavModel
from tests.golden import Golden, weights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def golden():
    return Golden("vec2wav")


@pytest.fixture(scope="module")
def task(golden):
    codebook, width = golden["codebook"].numpy(), golden["infer.prompt"].shape[1]
    return SimpleNamespace(cfg=Vec2WavTaskConfig(), codebook=codebook, prompt_width=width)


@pytest.fixture
def model(golden, task):
    """As the original ran: without dropout, and with plain weights in the scale discriminators."""
    model = Vec2WavModel(Vec2WavModelConfig(**golden.spec["fairseq_speech_ext_model_config"]), task)
    for scale in model.discriminator.scales:
        for layer in scale.layers:
            remove_parametrizations(layer, "weight")
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    names, ours = golden.read_json("names.json"), model.state_dict()
    state = {"generator.codebook": golden["codebook"]}
    for part in "generator", "discriminator":
        for key, values in weights(golden.spec[f"{part}_shapes"], gain=0.8).items():
            if name := names[part][key]:
                state[name] = values.view_as(ours[name])
    model.load_state_dict(state)
    return model


@pytest.fixture
def batch(golden):
    tokens, prompt = golden["train.tokens"], golden["train.prompt"]
    inputs = {"vqidx": tokens, "lengths": torch.full([2], tokens.shape[1])}
    inputs |= {"prompt": prompt, "prompt_lengths": torch.full([2], prompt.shape[1])}
    targets = {key: golden[f"train.{key}"] for key in ("mel", "audio")}
    return {"utt_id": ["a", "b"], "net_input": inputs, **targets}


def test_synthesis_gives_the_originals_audio(golden, model):
    audio = model.eval().synthesize(golden["infer.tokens"], golden["infer.prompt"])
    golden.check("infer.audio", audio)


@torch.no_grad()
def test_training_mode_gives_the_originals_outputs_and_scores(golden, model, batch):
    output = model(**batch["net_input"])
    golden.check("train.predicted_mel", output["mel"])
    golden.check("train.fake", output["audio"])
    for index, maps in enumerate(model.discriminator(batch["audio"])):
        golden.check(f"train.real_scores.{index}", maps[-1].flatten(1))


@pytest.mark.parametrize("name", ["generator", "discriminator"])
def test_a_phase_has_the_originals_losses_and_gradients(golden, task, model, batch, name):
    criterion, train = Vec2WavCriterion({}, task), golden.spec["train"]
    (phase,) = (phase for phase in criterion.phases(1) if phase.name == name)
    loss, terms = criterion.phase_loss(model, batch, phase, 1)
    if name == "generator":
        keys = "generator", "frontend_mel_pred", "mel", "adversarial", "feature_matching"
        trained = {"frontend": model.generator.frontend, "backend": model.generator.vocoder}
    else:
        keys, trained = ("discriminator", "real", "fake"), {"discriminator": model.discriminator}
    expected = {key.removesuffix("_pred"): train["terms"][f"{key}_loss"] for key in keys}
    golden.check_losses({name: loss, **terms}, expected)
    golden.check_gradients(loss, trained, {key: train["gradient_l2_norms"][key] for key in trained})
