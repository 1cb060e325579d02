"""The real commands, on sentences from the sample corpus."""

import re
import shutil

import numpy as np
import pytest
import soundfile
import torch

from benchmarks import stop_prediction_quality
from fairseq_speech_ext import load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from tests.support import CHECKOUT, logged, run

pytestmark = pytest.mark.slow

RECIPE = CHECKOUT / "recipes" / "stop_prediction" / "run.sh"
WINDOW = "task.max_mel_frames=600"


def held_out_f1(output):
    return float(re.search(r'"test_f1": "(.*?)"', output)[1])


@pytest.fixture(scope="module")
def recipe(corpus, tmp_path_factory):
    work = tmp_path_factory.mktemp("stop") / "my work"
    speakers = "--valid-speakers", "alto", "--test-speakers", "tenor", "--repeats", 10
    schedule = "optimization.max_update=120", "lr_scheduler.warmup_updates=10"
    return work, run(RECIPE, corpus, work, *speakers, "--target-seconds", "1,5", WINDOW, *schedule)


def test_the_recipe_learns_the_boundaries_of_a_new_speaker(recipe):
    work, output = recipe
    log = (work / "model/train.log").read_text()
    assert logged(log, "valid_loss")[-1] < logged(log, "valid_loss")[0]
    assert held_out_f1(output) > 0.8
    assert all(logged(log, f"valid_{score}") for score in ("precision", "recall", "f1"))
    assert soundfile.info(min(work.glob("data/train/*.wav"))).frames == 600 * 256
    assert list(work.glob("sentences/test/*-00000.wav"))
    assert "within 1 to 5 s: " in output


def test_the_quality_benchmark_finds_the_pauses_of_clean_speech(corpus, tmp_path, capsys):
    pytest.importorskip("silero_vad", reason="needs the extra 'cut'")
    speakers = "--tune-on", "alto", "--score-on", "tenor", "--orders", "1"
    stop_prediction_quality.main([str(corpus), str(tmp_path), *speakers])
    energy, silero = map(float, re.findall(r"f1 (.*?);", capsys.readouterr().out))
    assert energy > 0.8 and silero > 0.5  # it does not hear all of a synthetic voice


def test_a_lone_checkpoint_cuts_a_long_recording(recipe, corpus, tmp_path):
    checkpoint = shutil.copy(recipe[0] / "model/checkpoint_best.pt", tmp_path)
    assert load_model(checkpoint)(torch.zeros(1, 80, 600))[0].shape == (1, 150)
    rng = np.random.default_rng(0)
    parts = [
        np.r_[rng.normal(0, 5e-4, 4000), soundfile.read(path)[0], rng.normal(0, 5e-4, 4000)]
        for path in sorted(corpus.glob("audio/tenor*.wav"))
    ]
    soundfile.write(tmp_path / "book.flac", np.concatenate(parts), 16000)
    words = tmp_path / "book.flac", "--checkpoint", checkpoint, "--out", tmp_path / "cut"
    assert main(["infer", "stop_prediction", *map(str, words)]) == 0
    cut = WavScp(tmp_path / "cut/wav.scp", tmp_path / "cut/segments")
    edges = np.cumsum([0, *map(len, parts)]) / 16000
    truth = np.c_[edges[:-1] + 0.35, edges[1:] - 0.4]
    np.testing.assert_allclose([cut.segment(row)[2:4] for row in range(len(cut))], truth, atol=0.3)


def test_the_recipe_writes_each_split_and_replaces_old_clips_only_when_told(tmp_path):
    (tmp_path / "work/data/train").mkdir(parents=True)
    (tmp_path / "work/data/train/000000.wav").write_text("of an earlier release")
    for seconds, split in enumerate(("train", "valid"), 3):
        (tmp_path / split).mkdir()
        soundfile.write(tmp_path / f"{split}.wav", np.zeros(seconds * 8000), 8000)
        (tmp_path / split / "wav.scp").write_text(f"{split} {tmp_path}/{split}.wav\n")
        (tmp_path / split / "segments").write_text(f"u {split} 1 2\n")
    words = RECIPE, tmp_path, tmp_path / "work", "--source", "segments", "--stop-stage", 1
    assert "--overwrite" in run(*words, status=2)
    run(*words, "--overwrite", "yes")
    clips = sorted(tmp_path.glob("work/data/*/*.wav"))
    assert [path.name.split("-")[0] for path in clips] == ["train", "valid"]
    assert "needs --chapters" in run(RECIPE, "a", "b", "--source", "libritts", status=2)
