"""The commands of docs/clusters.md, with options added that make them small and use CPUs."""

import re
import shlex
import shutil

import numpy as np
import pytest
import torch

from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.formats.cache import cache_folder
from tests.av_hubert.crops.faces import save_video, scene
from tests.support import CHECKOUT, assert_same

ON_CPUS = "--size", "tiny", "--processes", "1", "common.cpu=true"


def documented(start):
    """The words of the page's command that starts like this."""
    page = (CHECKOUT / "docs/clusters.md").read_text().replace("\\\n", "")
    return shlex.split(re.search(f"^{re.escape(start)}.*", page, re.MULTILINE)[0])


@pytest.fixture
def home(tmp_path):
    """Where the user gives the commands."""
    (tmp_path / "recipes").symlink_to(CHECKOUT / "recipes")
    return tmp_path


def logs(folder):
    return "\n".join(path.read_text()[-3000:] for path in folder.rglob("*") if is_log(path))


def is_log(path):
    return path.suffix in (".log", ".out")


def test_a_job_on_two_nodes_that_is_requeued_in_mid_epoch_ends_as_one_left_alone(
    cluster, corpus, home
):
    (home / "corpus").symlink_to(corpus)
    prepare = documented("recipes/vec2wav/run.sh corpus exp/vec2wav --size full --stop-stage 1")
    cluster.run(*prepare, "--encoder", "mel", "--clusters", 4, cwd=home)
    *sbatch, recipe = documented("sbatch")
    small = [*ON_CPUS, "--stop-stage", "2", "criterion.crop_max_frames=8", "dataset.batch_size=2"]
    small += ["optimization.max_update=9", "checkpoint.save_interval_updates=2"]
    model = home / "exp/vec2wav/model"

    def train(*overrides):
        cluster.run(*sbatch, f"{recipe} {shlex.join([*small, *overrides])}", cwd=home)
        (job,) = cluster.wait()
        assert (job["JobState"], job["NumNodes"]) == ("COMPLETED", "2"), logs(home)
        state = torch.load(model / "checkpoint_last.pt", weights_only=False)
        log = (model / "train.log").read_text()
        shutil.rmtree(model)
        return int(job["Restarts"]), log, [state["model"], state["last_optimizer_state"]]

    restarts, log, alone = train()
    assert restarts == 0 and "training on 2 devices" in log
    restarts, log, requeued = train(f"common.user_dir={CHECKOUT / 'tests/slurm/requeueing'}")
    assert restarts == 1 and "(epoch 1 @ 2 updates)" in log.partition("Loaded checkpoint")[2]
    assert_same(requeued, alone)


@pytest.fixture
def chain(home):
    """The page's chain of jobs, for eight short videos of a face."""
    load_face_models()
    shutil.copytree(cache_folder() / "face_models", home / "models")
    rng, rows = np.random.default_rng(0), ["id\ttext"]
    for number in range(8):
        pictures = [scene(150 + number + frame + 150j) for frame in range(20)]
        sound = rng.integers(-3000, 3000, 20 * 640, np.int16)
        save_video(home / f"lrs3/video/clip{number}.mp4", pictures, sound)
        rows.append(f"clip{number}\t{'ab'[number % 2]}")
    (home / "lrs3/transcripts.tsv").write_text("\n".join(rows) + "\n")
    small = ["--shards", "2", "--valid-every", "4", "--clusters", "4", "optimization.max_update=2"]
    return [*documented("recipes/av_hubert/run.sh"), *ON_CPUS, *small]


def test_a_chain_of_arrays_and_dependent_jobs_goes_from_faces_to_scores(cluster, home, chain):
    assert "submitted crops" in cluster.run(*chain, cwd=home)
    jobs = cluster.wait()
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}, logs(home)
    assert sorted((job["JobName"], job["Partition"], job["NumNodes"]) for job in jobs) == [
        *((f"after-{name}", "cpu", "1") for name in ("crops", "labels1", "pack")),
        *((name, "cpu", "1") for name in ("crops", "labels1", "pack") for _ in range(2)),
        ("training", "gpu", "2"),
    ]
    work = home / "exp/lrs3"
    assert len(list(work.glob("crops/video/*.mp4"))) == 8
    for run in "pretrain", "ctc_audio_video":
        log = (work / run / "train.log").read_text()
        assert "training on 2 devices" in log and "lrs3/pack" in log
    assert list(work.glob("ctc_audio_video/decoded/hypo-*.json"))


def test_a_part_that_fails_ends_the_chain_and_its_log_names_the_file(cluster, home, chain):
    (home / "lrs3/video/clip3.mp4").write_text("not a video")
    cluster.run(*chain, cwd=home)
    states = {(job["JobName"], job["JobState"]) for job in cluster.wait()}
    assert states - {("crops", "COMPLETED")} == {("crops", "FAILED"), ("after-crops", "CANCELLED")}
    assert "clip3.mp4" in logs(home / "exp") and not (home / "exp/lrs3/data").exists()
