"""Copies of models, and fairseq's moving average of their weights."""

import copy

import pytest
import torch
from fairseq import checkpoint_utils, tasks
from fairseq.trainer import Trainer

from fairseq_speech_ext import load_model
from tests.support import CHECKOUT, assert_same, task_from_flags

STORED = sorted((CHECKOUT / "tests/stored/checkpoint1-pack1").glob("*/*/checkpoint_last.pt"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_a_loaded_model_is_copied_with_the_names_of_its_file(path):
    model, stored = load_model(path), torch.load(path)["model"]
    twin = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert list(twin.state_dict()) == list(stored)  # the optimiser's state goes by this order
    assert_same(dict(twin.state_dict()), dict(stored))


def start(config):
    config = copy.deepcopy(config)  # a GAN's task rewrites it
    task = tasks.setup_task(config.task)
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    trainer.consolidate_optimizer()  # fairseq does so before it saves
    return trainer


def weights(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


@pytest.mark.slow
def test_the_average_can_be_turned_on_later_and_resumes_and_loads(miniature, tmp_path):
    path, position = str(tmp_path / "last.pt"), {"train_iterator": {"epoch": 1}}
    flags = *miniature.flags, "--cpu", "--distributed-world-size", 1, "--ema-decay", 0.75
    task, config = task_from_flags(miniature.data, *flags)
    trainer, dataset = start(config), task.open_split("train")
    batch = [dataset.collater([dataset[0], dataset[1]])]
    trainer.train_step(batch)
    trainer.save_checkpoint(path, position)

    config.ema.store_ema = True
    trainer = start(config)
    trainer.load_checkpoint(path)
    trainer.train_step(batch)
    first = weights(trainer.get_model())
    trainer.train_step(batch)
    second = weights(copy.deepcopy(trainer.get_model()))
    expected = {
        name: first[name].lerp(value, 0.25) if value.is_floating_point() else value
        for name, value in second.items()
    }
    assert any(not torch.equal(first[name], second[name]) for name in first)
    torch.testing.assert_close(weights(trainer.ema.get_model()), expected)

    trainer.save_checkpoint(path, position)
    config.ema.ema_fp32 = True
    trainer = start(config)
    trainer.load_checkpoint(path)
    torch.testing.assert_close(trainer.ema.fp32_params, expected)
    checkpoint_utils.save_ema_as_checkpoint(path, str(tmp_path / "average.pt"))
    torch.testing.assert_close(weights(load_model(tmp_path / "average.pt")), expected)


def test_the_average_of_a_half_precision_run_is_kept_in_float32(miniatures):
    miniature = miniatures("masked_set")
    _, config = task_from_flags(miniature.data, *miniature.flags, "--store-ema", "--bf16")
    assert config.ema.ema_fp32
