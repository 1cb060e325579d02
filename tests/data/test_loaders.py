"""`build_dataloader` on several ranks and over epochs, and other people's wrappers."""

import multiprocessing
import re
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import fairseq.data
import pytest
from fairseq.data.multi_corpus_dataset import MultiCorpusDataset
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset

from fairseq_speech_ext import DataError, build_dataloader
from fairseq_speech_ext.training.registry import task_class
from tests.support import CHECKOUT, assert_same, run
from tests.toy import ToyDataset, ToyTask

WRAPPERS = {
    "fairseq's join": lambda a, b: fairseq.data.ConcatDataset([a, b], [2, 1]),
    "resampling": lambda a, b: fairseq.data.ResamplingDataset(b, size_ratio=0.6, seed=3),
    "subsample": lambda a, b: fairseq.data.SubsampleDataset(b, 0.4),
    "torch's join": lambda a, b: ConcatDataset([a, b]),
    "subset": lambda a, b: Subset(b, [17, 2, 5, -1]),
    "nested": lambda a, b: Subset(a + fairseq.data.ResamplingDataset(b), range(3, 20, 2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_gives_its_own_items_in_right_batches(miniature, wrap):
    valid, train = miniature.load("valid"), miniature.load()
    wrapper = wrap(valid, train)
    limit = 3 * int(max(train.sizes.max(), valid.sizes.max()))
    batches = list(build_dataloader(wrapper, max_tokens=limit))
    assert sorted(index for batch in batches for index in batch["id"]) == list(range(len(wrapper)))
    for batch in batches:
        items = [wrapper[index] for index in batch["id"].tolist()]
        assert batch["utt_id"] == [item["utt_id"] for item in items]
        owners = [
            train if "train" in item["utt_id"].rpartition("/")[2] else valid for item in items
        ]
        assert len(items) * max(own.size(i["id"]) for own, i in zip(owners, items)) <= limit
        if miniature.task == "stop_prediction":  # it draws nothing, so the values can be compared
            assert_same(batch["net_input"], train.collater(items)["net_input"])
    task = task_class(miniature.task)({"data": miniature.data, **miniature.config})
    assert_same(list(task.get_batch_iterator(wrapper, limit).next_epoch_itr()), batches)


def test_resampling_follows_the_epoch_and_repeats_get_fresh_draws():
    wrapper = fairseq.data.ResamplingDataset(ToyDataset([5] * 4), size_ratio=5)
    loader = build_dataloader(wrapper, batch_size=20)
    loader.set_epoch(7), wrapper.set_epoch(7)
    (batch,) = loader
    assert batch["utt_id"] == [wrapper[index]["utt_id"] for index in batch["id"]]
    assert len(batch["net_input"]["draw"].unique()) == 20


def draws(batches):
    pairs = (zip(batch["utt_id"], batch["net_input"]["draw"].tolist()) for batch in batches)
    return [pair for batch in pairs for pair in batch]


def test_a_multi_corpus_dataset_keeps_its_shares_and_never_repeats_a_draw():
    parts = OrderedDict(small=ToyDataset([5] * 2), large=ToyDataset([4] * 14))
    wrapper, seen = MultiCorpusDataset(parts, [0.5, 0.5], seed=1), []
    for epoch in (1, 2):
        loader = build_dataloader(wrapper, batch_size=4, epoch=epoch)
        assert sorted(loader.dataset.sizes) == [4] * 8 + [5] * 8
        seen += draws(loader)
    assert len({draw for _, draw in seen}) == 32


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda own: MultiCorpusDataset(OrderedDict(a=own), [1], seed=1),
        lambda own: MultiCorpusDataset(OrderedDict(a=own), [1], seed=1, batch_sample=True),
        lambda own: fairseq.data.MultiCorpusSampledDataset(OrderedDict(a=own)),
        lambda own: fairseq.data.RoundRobinZipDatasets(OrderedDict(a=own), eval_key="a"),
        lambda own: fairseq.data.SortDataset(own, [range(len(own))]),
    ],
)
def test_under_fairseqs_iterator_every_wrapper_gets_each_epochs_draws(wrap, workers):
    task, wrapper = ToyTask({"data": "/nowhere"}), wrap(ToyDataset([5] * 6))
    for epoch in (1, 2):
        iterator = task.get_batch_iterator(
            wrapper, max_sentences=2, num_workers=workers, epoch=epoch, disable_iterator_cache=True
        )
        alone = build_dataloader(ToyDataset([5] * 6), batch_size=2, epoch=epoch)
        assert sorted(draws(iterator.next_epoch_itr())) == sorted(draws(alone))
    iterator.split.loader.close()


@pytest.mark.parametrize("workers", [0, 2])
def test_each_pass_has_its_own_position_and_epoch(workers):
    dataset = ToyDataset([5] * 12)
    one, two = (draws(build_dataloader(dataset, batch_size=2, epoch=epoch)) for epoch in (1, 2))
    loader = build_dataloader(dataset, batch_size=2, num_workers=workers)
    old = iter(loader)
    first = [next(old)]
    assert draws(loader) == one
    loader.set_epoch(2)
    new = iter(loader)
    second = [next(new)]
    first.append(next(old))
    assert (draws([*second, *new]), draws([*first, *old])) == (two, one)
    assert draws(loader) == two
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(draws, [loader, loader])) == [two, two]


