"""Batches arrive from workers whole, and stay so while the workers reuse their memory."""

from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.data import shared_memory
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


def test_a_slab_is_reused_once_its_large_tensors_are_freed(monkeypatch):
    monkeypatch.setattr(shared_memory, "_slabs", [])

    def carry():
        sent = shared_memory.WorkerBatch(id=torch.tensor([1]), x=torch.ones(100_000))
        return ForkingPickler.loads(ForkingPickler.dumps(sent))

    ids = [carry()["id"] for _ in range(5)]
    assert (len(ids), len(shared_memory._slabs)) == (5, 1)
    whole = [carry() for _ in range(3)]
    assert (len(whole), len(shared_memory._slabs)) == (3, 3)
