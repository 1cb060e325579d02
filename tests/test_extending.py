"""Writes out the files on docs/extending.md, and runs its commands as they stand."""

import re
import shutil

import pytest
import soundfile

from tests.support import CHECKOUT, logged, run
from tests.tools.test_show import Page

TEXT = (CHECKOUT / "docs/extending.md").read_text(encoding="utf-8")
OWN_MODEL, SIXTH_DATASET, OWN_JOB = re.findall(r"```bash\n(.*?)```", TEXT, re.DOTALL)
ON_ONE_CPU = (
    'fairseq-train() { command fairseq-train "$@" --cpu --log-format json --num-workers 0; }'
)


pytestmark = pytest.mark.slow


@pytest.fixture
def work(tmp_path):
    (tmp_path / "my_plugin").mkdir()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", TEXT, re.DOTALL):
        (tmp_path / name).write_text(code, encoding="utf-8")
    return tmp_path


def shell(work, commands):
    return run("bash", "-euc", f"{ON_ONE_CPU}\n{commands}", cwd=work)


def write_clips(corpus, folder):
    """Two clips of each of the four voices are held out."""
    clips = sorted(shutil.copytree(corpus / "audio", folder).iterdir())
    rows = [f"{c.name}\t{soundfile.info(c).duration}\t{n // 8}\n" for n, c in enumerate(clips)]
    for split, own in (("train", [r for n, r in enumerate(rows) if n % 4]), ("valid", rows[::4])):
        (folder / f"{split}.tsv").write_text("".join(["path\tseconds\tlabel\n", *own]))
    return clips


def test_a_model_of_ones_own_learns_one_of_our_tasks(work, miniatures):
    (work / "data").symlink_to(miniatures("stop_prediction").data)
    losses = logged(shell(work, OWN_MODEL), "valid_loss")
    assert losses[-1] < losses[0]
    assert (work / "stops/checkpoint_last.pt").exists()


def test_a_sixth_dataset_packs_trains_and_shows(work, corpus):
    clips = write_clips(corpus, work / "clips")
    assert logged(shell(work, SIXTH_DATASET), "valid_loss")[-1] < 1  # chance is 2 bits
    assert {path.name for path in (work / "pack").glob("[!.]*")} == {"train", "valid"}
    page = Page(work / "batch.html")
    shown = [clip for clip in clips if clip.name in page.texts]
    assert len(shown) == len(page.sounds) == 4

    # Without pictures of its own it is drawn by shape, and a bad clip costs only itself.
    task = work / "my_plugin/task.py"
    task.write_text(task.read_text().replace("pictures = ClipsPictures", ""))
    shown[0].write_bytes(b"")
    assert f"skipping {shown[0]}" in shell(work, SIXTH_DATASET.splitlines()[-1])
    page = Page(work / "batch.html")
    assert [clip for clip in clips if clip.name in page.texts] == shown[1:]
    assert [attrs["alt"] for tag, attrs in page.tags if tag == "img"][1:] == ["net_input.mels"] * 3
    assert page.texts.count("target:") == 3


def test_a_job_of_ones_own_prepares_once_what_the_dataset_reads(work, corpus):
    (work / "corpus").symlink_to(corpus)
    check = SIXTH_DATASET.splitlines()[0]
    log = shell(work, OWN_JOB + OWN_JOB + check)
    assert log.count("train with classes=4") == 2
    assert re.findall(r"(\d+) done now", log) == ["32", "0"]
    assert max(soundfile.info(wav).duration for wav in (work / "clips").rglob("*.wav")) == 1.5
