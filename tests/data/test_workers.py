"""The workers behind fairseq's iterator: the same ones for a whole run, and none after it."""

import ctypes
import gc
import multiprocessing
import os
import random
import signal
import time
from itertools import islice

import fairseq.data
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from fairseq_speech_ext import DataError, build_dataloader
from fairseq_speech_ext.data.mixing import mix
from tests.child import in_child
from tests.resources import have_ended, holdings
from tests.support import assert_same
from tests.toy import ToyDataset, ToyTask

pytestmark = pytest.mark.integration


class Wide(ToyDataset):
    width = 20_000

    def collate(self, items):
        draws = super().collate(items)["net_input"]["draw"]
        return {"x": draws[:, None].repeat(1, self.width), "mask": draws[:, None].expand(-1, 9)}


@pytest.fixture
def task():
    task = ToyTask({"data": "/nowhere"})
    task.datasets.update(train=Wide([5] * 12), valid=Wide([5] * 12, training=False))
    yield task
    task.__dict__.clear()  # which ends its workers


@pytest.fixture
def workers():
    """The process ids of those that the test has started and that still run."""
    others = set(multiprocessing.active_children())
    return lambda: {each.pid for each in set(multiprocessing.active_children()) - others}


def iterator(task, dataset="train", epoch=1, **options):
    dataset = task.dataset(dataset) if isinstance(dataset, str) else dataset
    options = {"max_sentences": 2, "num_workers": 2, "data_buffer_size": 2, **options}
    return task.get_batch_iterator(dataset, seed=1, epoch=epoch, **options)


def expected(task, epoch):
    return list(build_dataloader(task.dataset("train"), batch_size=2, epoch=epoch))


@pytest.mark.parametrize("buffer", [0, 2])
def test_the_same_workers_serve_each_epoch_with_its_own_batches(task, workers, buffer):
    seen = set()
    for epoch in (1, 2, 7):
        batches = iterator(task, epoch=epoch, data_buffer_size=buffer).next_epoch_itr()
        assert_same(list(batches), expected(task, epoch))
        seen |= workers()
    assert len(seen) == 2


def test_the_same_workers_follow_a_mixture_to_each_epochs_choice_of_items(task, workers):
    parts, seen = [Wide([5] * 12), Wide([4] * 3)], set()
    task.datasets["train"] = mix(parts, ["large", "small"], weights=[0.5, 2], alpha=None)
    for epoch in (1, 2, 3):
        assert_same(list(iterator(task, epoch=epoch).next_epoch_itr()), expected(task, epoch))
        seen |= workers()
    assert len(seen) == 2


def test_a_users_draws_from_global_generators_repeat_on_any_workers_and_after_a_resume(task):
    class Careless(ToyDataset):
        def collate(self, items):
            return {"drawn": (random.random(), np.random.rand(), torch.rand(1).item())}

    def drawn(count, epoch=1, done=0):
        kept = iterator(task, Careless([5] * 40), epoch, num_workers=count)
        kept.load_state_dict({"epoch": epoch, "iterations_in_epoch": done})
        return [batch["drawn"] for batch in kept.next_epoch_itr()]

    whole = drawn(1)
    assert drawn(2, done=3) == whole[3:]
    assert len({value for three in whole + drawn(1, epoch=2) for value in three}) == 2 * 20 * 3


def test_the_epoch_reaches_the_workers_of_one_iterator(task):
    kept = iterator(task, max_sentences=12)
    for epoch in (1, 2):
        (batch,), view = kept.next_epoch_itr(), task.dataset("train").at_epoch(epoch)
        assert_same(batch, view.collater([view[index] for index in batch["id"].tolist()]))


@pytest.mark.parametrize("count", [0, 2])
def test_validating_on_the_training_split_in_mid_epoch_disturbs_neither(task, count):
    training = iterator(task, epoch=3, num_workers=count).next_epoch_itr()
    first = list(islice(training, 2))
    assert_same(list(iterator(task, num_workers=count).next_epoch_itr()), expected(task, 1))
    assert_same(first + list(training), expected(task, 3))


@pytest.mark.parametrize("skip", [False, True])
def test_a_resumed_epoch_goes_on_with_the_same_batches(task, skip):
    first, second = (iterator(task, epoch=3, skip_remainder_batch=skip) for _ in range(2))
    list(islice(first.next_epoch_itr(), 2))
    second.load_state_dict(first.state_dict())
    assert_same(list(second.next_epoch_itr()), expected(task, 3)[2 : 6 - skip])
    assert second.end_of_epoch()


@pytest.mark.parametrize("layouts", [[(2, 2), (3, 1), (1, 5)], [(1, 3), (2, 4), (2, 4)]])
def test_an_epoch_sees_each_item_once_although_ranks_and_batch_sizes_change(task, layouts):
    dataset, state, seen = ToyDataset([5] * 41), {"epoch": 2}, []
    for (ranks, size), steps in zip(layouts, (3, 2, None)):
        options = {"max_sentences": size, "num_shards": ranks, "num_workers": 0}
        for rank in range(ranks):
            kept = iterator(task, dataset, 2, shard_id=rank, **options)
            kept.load_state_dict(state)
            for batch in filter(None, islice(kept.next_epoch_itr(), steps)):
                seen += batch["id"].tolist()
        state = kept.state_dict()
    assert sorted(seen) == list(range(41)) and state["epoch"] == 3


