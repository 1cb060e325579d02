"""What earlier releases stored still opens, and means the same."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.formats.packs.header import PACK_FORMAT
from fairseq_speech_ext.training.task import CHECKPOINT_FORMAT
from tests.stored.write import first_batch, train
from tests.stored.write_prepared import CONFIGS, first_batches
from tests.support import assert_close, assert_same, logged

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent
FOLDERS = sorted(str(path.parent.relative_to(HERE)) for path in HERE.glob("*/*/expected.pt"))
PREPARED = sorted(path.name for path in HERE.glob("prepared-*"))
CHECKPOINTS = sorted(str(path.parent.relative_to(HERE)) for path in HERE.glob("*/*/*/*_last.pt"))


def test_the_current_formats_have_samples():
    assert sum(f"pack{PACK_FORMAT}/" in name for name in FOLDERS) == 5
    assert sum(name.startswith(f"checkpoint{CHECKPOINT_FORMAT}-") for name in CHECKPOINTS) == 7


@pytest.mark.parametrize("name", FOLDERS)
def test_a_stored_pack_gives_the_same_batch(name):
    expected = torch.load(HERE / name / "expected.pt")
    batch = first_batch(Path(name).name, HERE / name, expected["config"])
    assert_close([batch], [expected["batch"]])


def relocated(name, folder):
    """A copy with its new place in its lists and records, as a user would move prepared folders."""
    shutil.copytree(HERE / name, folder)
    expected = torch.load(folder / "expected.pt")
    for path in folder.rglob("*"):
        if path.suffix in (".tsv", ".txt", ".scp", ".json"):
            path.write_text(path.read_text().replace(expected["root"], str(folder)))
    return expected


@pytest.mark.parametrize("task", CONFIGS)
@pytest.mark.parametrize("name", PREPARED)
def test_a_prepared_folder_gives_the_same_batches(name, task, tmp_path):
    expected = relocated(name, copy := tmp_path / "copy")
    batches = first_batches(task, copy / task, expected["configs"][task])
    for batch in batches:  # mel conversion's ids are paths
        batch["utt_id"] = [each.replace(str(copy), expected["root"]) for each in batch["utt_id"]]
    assert_close(batches, expected["batches"][task])


@pytest.mark.parametrize(
    ("task", "record", "fact"),
    [
        ("av_hubert_pretraining", "valid.km.origin.json", "centroids"),
        ("masked_set", "valid/origin.json", "encoder_digest"),
        ("vec2wav", "valid/origin.json", "codebook"),
    ],
)
def test_the_records_of_the_first_release_are_still_compared(task, record, fact, tmp_path):
    expected = relocated("prepared-0.1.0", copy := tmp_path / "copy")
    facts = json.loads((copy / task / record).read_text())
    (copy / task / record).write_text(json.dumps({**facts, fact: facts[fact][::-1]}))
    with pytest.raises(DataError, match=fact.partition("_")[0]):
        first_batches(task, copy / task, expected["configs"][task])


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
