"""What both GANs write when they validate."""

import cv2
import numpy as np
import pytest
import soundfile
import torch
from fairseq.data import ConcatDataset

from fairseq_speech_ext import load_model
from tests.support import assert_same, fairseq_train, logged, task_from_flags

pytestmark = pytest.mark.slow

INPUTS = {"mel_conversion": ["reference", "source"], "vec2wav": ["real"]}


def validated(miniature, folder, *flags):
    """The task and the model after the calls that end two validations."""
    words = [*miniature.flags, "--valid-examples", 2, "--save-dir", folder, *flags]
    task, config = task_from_flags(miniature.data, *words)
    model = task.build_model(config.model)
    task.load_dataset("valid")
    for update in 5, 5, 10:
        task.post_validate(model, {"num_updates": update}, None)
    return task, model


@pytest.mark.parametrize("name", INPUTS)
def test_examples_lie_beside_the_checkpoints_and_change_nothing(miniatures, tmp_path, name):
    miniature, runs = miniatures(name), []
    for count in 2, 0:
        flags = ["--valid-examples", count, "--max-update", 2, "--validate-interval-updates", 1]
        log = fairseq_train(miniature.data, tmp_path / str(count), *miniature.flags, *flags)
        state = torch.load(tmp_path / str(count) / "checkpoint_last.pt")
        runs.append([state["model"], state["last_optimizer_state"], logged(log, "valid_loss")])
    assert_same(*runs)
    assert not (tmp_path / "0/examples").exists()
    first, second = sorted((tmp_path / "2/examples").iterdir())
    assert "valid00" in first.name and "valid02" in second.name
    stems = ["generated_0000001", "generated_0000002", *INPUTS[name]]
    assert sorted(path.name for path in first.iterdir()) == [
        f"{stem}.{suffix}" for stem in stems for suffix in ("png", "wav")
    ]
    sounds = [soundfile.read(first / f"{stem}.wav")[0] for stem in stems]
    assert len(sounds[1]) == len(sounds[-1]) and not np.array_equal(*sounds[:2])
    assert cv2.imread(str(first / f"{stems[-1]}.png")).std() > 0
    if name == "vec2wav":
        dataset = miniature.load("valid")
        batch = dataset.collater([dataset[0]])
        output = load_model(tmp_path / "2/checkpoint_last.pt")(**batch["net_input"])
        np.testing.assert_allclose(sounds[1], output["audio"][0].detach(), atol=1e-4)
        np.testing.assert_allclose(sounds[2], batch["audio"][0], atol=1e-4)


def test_examples_go_to_tensorboard_if_the_run_has_one(miniatures, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    validated(miniatures("vec2wav"), tmp_path / "model", "--tensorboard-logdir", tmp_path / "tb")
    events = reader.EventAccumulator(str(tmp_path / "tb/examples")).Reload()
    for kind, steps in {"real": [0], "generated": [5, 10]}.items():
        sounds = events.Audio(f"2_valid02/{kind}")
        assert [(each.step, each.sample_rate) for each in sounds] == [(n, 24000) for n in steps]
        assert [each.step for each in events.Images(f"2_valid02/{kind}_spectrogram")] == steps
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("name", INPUTS)
def test_examples_are_fixed_and_leave_the_random_state_alone(miniatures, tmp_path, name):
    task, model = validated(miniatures(name), tmp_path, "--valid-examples", 1)
    before = torch.get_rng_state(), np.random.get_state()[1].tolist()
    task.dataset("valid").set_epoch(4)
    task.post_validate(model.train(), {"num_updates": 15}, None)
    assert_same(before, (torch.get_rng_state(), np.random.get_state()[1].tolist()))
    written = [path.read_bytes() for path in tmp_path.rglob("generated_*.wav")]
    assert len(written) == 3 and len(set(written)) == 1


@pytest.mark.parametrize("name", INPUTS)
def test_a_model_in_half_precision_gives_examples_too(miniatures, tmp_path, name):
    task, model = validated(miniatures(name), tmp_path, "--valid-examples", 1)
    task.post_validate(model.bfloat16(), {"num_updates": 15}, None)
    full, half = (soundfile.read(*tmp_path.rglob(f"*_00000{n}.wav"))[0] for n in (10, 15))
    np.testing.assert_allclose(half, full, atol=0.05)


def test_examples_that_cannot_be_written_do_not_stop_the_run(miniatures, tmp_path, caplog):
    (tmp_path / "examples").touch()
    validated(miniatures("vec2wav"), tmp_path)
    assert caplog.text.count("could not write the validation examples") == 2


def test_a_users_own_model_and_wrapped_data_go_on_training(miniatures, tmp_path, caplog):
    task, model = validated(miniatures("vec2wav"), tmp_path, "--valid-examples", 1)
    task.datasets["valid"] = ConcatDataset([task.dataset("valid")] * 2)
    task.post_validate(model, {"num_updates": 15}, None)
    task.post_validate(torch.nn.Identity(), {"num_updates": 20}, None)
    assert max(tmp_path.rglob("generated_*.wav")).name == "generated_0000015.wav"
    assert caplog.text.count("valid_examples=0 turns them off") == 1
