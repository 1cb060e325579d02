import copy
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.utils.data._utils.pin_memory import pin_memory

from fairseq_speech_ext import DataError, MaskedSetDataset, build_dataloader
from fairseq_speech_ext.problems import ConfigError
from tests.masked_set.files import frames, load, write_split
from tests.support import assert_same


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets") / "my data: one"
    write_split(root / "valid", [20] * 7)
    return write_split(root / "train", range(16, 56))


def epoch_of(dataset, epoch=1, **options):
    return list(build_dataloader(dataset, batch_size=5, epoch=epoch, **options))


def test_a_set_is_distinct_frames_divided_by_ten(data):
    dataset = load(data)
    x = dataset[30]["x"].numpy()
    rows = np.rint(x[:, 0] * 10).astype(int)
    assert isinstance(dataset, MaskedSetDataset)
    assert len(set(rows)) == 16 and list(rows) != sorted(rows)
    assert np.array_equal(x, frames(46, seed=30)[rows] / np.float32(10))


def test_every_frame_is_equally_likely_in_every_place(data):
    dataset = load(data, feature_scale=1)
    rows = np.array([dataset.at_epoch(e)[8]["x"][:, 0].long().numpy() for e in range(600)])
    for place in (0, 15):
        assert chisquare(np.bincount(rows[:, place], minlength=24)).pvalue > 0.001


def test_batch_layout(data):
    batch = epoch_of(load(data))[0]
    x, b, m = (batch["net_input"][key] for key in "xbm")
    assert batch.keys() == {"id", "utt_id", "net_input"}
    assert batch["utt_id"] == [f"u{index:02d}" for index in batch["id"]]
    assert {(t.shape, t.dtype) for t in (x, b, m)} == {((5, 16, 6), torch.float32)}
    assert (m == 1).all() and (b == b[..., :1]).all() and b.unique().tolist() == [0, 1]
    assert x[b == 0].any()


@given(st.lists(st.integers(0, 39), min_size=1, max_size=6))
def test_reading_into_the_batch_equals_stacking_items(data, indices):
    dataset = load(data)
    items = [dataset[index] for index in indices]
    batch = dataset.collater(dataset.at_epoch(dataset.epoch).__getitems__(indices))
    assert_same(batch, dataset.collater(items))
    for key in "xb":
        assert torch.equal(batch["net_input"][key], torch.stack([item[key] for item in items]))


def test_later_batches_never_overwrite_a_kept_view(data):
    views, copies = [], []
    for batch in build_dataloader(load(data), batch_size=2):
        if len(copies) < 5:
            views.append(batch["net_input"]["x"][1].numpy()[3:])
            copies.append(views[-1].copy())
    assert np.array_equal(views, copies)


def test_masks_survive_pinning_and_workers_on_a_gpu_machine(data, monkeypatch):
    dataset = load(data)
    plain = dataset.collater([dataset[0]])["net_input"]["b"]
    with pytest.raises(RuntimeError, match="single memory location"):  # what pinning does
        torch.empty_strided(plain.shape, plain.stride()).copy_(plain)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    mask = pickle.loads(pickle.dumps(dataset.collater([dataset[0]])))["net_input"]["b"]
    assert torch.equal(pin_memory(mask), plain) and mask.stride(-1) == 0
    assert type(mask * 2) is torch.Tensor


