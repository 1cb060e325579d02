"""Every task under torchrun with two gloo ranks."""

import functools

import pytest

from tests.miniature import COUNTS, TASKS
from tests.runs.watching import assert_same_ending, watch
from tests.support import logged

pytestmark = [pytest.mark.integration, pytest.mark.slow]

# Seven batches make an epoch of four updates; in its last, the second rank has no batch.
SCHEDULE = ("--max-epoch", 2, "--save-interval-updates", 3, "--batch-size-valid", 2)


@pytest.fixture(scope="module")
def runs_left_alone(miniatures, tmp_path_factory):
    return functools.cache(
        lambda task: watch(miniatures(task), tmp_path_factory.mktemp(task), *SCHEDULE, ranks=2)
    )


@pytest.fixture(params=TASKS)
def left_alone(request, runs_left_alone):
    return runs_left_alone(request.param)


def test_each_epoch_shows_every_item_once_though_a_rank_runs_short(left_alone):
    steps = left_alone.steps("train", 0) + left_alone.steps("train", 1)
    for epoch in (0, 1):
        ids = [i for step in steps if (step["update"] - 1) // 4 == epoch for i in step["ids"]]
        assert sorted(ids) == list(range(COUNTS["train"]))
    assert [step["update"] for step in left_alone.steps("dummy", 1)] == [4, 8]
    assert set(logged(left_alone.output, "valid_bsz")) == {COUNTS["valid"] / 2}


def test_the_ranks_hold_equal_weights_at_every_step(left_alone):
    first, second = ([step["weights"] for step in steps] for steps in left_alone.by_rank)
    assert first == second and len(set(first)) > 8


def test_the_ranks_stay_equal_when_only_one_skips_the_resnet(miniatures, tmp_path):
    flags = "--modality-dropout", 0.5, "--audio-dropout", 0, "--max-epoch", 2
    quick = "--image-crop-size", 32, "--disable-validation", "--no-save"
    first, second = watch(
        miniatures("av_hubert_pretraining"), tmp_path, *flags, *quick, ranks=2
    ).by_rank
    assert any(a["normed_batches"] != b["normed_batches"] for a, b in zip(first, second))
    weights = [step["weights"] for step in first]
    assert weights == [step["weights"] for step in second] and len(set(weights)) == 8


@pytest.mark.parametrize("task", ["av_hubert_pretraining", "vec2wav"])  # the second is a GAN
def test_a_run_that_loses_a_rank_resumes_and_ends_with_the_same_weights(
    task, miniatures, runs_left_alone, tmp_path
):
    miniature, left_alone = miniatures(task), runs_left_alone(task)
    watch(miniature, tmp_path, *SCHEDULE, ranks=2, kill="step:7", status=1)
    resumed = watch(miniature, tmp_path, *SCHEDULE, ranks=2)
    assert [step["update"] for step in resumed.steps("train")] == [7, 8]
    assert_same_ending(left_alone, resumed)
    assert logged(resumed.output, "valid_loss") == logged(left_alone.output, "valid_loss")[-1:]
