"""One form of item: it is self-contained, and lazy only until someone looks."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from fairseq.data import ConcatDataset
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from fairseq_speech_ext.data.collation import Item, pad_batch
from fairseq_speech_ext.formats.arrays.fields import FileField, LazyArray
from tests.support import assert_same
from tests.toy import ToyDataset


def test_another_dataset_collates_an_item_as_its_own_does(miniature):
    valid, train = miniature.load("valid"), miniature.load()
    train.set_epoch(3)
    joined = ConcatDataset([valid, train])  # whose collater is that of `valid`
    own = train.collater(train.__getitems__([2, 17]))
    assert own["utt_id"] == [train.utt_id(2), train.utt_id(17)]
    assert_same(joined.collater([joined[5 + 2], joined[5 + 17]]), own)
    assert_same(valid.collater(train.__getitems__([2, 17])), own)


def test_a_collater_of_ones_own_sees_what_indexing_gives(miniature):
    dataset = miniature.load()
    for look in (dict, copy.copy, lambda item: pickle.loads(pickle.dumps(item))):
        (items,) = DataLoader(dataset, batch_sampler=[[1, 6]], collate_fn=list)
        assert_same(list(map(look, items)), [dataset[1], dataset[6]])


@pytest.mark.parametrize(
    "look",
    [
        lambda item: item.get("x"),
        lambda item: item.pop("x"),
        lambda item: item.setdefault("x"),
        lambda item: {**item}["x"],
        lambda item: (item | {})["x"],
        lambda item: item.copy()["x"],
        lambda item: next(iter(item.values())),
        lambda item: dict(item.items())["x"],
    ],
)
def test_no_way_of_looking_shows_a_lazy_array(look):
    assert look(Item(x=LazyArray((2,), lambda out, window: out.fill(7)))).tolist() == [7, 7]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 6), st.booleans()), min_size=1))
def test_padding_equals_torchs_on_either_axis_lazy_or_not(parts):
    arrays = [np.random.default_rng(n).random((10, 3), np.float32) for n in range(len(parts))]
    windows = [range(start, start + count) for start, count, _ in parts]
    expected = pad_sequence([torch.tensor(a[w]) for a, w in zip(arrays, windows)], True, -1.0)
    for axis in (0, -1):
        given = [array.T if axis else array for array in arrays]
        for position, (array, (_, _, is_lazy)) in enumerate(zip(given, parts)):
            if is_lazy:
                read = lambda window, array=array, axis=axis: array.take(window, axis)  # noqa: E731
                given[position] = FileField(array.shape, read, axis=axis)
        batch = pad_batch(given, windows=windows, axis=axis, fill=-1)
        assert_same(batch.transpose(1, 2) if axis else batch, expected)


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_epoch_reaches_workers_that_stay_alive(start):
    dataset = ToyDataset([5] * 4)
    options = {"batch_size": 2, "collate_fn": dataset.collater}
    loader = DataLoader(
        dataset, num_workers=1, persistent_workers=True, multiprocessing_context=start, **options
    )
    seen = []
    for epoch in (1, 2):
        dataset.set_epoch(epoch)
        seen.append(list(loader))
        assert_same(seen[-1], list(DataLoader(dataset, **options)))
    assert not seen[0][0]["net_input"]["draw"].equal(seen[1][0]["net_input"]["draw"])


def test_a_copy_or_a_child_process_has_an_epoch_of_its_own():
    dataset = ToyDataset([5])
    dataset.set_epoch(4)
    for other in (copy.copy(dataset), copy.deepcopy(dataset)):
        assert other.epoch == 4
        other.set_epoch(5)
    child = multiprocessing.get_context("fork").Process(target=dataset.set_epoch, args=(6,))
    child.start(), child.join()
    assert (child.exitcode, dataset.epoch) == (0, 4)
