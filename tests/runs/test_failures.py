"""Two ranks with workers: what goes wrong on one ends both, with its cause, and nothing stays."""

import pytest

from fairseq_speech_ext.tools.pack.job import PackSplit
from tests.resources import have_ended
from tests.runs.watching import watch

pytestmark = [pytest.mark.integration, pytest.mark.slow]

# An epoch has four updates. A run that outlived its failure would end with status 0.
SCHEDULE = ("--max-epoch", 50, "--num-workers", 1, "--no-save")


def assert_workers_started_once_and_ended(run):
    for steps in run.by_rank:
        pids = {pid for step in steps for pid in step["workers"]}
        assert len(pids) == 2 and have_ended(pids)


def test_a_lack_of_memory_under_fairseqs_own_launcher(miniatures, tmp_path):
    corpus = miniatures("masked_set")
    run = watch(corpus, tmp_path, *SCHEDULE, spawn=True, kill="memory:9", status=1)
    assert "rank 1 ran out of memory in update 10, so all ranks stop. Lower" in run.output
    assert [steps[-1]["update"] for steps in run.by_rank] == [10, 9]
    assert_workers_started_once_and_ended(run)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [("worker", "is killed by signal: Killed"), ("pack", ".npy: is cut short or overwritten")],
)
def test_a_failure_under_torchrun(harm, cause, miniatures, tmp_path):
    corpus = miniatures("masked_set")
    PackSplit(corpus.load(), out=tmp_path / "pack", workers=1).run()
    flags = *SCHEDULE, "--pack-dir", tmp_path / "pack"
    run = watch(corpus, tmp_path, *flags, ranks=2, kill=f"{harm}:9", status=1)
    assert cause in run.output and run.by_rank[0][-1]["update"] <= 16
    assert_workers_started_once_and_ended(run)
