"""Batches arrive from workers whole, and stay so while the workers reuse their memory."""

import multiprocessing
import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.data.shared_memory import empty_array
from tests.resources import slabs
from tests.support import assert_same
from tests.toy import ToyDataset

pytestmark = pytest.mark.integration


class Varied(ToyDataset):
    def collate(self, items):
        first = items[0]["id"]
        large = torch.arange(40_000 + 9_001 * (first % 5), dtype=torch.float32) + first
        return {
            "net_input": {"large": large, "view": large[3::2], "bytes": large.to(torch.uint8)[1:]},
            "others": [large[:6].bfloat16().view(2, 3).T, large > 50_000, torch.tensor(first)],
            "mask": large[:4, None].clone().expand(4, 100_000),
            "odd": (None, "text", torch.zeros(0, 3)),
        }


def test_kept_batches_and_views_survive_those_that_follow():
    expected = list(build_dataloader(Varied([5] * 60), batch_size=1))
    kept, views = {}, {}
    for number, batch in enumerate(build_dataloader(Varied([5] * 60), batch_size=1, num_workers=2)):
        assert type(batch) is dict and batch["mask"].stride() == (1, 0)
        assert_same(batch, expected[number])
        if number % 7 == 0:
            kept[number] = batch
        if number % 5 == 0:
            views[number] = batch["net_input"]["large"][10:].numpy()
    assert_same(kept, {number: expected[number] for number in kept})
    for number, view in views.items():
        assert_same(torch.from_numpy(view), expected[number]["net_input"]["large"][10:])


def test_a_forked_child_keeps_its_batch_while_the_parent_loads_on():
    context = multiprocessing.get_context("fork")
    batches = iter(build_dataloader(Varied([5] * 80), batch_size=1, num_workers=1))
    batch, has_loaded = next(batches), context.Event()
    expected = batch["net_input"]["large"].clone()

    def compare():
        has_loaded.wait(60)
        os._exit(not batch["net_input"]["large"].equal(expected))

    (child := context.Process(target=compare)).start()
    for batch in batches:
        assert batch["net_input"]["large"][0] == batch["id"]
    has_loaded.set()
    child.join()
    assert child.exitcode == 0


def slab_at(address):
    return next(inode for span, inode in slabs().items() if address in span)


class Placed(ToyDataset):
    def collate(self, items):
        x = torch.from_numpy(empty_array([30_000], np.dtype("f4"))).fill_(items[0]["id"])
        return {"x": x, "slab": slab_at(x.data_ptr())}


@pytest.mark.slow
def test_a_batch_is_written_where_the_main_process_reads_it_and_that_memory_is_reused():
    before, written = len(slabs()), set()
    for batch in build_dataloader(Placed([5] * 100), batch_size=1, num_workers=1):
        assert (batch["x"] == batch["id"]).all()
        written.add(batch["slab"])
        assert batch["slab"] == slab_at(batch["x"].data_ptr())
    del batch
    assert len(written) <= 16 and len(slabs()) <= before


@pytest.mark.slow
def test_a_reader_may_keep_every_batch_without_a_descriptor_for_each():
    before = len(os.listdir("/proc/self/fd"))
    kept = list(build_dataloader(Placed([5] * 150), batch_size=1, num_workers=1))
    assert all((batch["x"] == batch["id"]).all() for batch in kept)
    assert len(os.listdir("/proc/self/fd")) < before + 10


def test_a_batch_that_cannot_be_sent_is_an_error_and_no_hang():
    class Unsendable(ToyDataset):
        def collate(self, items):
            return {"function": lambda: None}

    dataset = Unsendable([5])
    with pytest.raises(RuntimeError, match=r"could not send its batch.*lambda"):
        list(DataLoader(dataset, collate_fn=dataset.collater, num_workers=1, timeout=60))


def test_a_large_array_takes_the_memory_of_one_that_is_freed_and_of_no_other():
    def large():
        return torch.from_numpy(empty_array([5 << 20], np.dtype("f4")))

    view = large()[1:]
    address, other = view.untyped_storage().data_ptr(), large()
    assert other.data_ptr() != address
    del view
    assert large().data_ptr() == address
