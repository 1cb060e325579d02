"""`fairseq-speech train`, and the configs that it makes from presets."""

import io
import json
import logging
import sys

import pytest
import torch

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.cli.progress import TrainingProgress
from fairseq_speech_ext.tools.presets import compose_preset, find_preset, parse_hydra_overrides
from tests.support import assert_same, hydra_train, logged, run

PRESET = "stop_predictor_tiny"
SMALL = "common.cpu=true", "model.model_dim=4", "task.max_mel_frames=80"
PLUGIN = """
from fairseq.tasks import TASK_DATACLASS_REGISTRY, TASK_REGISTRY, register_task

@register_task("mine", dataclass=TASK_DATACLASS_REGISTRY["stop_prediction"])
class Mine(TASK_REGISTRY["stop_prediction"]):
    pass
"""
OWN_PRESET = """# @package _global_
task: {_name: mine, data: "???"}
model: {_name: stop_predictor_tiny}
criterion: {_name: stop_prediction}
optimizer: {_name: adam}
lr_scheduler: {_name: fixed}
dataset: {batch_size: 10, num_workers: 0}
optimization: {max_epoch: 2, lr: [0.001]}
distributed_training: {distributed_world_size: 1}
"""


@pytest.mark.slow
@pytest.mark.integration
def test_it_trains_and_resumes_to_the_weights_of_hydra_train(miniatures, tmp_path):
    data, out = miniatures("stop_prediction").data, tmp_path / "my run"
    command = "fairseq-speech", "train", PRESET, data, "--out", out, *SMALL
    shown = run(*command, "optimization.max_update=3")
    assert "3/3 updates" in shown and "update 3, valid: loss " in shown and "{" not in shown
    shown = run(*command, "optimization.max_update=7")
    assert "Loaded checkpoint" in shown and "4/7 updates" in shown and " left" in shown
    assert logged((out / "train.log").read_text(), "num_updates") == [1, 2, 3, 4, 5, 6, 7]
    hydra_train(PRESET, data, tmp_path, *SMALL, "optimization.max_update=7")
    ours, theirs = (torch.load(folder / "checkpoint_last.pt") for folder in (out, tmp_path))
    assert_same(ours["model"], theirs["model"])
    for section in "task", "model", "criterion", "optimizer", "lr_scheduler", "dataset":
        assert ours["cfg"][section] == theirs["cfg"][section]


@pytest.mark.slow
def test_a_plugin_brings_its_own_preset(miniatures, tmp_path):
    (tmp_path / "plugin/conf").mkdir(parents=True)
    (tmp_path / "plugin/__init__.py").write_text(PLUGIN)
    (tmp_path / "plugin/conf/own.yaml").write_text(OWN_PRESET)
    words = "train", "own", miniatures("stop_prediction").data, "--out", "run", *SMALL
    assert "2/2 epochs" in run("fairseq-speech", "--user-dir", "plugin", *words, cwd=tmp_path)
    assert "task: Mine" in (tmp_path / "run/train.log").read_text()


@pytest.mark.slow
def test_bad_data_is_named_on_the_screen_and_traced_in_the_log(tmp_path):
    shown = run("fairseq-speech", "train", PRESET, tmp_path, "--out", tmp_path / "run", status=1)
    assert "fairseq-speech: error: " in shown and "Traceback" not in shown
    assert "Traceback" in (tmp_path / "run/train.log").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stop_predictor_tin", f"Did you mean '{PRESET}'?"),
        (f"{PRESET} max_update=3", "Did you mean 'optimization.max_update'?"),
        (f"{PRESET} model.modle_dim=3", "Did you mean 'model.model_dim'?"),
        (f"{PRESET} optimization.max_update=many", "optimization.max_update: Value 'many'"),
        (f"{PRESET} checkpoint.save_dir=other", "sets checkpoint.save_dir itself"),
    ],
)
def test_misuse_is_named_before_anything_is_written(words, message, tmp_path, capsys):
    preset, *overrides = words.split()
    assert main(["train", preset, str(tmp_path), "--out", str(tmp_path / "run"), *overrides]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_overrides_need_no_plus_and_no_quotes():
    pairs = "model.sim_type=dot +model.dropout=0.25 pack_dir=données(1) modalities=audio,video"
    overrides = parse_hydra_overrides([*pairs.split(), "optimization.lr=[1e-3]"])
    config = compose_preset(find_preset("av_hubert_tiny"), overrides)
    assert (config.model.sim_type, config.model.dropout) == ("dot", 0.25)
    assert (config.task.pack_dir, config.task.modalities) == ("données(1)", "audio,video")
    assert list(config.optimization.lr) == [0.001]


def test_a_terminal_gets_one_line_that_moves(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    progress = TrainingProgress(max_update=40, max_epoch=0)
    for updates in (10, 20):
        stats = json.dumps({"epoch": 1, "loss": "0.5", "wall": "1", "num_updates": str(updates)})
        record = {"name": "train_inner", "module": "progress_bar", "msg": stats}
        progress.handle(logging.makeLogRecord(record))
    progress.close()
    assert "50% 20/40 updates" in terminal.getvalue() and terminal.getvalue().count("\n") == 1
