"""The networks, the losses and their gradients against those of the original."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.vec2wav.model.criterion import Vec2WavCriterion
from tests.golden import Golden, weights
from tests.support import task_from_flags
from tests.vec2wav.published import changed, write_checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def golden():
    return Golden("vec2wav")


@pytest.fixture(scope="module")
def checkpoint(golden, tmp_path_factory):
    """As the original's training writes one."""
    folder = tmp_path_factory.mktemp("golden")
    np.save(folder / "codebook.npy", golden["codebook"])
    parts = "generator", "discriminator"
    networks = {part: weights(golden.spec[f"{part}_shapes"], gain=0.8) for part in parts}
    return write_checkpoint(folder, golden.spec["config"], **networks)


def start_fine_tuning(checkpoint):
    flags = "--task vec2wav --arch vec2wav --criterion vec2wav --batch-size 2 --finetune-from-model"
    task, config = task_from_flags(checkpoint.parent, *flags.split(), checkpoint)
    task.prompt_width = 20  # in place of a training split
    return task, task.build_model(config.model)


@pytest.fixture(scope="module")
def training(checkpoint):
    """As the original ran: without dropout."""
    task, model = start_fine_tuning(checkpoint)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    return task, model


@pytest.fixture
def batch(golden):
    tokens, prompt = golden["train.tokens"], golden["train.prompt"]
    inputs = {"vqidx": tokens, "lengths": torch.full([2], tokens.shape[1])}
    inputs |= {"prompt": prompt, "prompt_lengths": torch.full([2], prompt.shape[1])}
    targets = {key: golden[f"train.{key}"] for key in ("mel", "audio")}
    return {"utt_id": ["a", "b"], "net_input": inputs, **targets}


def test_synthesis_gives_the_originals_audio(golden, checkpoint):
    audio = load_model(checkpoint).synthesize(golden["infer.tokens"], golden["infer.prompt"])
    golden.check("infer.audio", audio)


@torch.no_grad()
def test_training_mode_gives_the_originals_outputs_and_scores(golden, training, batch):
    model = training[1].train()
    output = model(**batch["net_input"])
    golden.check("train.predicted_mel", output["mel"])
    golden.check("train.fake", output["audio"])
    for index, maps in enumerate(model.discriminator(batch["audio"])):
        golden.check(f"train.real_scores.{index}", maps[-1].flatten(1))


@pytest.mark.parametrize("name", ["generator", "discriminator"])
def test_a_phase_has_the_originals_losses_and_gradients(golden, training, batch, name):
    task, model = training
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


def test_other_discriminators_stop_fine_tuning_but_not_conversion(golden, checkpoint, tmp_path):
    shutil.copy(checkpoint.with_name("codebook.npy"), tmp_path)
    key = "discriminator_params.scale_discriminator_params.downsample_scales"
    config = changed(golden.spec["config"], key, [2, 2, 4, 4, 1])
    path = write_checkpoint(tmp_path, config, **torch.load(checkpoint)["model"])
    assert load_model(path).discriminator is None
    with pytest.raises(DataError, match=f"config.yml: {key} is"):
        start_fine_tuning(path)


def test_the_published_layout_loads_at_full_size(golden, tmp_path):
    """Each weight is filled with its own number, which takes no room in the file."""
    published, names = map(golden.read_json, ("published_shapes.json", "names.json"))
    numbers = {name: float(number) for number, name in enumerate(published["generator"], 1)}
    state = {key: torch.tensor(n).expand(published["generator"][key]) for key, n in numbers.items()}
    np.save(tmp_path / "codebook.npy", np.zeros((2, 320, 256), np.float32))
    loaded = load_model(write_checkpoint(tmp_path, published["config"], generator=state))
    expected = {ours: numbers[theirs] for theirs, ours in names["generator"].items() if ours}
    found = {name: float(each.flatten()[-1]) for name, each in loaded.state_dict().items()}
    assert found == {**expected, "generator.codebook": 0}


def test_a_prenet_block_of_one_width_adds_its_input(golden, checkpoint, tmp_path):
    shutil.copy(checkpoint.with_name("codebook.npy"), tmp_path)
    shapes = golden.spec["generator_shapes"]
    shapes = {key: [128 if n == 20 else n for n in shape] for key, shape in shapes.items()}
    del shapes["frontend.prompt_prenet.residual_proj.0.weight"]
    config = changed(golden.spec["config"], "frontend_params.prompt_channels", 128)
    state = {key: torch.ones(shape) for key, shape in shapes.items()}
    model, prompt = load_model(write_checkpoint(tmp_path, config, generator=state)), torch.rand(128)
    assert torch.equal(model.generator.frontend.prenet[0].shortcut(prompt), prompt)