SAVERS = {
    "float16.pt": lambda a, path: torch.save(torch.tensor(a).half(), path),
    "bfloat16.pt": lambda a, path: torch.save(torch.tensor(a).bfloat16(), path),
    "float64.PT": lambda a, path: torch.save(torch.tensor(a).double(), path),
    "batch of one.pt": lambda a, path: torch.save(torch.tensor(a)[None], path),
    "slice.pt": lambda a, path: torch.save(torch.tensor(np.r_[a[:3], a])[3:], path),
    "transposed.pt": lambda a, path: torch.save(torch.tensor(a.T.copy()).T, path),
    "with gradient.pt": lambda a, path: torch.save(torch.tensor(a, requires_grad=True), path),
    "torch 1.5.pt": lambda a, path: torch.save(
        torch.tensor(a), path, _use_new_zipfile_serialization=False
    ),
    "float16.npy": lambda a, path: np.save(path, a.astype("f2")),
    "float64.npy": lambda a, path: np.save(path, a.astype("f8")),
    "big-endian.npy": lambda a, path: np.save(path, a.astype(">f2")),
    "fortran.npy": lambda a, path: np.save(path, np.asfortranarray(a)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_of_saving_gives_the_same_item(tmp_path, name):
    expected = load(write_split(tmp_path / "plain" / "train", [30], width=5))[0]
    (tmp_path / "train" / "speaker").mkdir(parents=True)
    SAVERS[name](frames(30, 5), tmp_path / "train" / "speaker" / name)
    dataset = load(tmp_path)
    assert_same(dataset[0], {**expected, "utt_id": name.rpartition(".")[0]})
    assert np.array_equal(dataset.read_utterance(0), frames(30, 5))


def test_only_drawn_rows_are_looked_at(tmp_path):
    expected = load(write_split(tmp_path / "train", [40]))[0]
    drawn = (expected["x"][:, 0] * 10).round().long()
    values = np.full((40, 6), np.nan, np.float32)
    values[drawn] = frames(40)[drawn]
    np.save(tmp_path / "train" / "u00.npy", values)
    assert_same(load(tmp_path)[0], expected)
    with pytest.raises(DataError, match=r"u00.npy: item 'u00': has NaN .* in frame \d"):
        load(tmp_path).at_epoch(2)[0]


def test_length_filter_follows_set_size(tmp_path, caplog):
    write_split(tmp_path / "train", [220, 256, 0, 300])
    assert [item["x"].shape for item in load(tmp_path, set_size=256)] == [(256, 6)] * 2
    assert "dropped 2 shorter than set_size=256" in caplog.text
    with pytest.raises(DataError, match="longest utterance has 300 frames"):
        load(tmp_path, set_size=301)


def test_validation_scores_every_item_with_fixed_draws(data):
    dataset = load(data, "valid")
    state = np.random.get_state()[1].copy()
    batches = epoch_of(dataset)
    assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(7))
    assert_same(batches, epoch_of(dataset, epoch=9))
    assert np.array_equal(state, np.random.get_state()[1])


def test_training_draws_by_epoch_and_seed_but_not_by_worker(data):
    dataset = load(data)
    assert_same(
        epoch_of(dataset, 2), epoch_of(pickle.loads(pickle.dumps(dataset)), 2, num_workers=2)
    )
    for other in (dataset.at_epoch(2), load(data, seed=2)):
        for key in "xb":
            assert any(not torch.equal(dataset[i][key], other[i][key]) for i in range(3))


def test_files_are_sorted_and_shuffled_fully(tmp_path):
    dataset = load(write_split(tmp_path / "train", [2] * 600, width=1), set_size=2)
    names = [dataset.utt_id(index) for index in range(600)]
    assert names == sorted(names)
    first, second = (dataset.at_epoch(epoch).ordered_indices() for epoch in (1, 2))
    assert first[:20].max() > 400 and first[:20].min() < 200
    assert set(first[:20]) != set(second[:20])
    ordered = copy.copy(dataset)
    ordered.shuffle = False
    assert ordered.ordered_indices().tolist() == list(range(600))


def test_ids_are_paths_where_file_names_repeat(tmp_path):
    for speaker in "ab":
        write_split(tmp_path / "train" / speaker, [20])
    (tmp_path / "train" / "a" / "._u00.npy").write_bytes(b"left by macOS")
    assert [load(tmp_path).utt_id(index) for index in range(2)] == ["a/u00", "b/u00"]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("odd.npy", np.zeros((20, 7)), r"odd.npy.* is 7 wide, and most of the split is 6 wide"),
        ("odd.npy", np.zeros((2, 20, 6)), r"odd.npy: has the shape \[2, 20, 6\]"),
        ("odd.npy", np.zeros(20), r"odd.npy: has the shape \[20\]"),
        ("odd.npy", np.zeros((20, 6), np.int64), "odd.npy: holds int64 values"),
        ("odd.pt", {"x": torch.zeros(20, 6)}, "odd.pt: holds a dict"),
        ("odd.pt", os.system, "odd.pt: is damaged, or holds Python objects"),
        ("u00.pt", torch.zeros(20, 6), "u00.pt: differs from u00.npy only in its suffix"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    path = write_split(tmp_path / "train", [20, 20]) / "train" / name
    np.save(path, content) if name.endswith(".npy") else torch.save(content, path)
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_a_file_that_changes_or_goes_during_a_run_is_named(tmp_path):
    dataset = load(write_split(tmp_path / "train", [20, 20]))
    os.truncate(tmp_path / "train" / "u00.npy", 200)
    os.remove(tmp_path / "train" / "u01.npy")
    with pytest.raises(DataError, match=r"u00\.npy.* has changed"):
        dataset[0]
    with pytest.raises(DataError, match=r"u01\.npy.* cannot be read"):
        dataset[1]


def test_unknown_and_empty_splits_are_refused(data, tmp_path):
    with pytest.raises(DataError, match=r"no split 'dev'.*train, valid"):
        load(data, "dev")
    with pytest.raises(DataError, match="no such data folder"):
        load(tmp_path / "absent")
    with pytest.raises(DataError, match=r"holds no \.pt or \.npy"):
        load(write_split(tmp_path / "train", []))


@pytest.mark.parametrize(
    "config, message",
    [
        ({"mask_type": "nothing"}, "arb_expand, complete, det_expand, expand, few_expand"),
        ({"mask_type": "det_expand", "set_size": 100}, "observed_count below set_size"),
        ({"mask_type": "few_expand", "set_size": 15}, "at least 16"),
        ({"feature_scale": 0}, "positive"),
        ({"set_size": 1}, "at least 2"),
    ],
)
def test_bad_settings_stop_the_set_up(data, config, message):
    with pytest.raises(ConfigError, match=message):
        load(data, **config)


def test_the_mask_settings_reach_the_items(data):
    assert load(data, mask_type="det_expand", observed_count=5)[0]["b"][:, 0].sum() == 5
    assert {int(item["b"][:, 0].sum()) for item in load(data, mask_type="few_expand")} == {0, 1}
