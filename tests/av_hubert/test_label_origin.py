"""Cluster labels are held to their centroids and to their manifest."""

import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import pairwise_distances_argmin

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.av_hubert.data.manifest import Manifest
from fairseq_speech_ext.av_hubert.tools.features import Extractor
from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import TASK, Clips
from tests.av_hubert.commands import prepare, visible
from tests.av_hubert.published import pretrained_state, save
from tests.continuing import continuing

FIT = ("--splits", "train", "--clusters", 5)
FLAGS = f"--task {TASK} --arch av_hubert_tiny --labels km --label-rate 100 --sample-rate 25"


def load(folder, split="train"):
    return load_dataset(TASK, folder, split, labels="km", label_rate=100, sample_rate=25)


def check(folder, *more):
    return main(["check", TASK, *map(str, (folder, "--workers", 1, *more))])


def edit_lines(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = Clips(tmp_path_factory.mktemp("labelled")).write(9, 9, 9, 9).folder
    assert prepare("clusters", folder, *FIT, "--overwrite") == 0
    return folder


@pytest.fixture
def copy(labelled, tmp_path):
    return shutil.copytree(labelled, tmp_path / "copy")


def test_labels_are_the_nearest_saved_centroids(labelled):
    centroids = np.load(labelled / "centroids.km.npz")["centroids"]
    manifest = Manifest(str(labelled / "train.tsv"))
    for row, line in enumerate((labelled / "train.km").read_text().splitlines()):
        frames = Extractor().frames(manifest, row)
        assert line.split() == list(map(str, pairwise_distances_argmin(frames, centroids)))


@pytest.mark.slow
def test_another_kmeans_is_refused_until_the_centroids_are_applied(labelled, copy, tmp_path):
    checkpoint = tmp_path / "checkpoint_last.pt"
    task, _ = continuing(FLAGS, labelled, checkpoint)
    task.load_dataset("train")
    state = task.state_dict()
    torch.save({"task_state": state}, checkpoint)

    def continued():
        continuing(FLAGS, copy, checkpoint)[0].load_dataset("train")

    def restored():
        task, _ = continuing(FLAGS, copy, copy / "absent.pt")
        task.load_state_dict(state)
        task.load_dataset("train")

    uses = continued, restored, lambda: load(labelled, f"train,{copy}/train")
    assert prepare("clusters", copy, *FIT, "--seed", 2) == 0
    for use in uses:
        with pytest.raises(DataError, match=r"does not have the centroids.*--centroids"):
            use()
    assert check(labelled, "--split", f"train,{copy}/train") == 1
    assert prepare("clusters", copy, *FIT[:2], "--centroids", labelled / "centroids.km.npz") == 0
    assert (copy / "train.km").read_text() == (labelled / "train.km").read_text()
    for use in uses:
        use()


def test_a_new_split_cannot_replace_the_centroids_of_the_others(copy, capsys):
    edit_lines(shutil.copy(copy / "train.tsv", copy / "test.tsv"), lambda rows: rows[:3])
    before = visible(copy)
    assert prepare("clusters", copy, "--splits", "test", "--clusters", 5) == 1
    assert "--centroids" in capsys.readouterr().err and visible(copy) == before
    (copy / "train.km.origin.json").unlink()
    assert prepare("clusters", copy, "--splits", "test", "--clusters", 5) == 1
    np.save(copy / "bare.npy", np.load(copy / "centroids.km.npz")["centroids"])
    assert prepare("clusters", copy, "--splits", "test", "--centroids", copy / "bare.npy") == 0
    assert (copy / "train.km").read_text().startswith((copy / "test.km").read_text())


def test_centroids_of_other_features_are_refused(copy, capsys):
    layer = ("--checkpoint", save(pretrained_state()[0], copy / "base.pt"), "--layer")
    assert prepare("clusters", copy, *FIT, *layer, 1) == 0
    np.save(copy / "narrow.npy", np.ones((5, 3)))
    for name, message in [
        ("centroids.km.npz", "layer 1 of"),
        ("narrow.npy", "3 wide"),
        ("train.tsv", "holds no centroids"),
    ]:
        assert prepare("clusters", copy, *FIT[:2], *layer, 2, "--centroids", copy / name) != 0
        assert message in capsys.readouterr().err


def test_rows_that_moved_without_their_labels_are_named(copy, tmp_path):
    edit_lines(copy / "train.tsv", lambda rows: [*rows[:3], rows[4], rows[3]])
    with pytest.raises(DataError, match=r"train.km:3: item 'u3': these are not the labels"):
        load(copy)
    assert check(copy, "--clean", tmp_path / "clean") == 1
    assert len(load(tmp_path / "clean")) == 2 and check(tmp_path / "clean") == 0
    edit_lines(tmp_path / "clean/train.km", reversed)
    with pytest.raises(DataError, match="no line holds the labels"):
        load(tmp_path / "clean")


def test_rows_may_move_with_their_labels_and_files_may_be_saved_anew(copy, caplog):
    edit_lines(copy / "train.tsv", lambda rows: [rows[0], rows[3], rows[1], "new" + rows[2]])
    edit_lines(copy / "train.km", lambda lines: [lines[2], lines[0], "0 " * 35])
    for name in "train.tsv", "train.km", "train.km.origin.json":
        text = (copy / name).read_text()
        (copy / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert len(load(copy)) == 3
    assert "train.km:3: `clusters` did not write this line" in caplog.text
