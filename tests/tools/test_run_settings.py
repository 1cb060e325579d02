"""With a preset or a checkpoint, the commands that read data see what training sees."""

import json

import pytest
import torch

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.tools.run_settings import RunSettings
from fairseq_speech_ext.tools.show.preview import load_preview
from tests.support import USER_DIR, assert_same, run

pytestmark = pytest.mark.slow

AV = "av_hubert_pretraining"
RUNS = {
    AV: ("av_hubert_tiny", {"task.label_rate": 25, "dataset.max_tokens": 120}),
    "vec2wav": ("vec2wav_tiny", {"task.batch_frames": 400, "task.min_num_frames": 0}),
}
SAVING = """
import torch
from fairseq_speech_ext.training.registry import speech_tasks

for task in speech_tasks().values():
    def train_step(self, sample, *more, step=task.train_step, **keys):
        with open("updates", "a") as updates:
            updates.write(".")
            torch.save(sample, f"train{updates.tell()}.pt")
        return step(self, sample, *more, **keys)

    def valid_step(self, sample, *more, step=task.valid_step, **keys):
        torch.save(sample, "valid.pt")
        return step(self, sample, *more, **keys)

    task.train_step, task.valid_step = train_step, valid_step
"""


@pytest.mark.parametrize("task", RUNS)
def test_show_draws_the_batch_that_fairseq_trains_on(task, miniatures, tmp_path, capsys):
    data, (preset, keys) = miniatures(task).data, RUNS[task]
    keys = {**keys, "common.seed": 7, "optimization.max_epoch": 2, "checkpoint.save_interval": 2}
    keys["dataset.validate_interval"] = 2
    (tmp_path / "saving").mkdir()
    (tmp_path / "saving/__init__.py").write_text(SAVING)
    pairs = [f"{key}={value}" for key, value in keys.items()]
    words = [*pairs, f"task.data='{data}'", "common.user_dir=saving", "common.cpu=true"]
    run(
        "fairseq-hydra-train",
        "--config-dir",
        USER_DIR / "conf",
        "--config-name",
        preset,
        *words,
        cwd=tmp_path,
    )
    checkpoint = tmp_path / "checkpoints/checkpoint_last.pt"
    count = len((tmp_path / "updates").read_text()) // 2
    assert count > 1
    for settings in (
        RunSettings(task, {"data": data}, preset=preset, overrides=pairs),
        RunSettings(task, {"data": data}, checkpoint=checkpoint),
    ):
        for epoch, number in ((1, 1), (2, count)):
            expected = torch.load(tmp_path / f"train{(epoch - 1) * count + number}.pt")
            assert_same(load_preview(settings, number=number, epoch=epoch).batch, expected)
        last = int(load_preview(settings, "valid").place.split()[-1])
        assert_same(
            load_preview(settings, "valid", number=last).batch, torch.load(tmp_path / "valid.pt")
        )

    common = [task, str(data), "--checkpoint", str(checkpoint)]
    assert main(["pack", *common, "--out", str(tmp_path / "pack"), "--workers", "1"]) == 0
    assert (
        main(["bench", *common, f"pack_dir={tmp_path}/pack", "--workers=0", "--seconds=.01"]) == 0
    )
    capsys.readouterr()
    assert main(["check", *common, f"pack_dir={tmp_path}/pack", "--json", "--workers=1"]) == 0
    assert json.loads(capsys.readouterr().out)["assumed"] == {}

    state = torch.load(checkpoint, weights_only=False)
    state["cfg"]["task"]["item_transform"] = "os:abort"
    torch.save(state, checkpoint)
    assert main(["show", *common, "--out", str(tmp_path / "a.png")]) == 2
    assert "may not run code" in capsys.readouterr().err


def test_check_finds_what_the_preset_would_meet(miniatures, capsys):
    words = [
        "check",
        AV,
        str(miniatures(AV).data),
        "--workers=1",
        "--config-name",
        "av_hubert_tiny",
    ]
    assert main([*words, "label_rate=25"]) == 0
    assert main(words) == 1
    assert "at label_rate=100" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--config-name", "av_hubert_tny"], "Did you mean 'av_hubert_tiny'?"),
        (["--config-name", "vec2wav"], "is for the task 'vec2wav'"),
        (["--config-name", "av_hubert_tiny", "--checkpoint", "a.pt"], "no effect beside"),
        (["dataset.max_tokens=3"], "needs --config-name"),
        (["--config-name", "av_hubert_tiny", "dataset.max_token=3"], "'dataset.max_tokens'?"),
    ],
)
def test_misuse(words, message, capsys):
    assert main(["check", AV, "data", *words]) == 2
    assert message in capsys.readouterr().err
