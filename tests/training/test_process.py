"""Other people's code in a process that uses the package."""

import sys

import pytest

from tests.av_hubert.published import pretrained_state, save
from tests.support import CHECKOUT, run

STORED = next((CHECKOUT / "tests/stored").glob("*/*/vec2wav/checkpoint_last.pt"))
SCRIPT = """
import argparse, logging, pickle, sys
import torch

torch.serialization.add_safe_globals([argparse.Namespace])
import fairseq_speech_ext

logging.basicConfig(format="mine: %(message)s", level=logging.INFO)
logging.info("my own format")

from fairseq import checkpoint_utils, utils
from fairseq.data import TokenBlockDataset
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer
from fairseq_speech_ext.vec2wav.data.vq_wav2vec import VqWav2Vec

def parts():
    return Trainer.train_step, Trainer._fp_convert_sample, utils.move_to_cuda

published, stored, theirs = sys.argv[1:]
before, allowed = parts(), set(torch.serialization.get_safe_globals())
fairseq_speech_ext.load_model(published)
checkpoint_utils.load_model_ensemble_and_task([stored])
checkpoint_utils.load_model_ensemble_and_task([published])
try:
    VqWav2Vec(stored)
except fairseq_speech_ext.DataError:
    pass
assert set(torch.serialization.get_safe_globals()) == allowed >= {argparse.Namespace}
assert parts() == before and checkpoint_utils.PathManager is PathManager
try:
    torch.load(published)
except pickle.UnpicklingError:
    print("torch still refuses a dictionary")

task = {"_name": "translation", "unknown": 1}
history = [{"lr_scheduler_state": {}}]
torch.save({"cfg": {"task": task}, "optimizer_history": history, "extra_state": {}}, theirs)
assert checkpoint_utils.load_checkpoint_to_cpu(theirs)["cfg"].task == task

lines = [torch.tensor([5, 2]), torch.tensor([6, 7, 2])]
assert TokenBlockDataset(lines, [2, 3], None, 1, 2, break_mode="eos")[1].tolist() == [6, 7, 2]
"""


@pytest.mark.slow
def test_importing_and_loading_leave_torch_fairseq_and_logging_as_they_were(tmp_path):
    published = save(pretrained_state()[0], tmp_path / "published.pt")
    paths = published, STORED, tmp_path / "theirs.pt"
    printed = run(sys.executable, "-c", SCRIPT, *paths, fresh=True)
    assert "mine: my own format" in printed and "torch still refuses a dictionary" in printed


def test_hydra_shows_an_error_in_a_process_that_never_imported_the_package():
    # fairseq's launcher imports it only in the ranks, whose errors it raises again.
    script = "from hydra._internal.utils import run_and_report\n"
    script += "def rank(): raise ValueError('our ' + 'message')\n"
    script += "def run_job(): rank()\n"
    printed = run(sys.executable, "-c", script + "run_and_report(run_job)", fresh=True, status=1)
    assert "ValueError: our message" in printed and "TypeError" not in printed
