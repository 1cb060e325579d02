import re
import runpy
import shutil
import sys

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.video.frames import read_grey_video
from recipes.demo import runner
from tests.support import CHECKOUT, contents, forked_scripts


def test_speech_lies_exactly_inside_the_listed_words(corpus):
    words = [row for _, row in read_table(corpus / "words.tsv", ["id"])]
    for _, row in read_table(corpus / "transcripts.tsv", ["id"]):
        own = [word for word in words if word["id"] == row["id"]]
        assert " ".join(word["word"] for word in own) == row["text"]
        samples, rate = soundfile.read(corpus / "audio" / f"{row['id']}.wav")
        for word in own:
            span = samples[round(float(word["start"]) * rate) : round(float(word["end"]) * rate)]
            assert min(abs(span[:160]).max(), abs(span[-160:]).max()) > 0.004
            span[:] = 0
        assert abs(samples).max() < 0.004


def test_the_mouth_opens_with_the_sound(corpus):
    samples, _ = soundfile.read(corpus / "audio/bass_00000.wav")
    frames = read_grey_video(corpus / "video/bass_00000.mp4")
    loudness = samples.reshape(len(frames), 640).std(1)
    assert np.corrcoef(loudness, (frames < 40).mean((1, 2)))[0, 1] > 0.5


def test_the_corpus_is_repeatable_and_labelled(tmp_path):
    for name, seed, workers in (("a", 2, 1), ("a", 1, 1), ("b", 1, 2)):
        words = [tmp_path / name, "--utterances", 4, "--seed", seed, "--workers", workers]
        assert main(["sample", *map(str, words)]) == 0
    for name in "ab":
        shutil.rmtree(tmp_path / name / ".fairseq-speech")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert "SYNTHETIC" in (tmp_path / "a/README.txt").read_text()


@pytest.mark.slow
def test_the_demo_trains_every_system_and_ends_with_a_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "_BIN", forked_scripts())
    monkeypatch.setattr(sys, "argv", ["demo", "--out", str(tmp_path / "demo"), "--quick"])
    runpy.run_module("recipes.demo", run_name="__main__")
    output = capsys.readouterr().out
    header, *rows = output.split("Validation scores")[1].strip().splitlines()[2:]
    assert header.split() == ["model", "score", "first", "last", "outputs"]
    assert len(rows) >= len(list(CHECKOUT.glob("recipes/*/demo.py")))
    for model, _, first, last, _ in (re.split("  +", row) for row in rows):
        assert np.isfinite([float(first), float(last)]).all()
        assert (tmp_path / "demo" / model / "checkpoint_last.pt").exists()
        assert f"<h2>{model}</h2>" in (tmp_path / "demo/index.html").read_text()
