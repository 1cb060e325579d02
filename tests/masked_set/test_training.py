import shlex
import shutil

import numpy as np
import pytest
import torch
from fairseq.optim import build_optimizer
from fairseq.optim.lr_scheduler import build_lr_scheduler

from fairseq_speech_ext import DataError, load_model
from tests.masked_set.files import write_split
from tests.support import fairseq_train, hydra_train, logged, task_from_flags

FLAGS = shlex.split(
    "--task masked_set --arch set_expander_tiny --criterion set_elbo --set-size 16 --batch-size 10 "
    "--optimizer adam --lr 0.003 --clip-norm 1 --lr-scheduler inverse_time_decay"
)
SHORT_RUN = (*FLAGS, "--warmup-updates", 0, "--validate-interval", 5, "--save-interval", 5)
CENTERS = 20 * np.eye(4, 6, dtype=np.float32)


def speak(speaker, count, rng):
    return CENTERS[speaker] + rng.normal(0, 2, (count, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("speakers") / "my data: one", np.random.default_rng(1)
    for split, count in (("train", 200), ("valid", 13)):
        (root / split).mkdir(parents=True)
        for number in range(count):
            torch.save(torch.tensor(speak(number % 4, 24, rng)), root / split / f"{number}.pt")
    return root


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder / "checkpoint_last.pt", fairseq_train(
        data, folder, *SHORT_RUN, "--max-update", 300
    )


@pytest.mark.slow
def test_training_beats_a_diagonal_gaussian(trained):
    spread = np.sqrt(CENTERS.var(axis=0) + 4) / 10
    gaussian = -(np.log(spread) + 0.5 * np.log(2 * np.pi * np.e)).sum()
    assert logged(trained[1], "valid_elbo")[-1] > gaussian + 2


@pytest.mark.slow
def test_new_frames_belong_to_the_given_speaker(trained):
    model = load_model(trained[0])
    for speaker in range(4):
        new = model.expand(speak(speaker, 8, np.random.default_rng(2)), 400)
        nearest = torch.cdist(new, torch.tensor(CENTERS)).argmin(dim=1)
        assert (nearest == speaker).float().mean() > 0.8


@pytest.mark.slow
def test_the_full_preset_trains_under_hydra_and_opens_without_its_data(tmp_path):
    write_split(tmp_path / "data" / "dev-clean", [200])
    data = write_split(tmp_path / "data" / "train-clean-100", [200, 210])
    output = hydra_train(
        *("set_expander", data, tmp_path, "optimization.max_update=1", "task.mask_type=complete"),
        *("dataset.train_subset=train-clean-100", "dataset.valid_subset=dev-clean"),
        "checkpoint.no_save_optimizer_state=true",
    )
    assert logged(output, "train_lr") == [1e-7] and np.isfinite(logged(output, "dev-clean_elbo")[0])
    shutil.rmtree(data)
    model = load_model(tmp_path / "checkpoint_best.pt")
    assert (model.spread == 1).all() and model.expand(np.ones((2, 6)), 3).shape == (3, 6)


def test_the_schedule_jumps_after_the_warm_up_and_decays_in_steps(data):
    _, config = task_from_flags(data, *FLAGS, "--lr", 1e-4)
    optimizer = build_optimizer(config.optimizer, [torch.nn.Parameter(torch.ones(1))])
    schedule = build_lr_scheduler(config.lr_scheduler, optimizer)
    rates = [schedule.step_update(update) for update in (0, 999, 1000, 99_999, 100_000, 400_000)]
    assert rates == pytest.approx([1e-7, 1e-7, 1e-4, 1e-4, 1e-4 / 1.5, 1e-4 / 3])


def test_splits_must_agree_on_the_width(tmp_path):
    write_split(tmp_path / "train", [20], width=6)
    task, config = task_from_flags(write_split(tmp_path / "valid", [20], width=7), *FLAGS)
    assert task.build_model(config.model).width == 6
    with pytest.raises(DataError, match="valid: its features are 7 wide, expected 6"):
        task.load_dataset("valid")
