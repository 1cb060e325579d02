"""`bench` counts correctly. How fast anything is belongs in the benchmarks."""

import multiprocessing
import re
import time

import pytest

from fairseq_speech_ext import MaskedSetDataset, build_dataloader
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import audio_info
from fairseq_speech_ext.kernels import compiled
from fairseq_speech_ext.tools import bench
from fairseq_speech_ext.training.registry import task_class


@pytest.mark.slow
def test_it_reports_rates_padding_and_stages(miniature, capsys):
    before = set(multiprocessing.active_children())
    words = [miniature.task, miniature.data, *miniature.pairs, "--workers", "0,1"]
    assert main(["bench", *map(str, words), "--seconds", "0.05", "--batch-size", "4"]) == 0
    said = capsys.readouterr().out
    assert "20 items from its files" in said
    assert ("Kernels: C" if compiled else "Kernels: NumPy") in said
    assert re.findall(r"^ +(\d) +\d+ +[\d.e-]+ +[\d.]+%$", said, re.M) == ["0", "1"]
    shares = list(map(int, re.findall(r" ms +(\d+)%$", said, re.M)))
    assert sum(shares) == pytest.approx(100, abs=5)
    assert set(multiprocessing.active_children()) <= before


def test_it_tells_how_many_workers_a_step_needs(miniatures, monkeypatch, capsys):
    corpus, clock = miniatures("masked_set"), [0.0]
    collater = MaskedSetDataset.collater

    def slow(dataset, items):
        clock[0] += 0.09
        return collater(dataset, items)

    # The clock moves only when a batch is made, and nothing is made ahead of time.
    monkeypatch.setattr(MaskedSetDataset, "collater", slow)
    monkeypatch.setattr(bench.epochs_of_batches, "__defaults__", (0,))
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr("fairseq_speech_ext.cli.bench.available_cores", lambda: 2)
    words = ["bench", corpus.task, str(corpus.data), *corpus.pairs, "--workers", "0"]
    assert main([*words, "--seconds", "0.2", "--step-ms", "30"]) == 0
    said = capsys.readouterr().out
    assert "a batch in 90.0 ms" in said and "30 ms needs --num-workers 4," in said
    assert "only 2 here. A pack loads faster.\nWith 2, a step" in said
    batches = iter(build_dataloader(corpus.load(), batch_size=2))
    assert bench.waiting_share(batches, 0.03, steps=5) == pytest.approx(0.75)
    assert main([*words, "--step-ms", "0"]) == 2


@pytest.mark.parametrize("task", ["av_hubert_pretraining", "stop_prediction"])
def test_seconds_and_padding_are_those_of_the_files(task, miniatures):
    corpus = miniatures(task)
    dataset = corpus.load(**({"pad_audio": True} if "labels" in corpus.config else {}))
    (batch,) = build_dataloader(dataset, batch_size=20)
    seconds = [info.samples / info.rate for info in map(audio_info, corpus.media)]
    sizes = dataset.sizes[batch["id"]]
    real, total, found = task_class(task).inspector.count_frames(dataset.config, batch, sizes)
    assert found == pytest.approx(sum(seconds), rel=0.03)
    assert real / total == pytest.approx(sum(seconds) / (20 * max(seconds)), rel=0.01)
