import shutil

import pytest

from fairseq_speech_ext.cli.main import main
from tests.support import hydra_train


@pytest.fixture(scope="session")
def recordings(corpus, tmp_path_factory):
    """Twelve of the corpus's recordings, in a folder for each speaker."""
    folder = tmp_path_factory.mktemp("recordings") / "it's my: audio"
    for path in sorted((corpus / "audio").iterdir())[2:26:2]:
        speaker, _, number = path.name.rpartition("_")
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / speaker / f"take {number}")
    return folder


@pytest.fixture(scope="session")
def prepared(recordings, tmp_path_factory):
    data = tmp_path_factory.mktemp("prepared") / "my data: one"
    flags = ["--out", str(data), "--encoder", "mel", "--clusters", "16", "--valid-every", "4"]
    assert main(["prepare", "vec2wav", str(recordings), *flags]) == 0
    return data


@pytest.fixture(scope="session")
def trained(prepared, tmp_path_factory):
    """The checkpoint and the log of a short run whose data folder is gone."""
    work = tmp_path_factory.mktemp("trained")
    shutil.copytree(prepared, work / "data")
    settings = ["optimization.max_update=24", "task.batch_frames=400", "common.log_interval=1"]
    settings += ["dataset.validate_interval_updates=4", "criterion.crop_max_frames=16"]
    log = hydra_train("vec2wav_tiny", work / "data", work / "model", *settings)
    shutil.rmtree(work / "data")
    return work / "model" / "checkpoint_last.pt", log
