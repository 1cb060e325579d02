"""The batches of every task, outside a run."""

import pytest
from torch.utils.data import DataLoader

from fairseq_speech_ext import build_dataloader
from tests.miniature import TASKS
from tests.support import assert_same

pytestmark = [pytest.mark.integration, pytest.mark.slow]


class Chained:
    """The batches of several loaders, so that one pair of spawned workers serves all tasks."""

    def __init__(self, loaders):
        self.jobs = [(each.dataset, ids) for each in loaders for ids in each.batch_sampler]

    def __len__(self):
        return len(self.jobs)

    def __getitem__(self, position):
        dataset, ids = self.jobs[position]
        return dataset.collater(dataset.__getitems__(ids))


def unchanged(batch):
    return batch


def batches(dataset, **options):
    return list(build_dataloader(dataset, **{"batch_size": 3, **options}))


def test_forked_workers_give_the_same_batches(miniature):
    dataset = miniature.load()
    assert_same(batches(dataset, epoch=2, num_workers=2), batches(dataset, epoch=2))


def test_spawned_workers_give_the_same_batches(miniatures):
    loaders = [build_dataloader(miniatures(task).load(), batch_size=3, epoch=2) for task in TASKS]
    expected = [batch for loader in loaders for batch in loader]
    spawned = DataLoader(
        Chained(loaders), None, collate_fn=unchanged, num_workers=2, multiprocessing_context="spawn"
    )
    assert_same(list(spawned), expected)


def test_training_draws_anew_in_each_epoch(miniature):
    dataset = miniature.load()
    ids = [[batch["id"].tolist() for batch in batches(dataset, epoch=epoch)] for epoch in (1, 2)]
    assert ids[0] != ids[1]
    first, second = (
        view.collater([view[index] for index in range(4)]) for view in map(dataset.at_epoch, (1, 2))
    )
    if miniature.task == "stop_prediction":  # nothing is drawn but the order
        assert_same(first, second)
    else:
        with pytest.raises(AssertionError):
            assert_same(first, second)


def test_validation_ignores_the_epoch(miniature):
    dataset = miniature.load("valid")
    assert_same(batches(dataset, epoch=1), batches(dataset, epoch=5, num_workers=2))
