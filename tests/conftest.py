import gc
import os

import pytest
import torch
from hypothesis import settings

from fairseq_speech_ext import problems
from fairseq_speech_ext.tools.sample.corpus import Sample
from tests import config_copies

pytest_plugins = ["tests.kernels.building", "tests.miniature"]
collect_ignore = ["slurm"]  # `make test-slurm` names it

# Test files run side by side, so each process keeps to one thread.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

config_copies.speed_up()
problems.RETRY_SECONDS = 0  # or every bad file costs a pause

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of torch


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """32 synthetic utterances, 8 for each voice, under a path with a space and a colon."""
    folder = tmp_path_factory.mktemp("corpus") / "my corpus: one"
    Sample(out=folder, utterances=32, workers=1).run()
    return folder


@pytest.fixture(scope="session", autouse=True)
def index_cache(tmp_path_factory):
    """The tests leave the user's own cache alone."""
    os.environ["FAIRSEQ_SPEECH_EXT_CACHE"] = str(tmp_path_factory.mktemp("index-cache"))
