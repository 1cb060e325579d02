"""Import paths and hooks that the first release taught. test_extending runs its whole plugin."""

import importlib
import pickle
import sys

import pytest

from fairseq_speech_ext import StopPredictionDataset, api, build_dataloader
from tests.support import assert_same

TAUGHT = {
    "core.check.inspector": "Inspector Probe",
    "core.config": "SpeechConfig SpeechTaskConfig option",
    "core.dataset": "SpeechDataset",
    "core.gan": "GanCriterion GanTask Network Phase",
    "core.model": "SpeechCriterion SpeechModel",
    "core.pack_reading": "PackSpec file_digest",
    "core.show.pictures": "Pictures",
    "core.show.tracks": "Example Film Heatmap Labels Sound Wave",
    "core.task": "SpeechTask",
    "dsp.mel": "MelSpectrogram",
    "formats.audio": "read_audio",
    "formats.table": "read_table",
}


@pytest.mark.parametrize("path", TAUGHT)
def test_an_old_path_gives_the_same_objects_as_api(path):
    module = importlib.import_module(f"fairseq_speech_ext.{path}")
    for name in TAUGHT[path].split():
        assert getattr(module, name) is getattr(api, name)


class Louder(StopPredictionDataset):
    def pack_item(self, index):
        record = super().pack_item(index)
        return {**record, "mels": record["mels"] + 1}


def test_a_subclass_can_still_change_what_pack_item_gives(miniatures):
    plain = miniatures("stop_prediction").load()
    louder = pickle.loads(pickle.dumps(Louder(plain.config, "train", training=True)))
    batches = [next(iter(build_dataloader(each, batch_size=1))) for each in (plain, louder)]
    assert (batches[0]["net_input"]["mels"] + 1).equal(batches[1]["net_input"]["mels"])


def test_an_item_that_was_rebuilt_from_its_arrays_still_collates(miniature):
    dataset = miniature.load()
    items = [dataset[index] for index in (3, 8)]
    bare = [{k: v for k, v in item.items() if k not in ("utt_id", "draw_key")} for item in items]
    assert_same(dataset.collater(bare), dataset.collater(items))


def test_modules_beside_a_task_stand_for_its_attributes(tmp_path, monkeypatch):
    (package := tmp_path / "beside").mkdir()
    (package / "__init__.py").touch()
    (package / "task.py").write_text(
        "from fairseq.tasks import TASK_REGISTRY\nclass Mine(TASK_REGISTRY['vec2wav']): pass\n"
    )
    (package / "checks.py").write_text("from .task import Mine\nINSPECTOR = 'mine'\n")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("beside.task")
    mine = sys.modules["beside.task"].Mine
    assert mine.inspector == "mine"
    assert mine.pictures is mine.__base__.pictures is not None
