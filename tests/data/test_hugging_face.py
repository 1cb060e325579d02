"""Hugging Face's `Trainer` over our datasets."""

import re

import pytest
import torch

from fairseq_speech_ext import DataError
from tests.support import CHECKOUT, assert_same

pytestmark = pytest.mark.slow
pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def forward(self, **batch):
        self.batches.append(batch)
        return {"loss": self.weight**2}


def train(dataset, collater, folder):
    arguments = transformers.TrainingArguments(folder, num_train_epochs=2, use_cpu=True)
    model = Recorder()
    transformers.Trainer(model, arguments, collater, dataset).train()
    return model.batches


def test_its_defaults_give_whole_batches_with_each_epochs_draws(miniature, tmp_path):
    dataset, reference = miniature.load(), miniature.load()
    batches = train(dataset, dataset.collater, tmp_path)
    assert len(batches) == 6
    for number, batch in enumerate(batches):
        reference.set_epoch(number // 3)
        assert_same(batch, reference.collater([reference[index] for index in batch["id"].tolist()]))


def test_items_that_it_strips_inside_a_wrapper_name_the_remedy(miniatures, tmp_path):
    dataset = miniatures("masked_set").load()
    with pytest.raises(DataError, match="remove_unused_columns=False"):
        train(torch.utils.data.ConcatDataset([dataset]), dataset.collater, tmp_path)


def test_the_docs_example_trains(miniatures, tmp_path, monkeypatch):
    page = (CHECKOUT / "docs/pytorch.md").read_text()
    scripts = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "common.py").write_text(scripts["common.py"])
    (tmp_path / "data").symlink_to(miniatures("masked_set").data)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    exec(scripts["hf.py"], names := {})
    assert names["trainer"].state.global_step == 9 and names["data"].epoch == 2
