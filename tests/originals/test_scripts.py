"""The migration page's names, and the three smaller adapters."""

import re

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError, originals
from fairseq_speech_ext.originals import masked_set, mel_conversion, stop_prediction
from tests.miniature import write_miniature
from tests.support import CHECKOUT, assert_same


def test_the_migration_page_lists_names_that_exist():
    page = (CHECKOUT / "docs/migrating.md").read_text()
    for module in originals.__all__:
        (names,) = re.findall(rf"^\| `{module}` \| (.*?) \|", page, re.M)
        assert set(re.findall(r"\w+", names)) <= set(getattr(originals, module).__all__)


def one_pass(dataset):
    dataset.initialize()
    return [dataset.next_batch() for _ in range(dataset.num_batches)]


def test_training_sets_are_scaled_frames_of_their_files_and_drawn_anew(miniatures):
    data = miniatures("masked_set").data
    np.random.seed(1)
    dataset = masked_set.Dataset("train", 6, 16, b"expand", data=data)
    assert (dataset.size, dataset.num_batches, dataset.dimension) == (20, 3, 6)
    first, second = one_pass(dataset), one_pass(dataset)
    np.random.seed(1)
    np.testing.assert_equal(one_pass(dataset), first)
    assert list(first[0]["f"]) != list(second[0]["f"])
    for batch in first:
        assert batch["b"].shape == (6, 16, 6) and batch["m"].all() and 0 < batch["b"].mean() < 1
        assert batch["b"].flags.c_contiguous
        for x, name in zip(batch["x"], batch["f"]):
            stored = np.load(data / "train" / f"{name.decode()}.npy") / np.float32(10)
            assert len({*map(tuple, x)} & {*map(tuple, stored)}) == 16


def test_evaluation_finds_librispeechs_folder_and_gives_every_set_alike(tmp_path):
    write_miniature("masked_set", tmp_path)
    (tmp_path / "valid").rename(tmp_path / "dev-clean")
    dataset = masked_set.Dataset("valid", 2, 16, "arb_expand", data=tmp_path)
    batches = one_pass(dataset)
    assert [len(batch["f"]) for batch in batches] == [2, 2, 1]
    np.testing.assert_equal(one_pass(dataset), batches)
    with pytest.raises(DataError, match="Call initialize"):
        dataset.next_batch()
    with pytest.raises(DataError, match="unknown split 'dev'"):
        masked_set.Dataset("dev", 2, 16, "arb_expand", data=tmp_path)


def test_a_generated_mask_is_like_its_set():
    x = np.ones((200, 4), np.float32)
    first, second = (masked_set.generate_mask(x, name) for name in ("det_expand", b"det_expand"))
    assert first.dtype == x.dtype and first.sum(0).tolist() == [100] * 4 and (first != second).any()
    with pytest.raises(DataError, match="Did you mean 'expand'"):
        masked_set.generate_mask(x, "expnd")


@pytest.fixture
def lines(miniatures):
    folder = miniatures("mel_conversion").data
    return [f"{folder}/{line}" for line in (folder / "valid_list.txt").read_text().splitlines()]


def test_validation_mels_are_the_tasks_with_zero_padding(miniatures, lines):
    ours = miniatures("mel_conversion").load("valid", max_mel_length=192, pad_value=0)
    expected = ours.collater([ours[index] for index in range(5)])["net_input"]
    saved_on_windows = [f"\ufeff{lines[0]}\r\n", *(f"{line}\n" for line in lines[1:]), "\n", ""]
    (batch,) = mel_conversion.build_dataloader(saved_on_windows, True, 8, 0)
    keys = "mel", "label", "ref_mel", "ref2_mel", "ref_label"
    assert_same(list(batch[:5]), [expected[key] for key in keys])
    assert batch[5].shape == batch[6].shape == (5, 16) and not torch.equal(*batch[5:])
    with pytest.raises(DataError, match=r"data_list:2: .*path\|speaker"):
        mel_conversion.MelDataset([lines[0], "clip.wav"])


def test_workers_draw_anew_in_each_pass_and_repeat_with_a_seed(lines):
    def passes():
        torch.manual_seed(1)
        loader = mel_conversion.build_dataloader(lines[:1] * 3, batch_size=2)
        return [batch[0] for _ in range(2) for batch in loader]

    first, second = passes()
    assert not torch.equal(first, second) and not torch.equal(*first)
    assert_same([first, second], passes())


@pytest.mark.parametrize(("option", "slots"), [(None, 2000), (4, 500), (3, 666)])
def test_stop_labels_mark_the_slots_of_their_offsets(miniatures, option, slots):
    folder = miniatures("stop_prediction").data / "valid"
    opt = {"path": f"{folder}/", "mode": "stop_prediction", "label_compaction": option}
    item = stop_prediction.StopPredictionDataset(opt)[0]
    assert item.pop("mels").shape == (80, 2000)
    for labels, (offset,) in zip(item.values(), torch.load(folder / "valid00_se.pth")):
        assert (labels.shape, labels.dtype) == ((slots,), torch.int64)
        assert labels.nonzero().tolist() == [[offset // (256 * (option or 1))]]
