"""`bench` counts correctly. How fast anything is belongs in the benchmarks."""

import multiprocessing
import re

import pytest

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import audio_info


def test_it_reports_rates_padding_and_stages(miniature, capsys):
    before = set(multiprocessing.active_children())
    words = [miniature.task, miniature.data, *miniature.pairs, "--workers", "0,1"]
    assert main(["bench", *map(str, words), "--seconds", "0.05", "--batch-size", "4"]) == 0
    said = capsys.readouterr().out
    assert "20 items from its files" in said
    assert re.findall(r"^ +(\d) +\d+ +[\d.e-]+ +[\d.]+%$", said, re.M) == ["0", "1"]
    shares = list(map(int, re.findall(r" ms +(\d+)%$", said, re.M)))
    assert sum(shares) == pytest.approx(100, abs=5)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("task", ["av_hubert_pretraining", "stop_prediction"])
def test_seconds_and_padding_are_those_of_the_files(task, miniatures):
    corpus = miniatures(task)
    dataset = corpus.load(**({"pad_audio": True} if "labels" in corpus.config else {}))
    (batch,) = build_dataloader(dataset, batch_size=20)
    seconds = [info.samples / info.rate for info in map(audio_info, corpus.media)]
    real, total = dataset.padding(batch)
    assert dataset.seconds(batch) == pytest.approx(sum(seconds), rel=0.03)
    assert real / total == pytest.approx(sum(seconds) / (20 * max(seconds)), rel=0.01)
