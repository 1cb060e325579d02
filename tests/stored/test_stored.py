"""Packs and checkpoints that earlier releases wrote still open, and mean the same."""

import shutil
from pathlib import Path

import pytest
import torch

from fairseq_speech_ext import load_model
from fairseq_speech_ext.formats.arrays.pack import PACK_FORMAT
from fairseq_speech_ext.training.task import CHECKPOINT_FORMAT
from tests.stored.write import first_batch, train
from tests.support import assert_close, assert_same, logged

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent
FOLDERS = sorted(str(path.parent.relative_to(HERE)) for path in HERE.glob("*/*/expected.pt"))
CHECKPOINTS = sorted(str(path.parent.relative_to(HERE)) for path in HERE.glob("*/*/*/*_last.pt"))


def test_the_current_formats_have_samples():
    assert sum(f"pack{PACK_FORMAT}/" in name for name in FOLDERS) == 5
    assert sum(name.startswith(f"checkpoint{CHECKPOINT_FORMAT}-") for name in CHECKPOINTS) == 7


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stored_pack_gives_the_same_batch(name):
    expected = torch.load(HERE / name / "expected.pt")
    batch = first_batch(Path(name).name, HERE / name, expected["config"])
    assert_close([batch], [expected["batch"]])


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_stored_checkpoint_loads_whole_and_trains_on(name, tmp_path):
    folder, model = (HERE / name).parent, Path(name).name
    path = folder / model / "checkpoint_last.pt"
    assert_same(dict(load_model(path).state_dict()), dict(torch.load(path)["model"]))
    expected = torch.load(folder / "expected.pt")["models"][model]
    output = train(shutil.copytree(folder, tmp_path / "copy"), model, expected["flags"], updates=2)
    assert "Loaded checkpoint" in output
    assert logged(output, "train_loss")[-1] == pytest.approx(expected["next_loss"], rel=1e-2)