def test_a_wrapper_that_changes_items_is_never_bypassed():
    class Doubled(Subset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "draw": 2.0}

        __getitems__ = None

    with pytest.raises(DataError, match="cannot batch a Doubled"):
        build_dataloader(Doubled(ToyDataset([5]), [0]), batch_size=1)


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_ranks_lose_no_item_and_train_for_equally_many_steps(count, batch_size, ranks, training):
    dataset = ToyDataset([5] * count, training=training)
    shares = [
        [
            b["id"].tolist()
            for b in build_dataloader(dataset, batch_size=batch_size, rank=n, world_size=ranks)
        ]
        for n in range(ranks)
    ]
    ids = sorted(index for share in shares for batch in share for index in batch)
    assert sorted(set(ids)) == list(range(count))
    if training:
        assert len(set(map(len, shares))) == 1 and all(
            map(all, (map(len, each) for each in shares))
        )
    if not training or sum(map(len, shares)) <= count:
        assert len(ids) == count


def test_a_loader_moves_through_the_epochs_with_the_same_workers():
    dataset, others = ToyDataset([5] * 6), set(multiprocessing.active_children())
    loader, workers = build_dataloader(dataset, batch_size=2, num_workers=1), set()
    for epoch in (0, 1, 5):
        loader.set_epoch(epoch)
        assert_same(list(loader), list(build_dataloader(dataset, batch_size=2, epoch=epoch)))
        workers |= set(multiprocessing.active_children()) - others
    del loader
    assert len(workers) == 1 and not workers.pop().is_alive()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("training", "sets_epoch"), [(True, False), (True, True), (False, False)])
def test_a_training_set_that_repeats_its_epoch_warns_once(
    training, sets_epoch, workers, tmp_path, monkeypatch
):
    def note(*message):
        with open(tmp_path / "log", "a") as log:
            log.write(message[0])

    (tmp_path / "log").touch()
    monkeypatch.setattr("fairseq_speech_ext.data.dataset.logger.warning", note)
    dataset = ToyDataset([5] * 8, training=training)
    for epoch in range(4):
        if sets_epoch:
            dataset.set_epoch(epoch)
        list(DataLoader(dataset, 2, collate_fn=dataset.collater, num_workers=workers))
    assert (tmp_path / "log").read_text().count("set_epoch") == (training and not sets_epoch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ddp.py", "lit.py"])
def test_the_docs_loops_train_on_two_ranks_with_new_batches_in_each_epoch(
    name, miniatures, tmp_path
):
    page = (CHECKOUT / "docs/pytorch.md").read_text()
    scripts = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    witness = """
import os
def _witnessed(model, batch, plain=loss_of):
    with open(f"seen{os.environ['RANK']}", "a") as log:
        log.write(f"{batch['id'].tolist()} {float(batch['net_input']['x'].sum())}\\n")
    return plain(model, batch)
loss_of = _witnessed
"""
    (tmp_path / "common.py").write_text(scripts["common.py"] + witness)
    (tmp_path / name).write_text(scripts[name])
    (tmp_path / "data").symlink_to(miniatures("masked_set").data)
    run("torchrun", "--standalone", "--nproc-per-node", 2, name, cwd=tmp_path)
    dataset = miniatures("masked_set").load()
    for rank in (0, 1):
        loaders = (
            build_dataloader(dataset, batch_size=4, epoch=n, rank=rank, world_size=2)
            for n in range(3)
        )
        expected = [
            f"{b['id'].tolist()} {float(b['net_input']['x'].sum())}"
            for each in loaders
            for b in each
        ]
        assert (tmp_path / f"seen{rank}").read_text().splitlines() == expected
