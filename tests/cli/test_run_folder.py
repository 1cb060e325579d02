"""Which checkpoints `fairseq-speech train` resumes. tests/runs/test_recipes.py trains for real."""

import copy
import functools
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from omegaconf import OmegaConf

from fairseq_speech_ext import api
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.cli.train import _run_config
from fairseq_speech_ext.tools.run_folder import run_folder


@functools.cache
def composed(preset):
    """Composing takes far longer than all else here."""
    return _run_config(Namespace(preset=preset, data=Path(), overrides=[], out="", user_dir=None))


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name in ("train.tsv", "valid.tsv", "test.tsv", "train.km", "train.km2", "dict.km.txt"):
        (folder / name).write_text("1")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(data, out):
    """Return the number of the run whose checkpoint it finds, and write one if there is none."""
    started = []

    def train(*overrides, preset="av_hubert_tiny", data=data, **switches):
        cfg = copy.deepcopy(composed(preset))
        cfg.merge_with_dotlist([f"task.data={data}", f"checkpoint.save_dir={out}", *overrides])
        cfg.lr_scheduler.total_num_update = cfg.optimization.max_update  # as the presets have it
        with run_folder(cfg, **switches):
            if not (out / "checkpoint_last.pt").exists():
                started.append(cfg)
                state = {"cfg": OmegaConf.to_container(cfg), "model": {}, "run": len(started)}
                state["optimizer_history"] = [{"num_updates": 50}]
                state["extra_state"] = {"train_iterator": {"epoch": 2}}
                torch.save(state, out / "checkpoint_last.pt")
            return torch.load(out / "checkpoint_last.pt")["run"]

    return train


def test_a_run_goes_on_while_its_result_stays_the_same(train, data, tmp_path):
    assert train() == train() == train("optimization.max_update=900", "dataset.num_workers=3") == 1
    assert train("optimization.max_update=50", "checkpoint.save_interval_updates=7") == 1
    for name in ("test.tsv", "train.km2"):
        (data / name).write_text("2")
    assert train(data=shutil.copytree(data, tmp_path / "copy")) == 1
    ranks = "distributed_training.distributed_world_size=2", "optimization.update_freq=[4]"
    assert train(*ranks) == 1


@pytest.mark.parametrize(
    "change", ["optimization.lr=[0.1]", "common.seed=2", "optimization.max_update=49"]
)
def test_another_run_moves_aside_and_comes_back(train, out, change):
    assert train() == 1
    (out / "notes.txt").write_text("mine")
    assert train(change) == 2
    assert torch.load(out / "earlier/training-1/checkpoint_last.pt")["run"] == 1
    assert train(preset="av_hubert_base") == 3
    assert train() == 1 and (out / "notes.txt").exists()
    assert sorted(torch.load(path)["run"] for path in out.rglob("*.pt")) == [1, 2, 3]


@pytest.mark.parametrize("name", ["train.tsv", "valid.tsv", "train.km", "dict.km.txt"])
def test_changed_data_begins_a_new_run_unless_the_user_resumes(train, data, name):
    train()
    (data / name).write_text("2")
    assert train() == 2
    (data / name).write_text("3")
    assert train(resume=True) == train() == 2


def test_listed_media_count_as_prepare_saw_them(train, tmp_path):
    def prepare():
        words = "manifests", tmp_path / "corpus", "--out", tmp_path / "lists", "--workers", 1
        assert main(["prepare", "av_hubert_pretraining", *map(str, words)]) == 0
        return train(data=tmp_path / "lists")

    def record(split, seed):
        (folder := tmp_path / "corpus" / split).mkdir(parents=True, exist_ok=True)
        samples = np.random.default_rng(seed).uniform(-0.5, 0.5, 16000)
        soundfile.write(folder / "clip.wav", samples, 16000)

    for seed, split in enumerate(("train", "valid", "test")):
        record(split, seed)
    assert prepare() == 1
    record("test", 3)
    assert prepare() == 1
    record("train", 4)
    assert prepare() == 2


def test_the_model_to_start_from_counts_by_its_content(train, tmp_path):
    words = f"checkpoint.finetune_from_model={tmp_path}/start.pt"
    for text, run in (("a", 1), ("a", 1), ("b", 2)):
        (tmp_path / "start.pt").write_text(text)
        assert train(words) == run
    (tmp_path / "start.pt").unlink()
    assert train(words) == 2


def test_checkpoints_without_a_record_are_resumed_only_if_they_fit(train, out):
    train()
    shutil.rmtree(out / ".fairseq-speech")
    with pytest.raises(api.ConfigError, match=r"--resume .* --overwrite"):
        train(preset="av_hubert_base")
    assert train() == 1
    shutil.rmtree(out / ".fairseq-speech")
    assert train(preset="av_hubert_base", overwrite=True) == 2
    assert (out / "earlier/training-1/checkpoint_last.pt").exists()


def test_files_count_by_their_content_in_the_working_directory_too(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run, text in enumerate("ab", 1):
        Path("start.pt").write_text(text)
        assert train("checkpoint.finetune_from_model=start.pt") == run
    Path("own.py").write_text("pass")
    for run, function in enumerate(["louder", "softer"], 3):
        assert train(f"task.item_transform={tmp_path}/own.py:{function}") == run


def test_data_whose_files_are_not_found_counts_by_its_place(train, tmp_path):
    assert train(data=tmp_path / "one") == train(data=tmp_path / "one") == 1
    assert train(data=tmp_path / "other") == 2
    assert train("task.pack_dir=pack", data=tmp_path / "other") == 3
