"""Each item of an epoch counts once, however the epoch is split over ranks and updates."""

import pytest
import torch

from tests.forked import forked_train
from tests.support import USER_DIR, logged

pytestmark = [pytest.mark.slow, pytest.mark.integration]


@pytest.fixture
def train(miniatures, tmp_path):
    corpus = miniatures("masked_set")  # of 20 items

    def run(*flags, **options):
        return forked_train(
            *(corpus.data, "--user-dir", USER_DIR, *corpus.flags, "--save-dir", tmp_path),
            *("--disable-validation", "--num-workers", 0, "--max-epoch", 1, "--max-update", 99),
            *("--log-interval", 1, "--log-format", "json", *flags),
            **options,
        )

    return run


def test_a_rank_that_runs_short_of_batches_still_counts_its_items(train):
    assert logged(train("--batch-size", 7, "--update-freq", 2, ranks=2), "bsz") == [20]


def test_an_epoch_goes_on_with_other_ranks_and_limits(train):
    assert logged(train("--batch-size", 2, "--max-update", 1, ranks=2), "bsz") == [4]
    assert logged(train("--batch-size", 1, "--update-freq", 3), "bsz") == [3, 3, 3, 3, 3, 1]


def test_a_position_without_its_items_holds_only_for_the_same_batches(train, tmp_path):
    train("--batch-size", 5, "--max-update", 1)
    state = torch.load(tmp_path / "checkpoint_last.pt")
    del state["extra_state"]["train_iterator"]["seen"]
    torch.save(state, tmp_path / "checkpoint_last.pt")
    assert "saved in mid-epoch with batch_size=5" in train("--batch-size", 4, status=1)
    assert logged(train("--batch-size", 5), "bsz") == [5, 5, 5]
