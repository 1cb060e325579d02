"""Every task gives the same answer twice, whatever its workers and whenever it is killed."""

import signal

import pytest

from tests.runs.watching import assert_same_ending, watch
from tests.support import USER_DIR, hydra_train, logged, run

pytestmark = [pytest.mark.integration, pytest.mark.slow]

# An epoch has 7 updates, so checkpoints are written after 3, 6, 7, 9 and 10.
SCHEDULE = ("--max-update", 10, "--save-interval-updates", 3)
PRESETS = {
    "av_hubert_pretraining": "av_hubert_tiny task.label_rate=25",
    "masked_set": "set_expander_tiny task.set_size=16",
    "mel_conversion": "stargan_v2_vc_tiny task.max_mel_length=16",
    "stop_prediction": "stop_predictor_tiny task.max_mel_frames=80",
    "vec2wav": "vec2wav_tiny task.batch_frames=120 criterion.crop_max_frames=8",
}


@pytest.fixture(scope="module")
def left_alone(miniature, tmp_path_factory):
    return watch(miniature, tmp_path_factory.mktemp("left_alone"), *SCHEDULE)


@pytest.fixture(scope="module")
def interrupted(miniature, tmp_path_factory):
    """Three runs in one folder, with workers: killed in a step, killed while saving, finished."""
    arguments = miniature, tmp_path_factory.mktemp("interrupted"), *SCHEDULE, "--num-workers", 2
    killed = [watch(*arguments, kill=at, status=-signal.SIGKILL) for at in ("step:4", "save:9")]
    return [*killed, watch(*arguments, other=True)]


def test_a_killed_run_resumes_and_ends_with_the_same_weights(left_alone, interrupted):
    updates = [[step["update"] for step in each.steps("train")] for each in interrupted]
    assert updates == [[1, 2, 3, 4], [4, 5, 6, 7, 8, 9], [8, 9, 10]]
    assert_same_ending(left_alone, interrupted[-1])
    assert len({step["weights"] for step in left_alone.steps("train")}) == 10


def test_workers_and_restarts_change_no_batch(left_alone, interrupted):
    expected = {step["update"]: step["batch"] for step in left_alone.steps("train")}
    for step in (step for each in interrupted for step in each.steps("train")):
        assert step["batch"] == expected[step["update"]]


def test_validation_never_changes(left_alone, interrupted):
    first = [step["batch"] for step in left_alone.steps("valid")[:2]]
    for each, validations in zip([left_alone, *interrupted], [5, 1, 3, 2]):
        assert [step["batch"] for step in each.steps("valid")] == first * validations
    assert (
        logged(interrupted[-1].output, "valid_loss") == logged(left_alone.output, "valid_loss")[3:]
    )


def test_each_split_starts_its_workers_once(interrupted):
    assert len({pid for step in interrupted[1].by_rank[0] for pid in step["workers"]}) == 4


@pytest.mark.parametrize("precision", ["", "--fp16"])
def test_validate_repeats_the_score_of_training(miniature, left_alone, precision):
    output = run(
        *("fairseq-validate", miniature.data, "--user-dir", USER_DIR, "--task", miniature.task),
        *("--path", left_alone.folder / "checkpoint_last.pt", "--batch-size", 3, "--cpu"),
        *("--log-format", "json", "--num-workers", 0, *precision.split()),
    )
    expected = logged(left_alone.output, "valid_loss")[-1:]
    assert logged(output, "valid_loss") == pytest.approx(expected, rel=0.02 if precision else 0)


def test_the_tiny_preset_trains_under_hydra(miniature, tmp_path):
    preset, *overrides = PRESETS[miniature.task].split()
    overrides.append("optimization.max_update=1")
    output = hydra_train(preset, miniature.data, tmp_path, *overrides, other=True)
    assert logged(output, "valid_num_updates") == [1] and (tmp_path / "checkpoint_last.pt").exists()


def test_a_finished_run_trains_no_further_until_its_limit_is_raised(miniatures, tmp_path):
    arguments = miniatures("masked_set"), tmp_path, "--max-update"
    watch(*arguments, 3)
    again = watch(*arguments, 3)
    assert not again.by_rank and "nothing is left to train" in again.output
    assert len(watch(*arguments, 4).steps("train")) == 1
