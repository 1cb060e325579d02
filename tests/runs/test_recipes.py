"""What recipes/lib.sh gives every recipe."""

import re
import shutil
from pathlib import Path

import pytest
import soundfile
import torch

from fairseq_speech_ext.pretrained.hifi_gan import HifiGan
from recipes.masked_set.demo import write_random_wavlm
from tests.support import CHECKOUT, run

pytestmark = pytest.mark.slow

# For each recipe: its options, and the outputs of its last stage.
RECIPES = {
    "av_hubert": ("--valid-every 4 --clusters 4 task.modalities=[audio]", "*/decoded/hypo-*.json"),
    "masked_set": ("--valid-every 4 --layer 1 --frames 9 task.set_size=40", "scores/scores.json"),
    "mel_conversion": ("--valid-every 4 task.max_mel_length=16", "scores/scores.json"),
    "stop_prediction": ("--repeats 1 task.max_mel_frames=400", "sentences/*/segments"),
    "vec2wav": (
        "--valid-every 4 --encoder mel --clusters 4 criterion.crop_max_frames=8",
        "scores/scores.json",
    ),
}
TRAINING_ALONE = ("--stage", 2, "--stop-stage", 2, "task.set_size=16", "optimization.max_update=2")


def script(name):
    return CHECKOUT / "recipes" / name / "run.sh"


def checkpoints(work):
    return {path: path.read_bytes() for path in work.rglob("checkpoint_last.pt")}


@pytest.fixture(scope="module")
def eight_clips(corpus, tmp_path_factory):
    """Of two speakers."""
    folder = tmp_path_factory.mktemp("recipes") / "it's my corpus"
    (folder / "audio").mkdir(parents=True)
    header, *rows = (corpus / "transcripts.tsv").read_text().splitlines(keepends=True)
    (folder / "transcripts.tsv").write_text("".join([header, *rows[4:12]]))
    for row in rows[4:12]:
        shutil.copy(corpus / "audio" / f"{row.split()[0]}.wav", folder / "audio")
    return folder


@pytest.fixture
def work(miniatures, tmp_path):
    """Of the masked set recipe, after its first stage."""
    return shutil.copytree(miniatures("masked_set").data, tmp_path / "my work/data").parent


def test_every_recipe_is_tested():
    assert {path.parent.name for path in CHECKOUT.glob("recipes/*/run.sh")} == set(RECIPES)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs_and_running_it_again_does_no_work(name, eight_clips, tmp_path):
    work, (options, outputs) = tmp_path / "it's my $work", RECIPES[name]
    arguments = [script(name), eight_clips, work, *options.split(), "optimization.max_update=2"]
    if name == "masked_set":
        pytest.importorskip("transformers", reason="needs the extra 'encoder'")
        arguments += ["--encoder", write_random_wavlm(tmp_path / "wavlm")]
        vocoder = HifiGan(32, 8, 16, [10, 8, 2, 2], [3]).state_dict()
        torch.save({"generator": vocoder}, tmp_path / "vocoder.pt")
        arguments += ["--vocoder", tmp_path / "vocoder.pt", "--source", eight_clips / "audio"]
    arguments += ["--pack", "yes"]
    # All recipes start their ranks and their shards through the same two functions.
    ranks, shards = 2 if name == "vec2wav" else 1, 2 if name in ("av_hubert", "masked_set") else 1
    run(*arguments, *["--processes", 2] * (ranks > 1), "--shards", shards, "common.cpu=true")
    first = checkpoints(work)
    assert first and list(work.glob(outputs))
    for log in map(Path.read_text, work.rglob("train.log")):
        assert f"training on {ranks} devices" in log and "/pack" in log
    again = run(*arguments)
    assert again.count("nothing is left to train") == len(first)
    assert not re.search("[1-9][0-9]* done now", again) and checkpoints(work) == first


def test_a_stage_whose_arguments_or_inputs_changed_is_done_again(eight_clips, tmp_path):
    corpus, work = shutil.copytree(eight_clips, tmp_path / "corpus"), tmp_path / "work"

    def updates_of_each_run(*words):
        options = "--repeats", 1, "--stop-stage", 2, "task.max_mel_frames=400"
        run(script("stop_prediction"), corpus, work, *options, *words)
        states = map(torch.load, sorted(checkpoints(work)))  # the current run comes first
        return [state["optimizer_history"][-1]["num_updates"] for state in states]

    assert updates_of_each_run("optimization.max_update=1") == [1]
    assert updates_of_each_run("optimization.max_update=2") == [2]
    samples, rate = soundfile.read(changed := min(corpus.glob("audio/*.wav")))
    soundfile.write(changed, samples[::-1], rate)
    assert updates_of_each_run("optimization.max_update=3") == [3, 2]


@pytest.mark.parametrize("name", RECIPES)
def test_the_choice_of_subsets_reaches_prepare(name, eight_clips, tmp_path):
    flags = "--subsets", "nowhere", "--allow-pipes", "yes"
    output = run(script(name), eight_clips, tmp_path, *flags, status=2)
    assert "nowhere" in output and "unrecognized" not in output and "unknown option" not in output


@pytest.mark.parametrize("ranks", [(), ("--processes", 2, "common.cpu=true")])
def test_bad_data_stops_a_recipe_with_the_cause_and_no_traceback(work, ranks):
    (work / "data/train/train03.npy").write_text("not an array")
    output = run(script("masked_set"), "-", work, *TRAINING_ALONE, *ranks, status=1, other=True)
    assert "error: " in output and "train03.npy" in output and 'File "' not in output


@pytest.mark.parametrize("name", RECIPES)
def test_help_lists_the_stages_and_every_option(name):
    text = run(script(name), "--help")
    source = script(name).read_text()
    lists = (line for line in source.splitlines() if line.startswith(("options=(", "options+=(")))
    options = [option for line in lists for option in line.partition("(")[2].rstrip(")").split()]
    assert options and "Stages: 1" in text
    for option in (*options, "stage", "stop_stage", "processes", "nodes", "pack", "overwrite"):
        assert f"--{option.replace('_', '-')} " in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--stage 3 --stop-stage 2", "--stage 3 comes after --stop-stage 2"),
        ("--stage one", "stages are whole numbers"),
        ("--size", "--size needs a value"),
        ("fast", "expected KEY=VALUE, found fast"),
        ("--processes 0", "--processes is a positive number"),
        ("--shards 0", "--shards is a positive number"),
        ("--nodes 2", "--nodes needs --processes"),
        ("--nodes 2 --processes gpu", "needs a SLURM job of that size"),
    ],
)
def test_misuse_is_explained_before_any_work(tmp_path, words, message):
    arguments = "corpus", tmp_path / "work", *words.split()
    assert message in run(script("vec2wav"), *arguments, status=2, env={"SLURM_JOB_NUM_NODES": "1"})
    assert not list(tmp_path.iterdir())
