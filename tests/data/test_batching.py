import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError, build_dataloader, load_dataset
from tests.support import assert_same
from tests.toy import ToyDataset, ToyTask

TASK = ToyTask({"data": "/nowhere"})


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=40),
    st.none() | st.integers(30, 120),
    st.integers(1, 12),
    st.integers(1, 5),
)
def test_every_item_comes_once_within_both_limits_in_fairseqs_order(sizes, tokens, count, epoch):
    dataset = ToyDataset(sizes, seed=4)
    batches = list(build_dataloader(dataset, max_tokens=tokens, batch_size=count, epoch=epoch))
    assert sorted(index for batch in ids(batches) for index in batch) == list(range(len(sizes)))
    for batch in ids(batches):
        assert len(batch) <= count
        assert len(batch) * max(sizes[index] for index in batch) <= (tokens or 9999)
    iterator = TASK.get_batch_iterator(dataset, tokens, count, seed=4, epoch=epoch)
    assert_same(batches, list(iterator.next_epoch_itr()))


def test_order_is_longest_first_and_ties_change_with_the_epoch():
    sizes = [10, 20] * 15
    orders = [ToyDataset(sizes).at_epoch(epoch).ordered_indices().tolist() for epoch in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]
    assert all([sizes[index] for index in order] == sorted(sizes)[::-1] for order in orders)
    assert ToyDataset([10, 20, 10, 20], shuffle=False).ordered_indices().tolist() == [3, 1, 2, 0]


def test_validation_never_changes():
    dataset = ToyDataset([5] * 9, training=False)
    assert_same(*(list(build_dataloader(dataset, batch_size=2, epoch=epoch)) for epoch in (1, 7)))


def test_a_short_shard_gets_an_empty_batch():
    iterator = TASK.get_batch_iterator(ToyDataset([5] * 3), None, 1, num_shards=2, shard_id=1)
    batches = list(iterator.next_epoch_itr())
    assert [len(batch) for batch in batches] == [3, 0]
    assert TASK.valid_step(batches[1], None, None) == (0, 0, {})


def test_an_oversized_item_is_skipped_by_name_in_training_and_kept_in_validation(caplog):
    assert ids(build_dataloader(ToyDataset([50, 4]), max_tokens=10)) == [[1]]
    assert "skipping 1 items of split 'train' (such as 'u0': 50)" in caplog.text
    valid = TASK.get_batch_iterator(ToyDataset([50, 4, 5], training=False), max_tokens=10)
    assert ids(valid.next_epoch_itr(shuffle=False)) == [[0], [2, 1]]
    with pytest.raises(DataError, match="Raise max_tokens"):
        build_dataloader(ToyDataset([50]), max_tokens=10)


@pytest.mark.parametrize("limit", [10, (10, 2)])
def test_a_models_limit_filters_or_names_the_item(limit):
    settings = {"dataset": ToyDataset([4, 50]), "max_sentences": 9, "max_positions": limit}
    kept = TASK.get_batch_iterator(**settings, ignore_invalid_inputs=True)
    assert ids(kept.next_epoch_itr()) == [[0]]
    with pytest.raises(DataError, match="item 'u1': its length is 50"):
        TASK.get_batch_iterator(**settings)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_error_arrives_as_it_was_raised(workers):
    with pytest.raises(DataError) as raised:
        list(build_dataloader(ToyDataset([5, 5], broken=1), batch_size=1, num_workers=workers))
    message = "list.txt:7: item 'u1': is broken. Mend it."
    assert str(raised.value) == str(pickle.loads(pickle.dumps(raised.value))) == message


def test_loading_leaves_torchs_global_generator_alone():
    before = torch.get_rng_state()
    list(build_dataloader(ToyDataset([5, 5]), batch_size=1))
    assert torch.equal(before, torch.get_rng_state())


def test_a_steps_random_state_depends_on_update_and_items_alone():
    def number(utt_id, update):
        with TASK.step_state({"utt_id": [utt_id]}, update):
            return torch.rand(1).item()

    assert number("a", 1) == number("a", 1)
    assert len({number("a", 1), number("a", 2), number("b", 1)}) == 3


def test_misuse_is_explained():
    with pytest.raises(DataError, match="max_tokens or batch_size"):
        build_dataloader(ToyDataset([5]))
    with pytest.raises(DataError, match="Did you mean 'av_hubert_pretraining'"):
        load_dataset("avhubert_pretraining", ".", "train")