def test_what_is_assigned_to_a_dataset_between_epochs_reaches_the_workers(task, workers):
    for width in (3, 4):
        task.dataset("train").width = width
        assert iterator(task).first_batch["x"].shape == (2, width)
        assert next(iterator(task).next_epoch_itr())["x"].shape == (2, width)
    assert len(workers()) == 2


def test_a_new_wrapper_for_each_epoch_leaves_no_workers_behind(task, workers):
    for first in range(3):
        (batch,) = iterator(task, Subset(task.dataset("train"), [first])).next_epoch_itr()
        assert batch["utt_id"] == [f"u{first}"] and len(workers()) == 2


def test_a_wrapper_that_we_do_not_know_gets_its_epochs_too(task, workers):
    wrapper, seen = fairseq.data.BaseWrapperDataset(task.dataset("train")), set()
    for epoch in (1, 2):
        assert_same(list(iterator(task, wrapper, epoch).next_epoch_itr()), expected(task, epoch))
        seen |= workers()
    assert len(seen) == 2


def test_workers_end_with_their_task(workers):
    task = ToyTask({"data": "/nowhere"})
    next(iterator(task, Wide([5] * 40)).next_epoch_itr())
    assert len(workers()) == 2
    del task
    gc.collect()
    assert not workers()


@pytest.fixture
def pinned(monkeypatch):
    """As if a GPU were in use. Gives the addresses of the memory that was asked for as pinned."""
    addresses, empty_like = [], torch.empty_like

    def allocate(tensor, pin_memory):
        addresses.append((result := empty_like(tensor)).data_ptr() if pin_memory else None)
        return result

    monkeypatch.setattr(torch, "empty_like", allocate)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    return addresses


@pytest.mark.parametrize("count", [0, 1])
def test_for_a_gpu_each_tensor_is_pinned_once_and_a_broadcast_one_stays_small(task, pinned, count):
    batches = list(iterator(task, num_workers=count).next_epoch_itr())
    assert_same(batches, expected(task, 1))
    assert pinned == [batch[key].data_ptr() for batch in batches for key in ("id", "x", "mask")]
    assert batches[0]["mask"].untyped_storage().nbytes() == 2 * 4


@pytest.mark.slow
def test_what_processes_hold_stays_flat_over_200_epochs_with_validation(task, workers, pinned):
    def run(epochs):
        for epoch in epochs:
            assert len(list(iterator(task, epoch=epoch, max_sentences=4).next_epoch_itr())) == 3
            next(iterator(task, "valid").next_epoch_itr())  # left early, as by --max-valid-steps
        time.sleep(0.2)
        return {pid: holdings(pid) for pid in (os.getpid(), *workers())}

    gc.disable()  # in a real run it comes seldom
    try:
        early, late = run(range(1, 21)), run(range(21, 201))
    finally:
        gc.enable()
    assert early.keys() == late.keys() and len(late) == 5
    for pid, counts in late.items():
        # How many batches are under way at once depends on timing.
        assert all(count <= early[pid][kind] + 8 for kind, count in counts.items()), (early, late)


def test_after_an_error_the_workers_are_gone_and_the_next_epoch_has_new_ones(task, workers):
    task.dataset("train").broken = 7
    for _ in range(2):
        with pytest.raises(DataError, match=r"^list.txt:7: item 'u1': is broken"):
            list(iterator(task).next_epoch_itr())
        assert not workers()


def test_workers_end_when_their_rank_is_killed_while_their_pipe_is_full(task, tmp_path):
    class Wordy(ToyDataset):
        def collate(self, items):
            return {"text": "x" * 200_000}

    def rank():
        next(iterator(task, Wordy([5] * 40), data_buffer_size=0).next_epoch_itr())
        for worker in multiprocessing.active_children():
            (tmp_path / str(worker.pid)).touch()
        os.kill(os.getpid(), signal.SIGKILL)

    assert in_child(rank)[0] == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 2 and have_ended(os.listdir(tmp_path))


def with_small_shm(function):
    """Its result in a child that has a /dev/shm of its own, of 1 MB."""

    def child():
        libc, new_mounts, new_users, private = ctypes.CDLL(None), 0x20000, 0x10000000, 0x44000
        if (
            libc.unshare(new_mounts | (new_users if os.getuid() else 0))
            or libc.mount(None, b"/", None, private, None)
            or libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=1m")
            or not os.access("/dev/shm", os.W_OK)
        ):
            return "not allowed"
        return function()

    status, result = in_child(child)
    if result == "not allowed":
        pytest.skip("needs a mount namespace of its own")
    assert status == 0
    return result


def test_batches_larger_than_dev_shm_arrive_through_every_loader(task):
    dataset = task.dataset("train")
    dataset.width = 300_000

    def widths():
        loaders = (
            iterator(task).next_epoch_itr(),
            build_dataloader(dataset, batch_size=2, num_workers=2),
            DataLoader(dataset, 2, collate_fn=dataset.collater, num_workers=2),
        )
        return [batch["x"].shape[1] for loader in loaders for batch in loader]

    assert with_small_shm(widths) == [300_000] * 18


def test_a_dev_shm_with_no_room_at_all_stops_at_once_and_says_what_to_raise(task):
    def message():
        with open("/dev/shm/filler", "wb") as filler:
            filler.write(bytes(1 << 20))
        with pytest.raises(DataError) as raised:
            next(iterator(task).next_epoch_itr())
        return str(raised.value)

    assert "--shm-size" in with_small_shm(message)
