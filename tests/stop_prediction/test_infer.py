"""Windows and cuts, with a network whose answers are known. test_training runs a real one."""

import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig
from fairseq_speech_ext.stop_prediction.task import StopPredictionTask
from fairseq_speech_ext.stop_prediction.tools import infer

SPANS = [(0.5, 4.0), (5.0, 17.4), (18.0, 23.3), (24.0, 52.0), (53.0, 59.5)]


class Edges(torch.nn.Module):
    """Marks where sound begins and ends. Like a real network, it cannot judge a window's rim."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(20.0))
        self.windows = []

    def forward(self, mels, lengths):
        self.windows.append(int(lengths))
        loud = F.max_pool1d((mels.amax(1) > -3).float(), 4, ceil_mode=True)
        steps = F.pad(loud, (1, 1)).diff()
        return self.gain * (steps[:, :-1] - 0.5), self.gain * (-steps[:, 1:] - 0.5)


def config(**keys):
    return StopPredictionTaskConfig.resolve({"data": "unused", **keys})


def record(path, spans, seconds, rate=22050, channels=1, subtype="PCM_16"):
    samples = np.zeros((round(seconds * rate), channels))
    for start, end in spans:
        part = samples[round(start * rate) : round(end * rate)]
        part[:] = np.random.default_rng(0).uniform(-0.5, 0.5, part.shape)
    soundfile.write(path, samples, rate, subtype)
    return path


@pytest.fixture
def cut(monkeypatch, tmp_path):
    task = StopPredictionTask({"data": "unused"})
    monkeypatch.setattr(infer, "load_task_and_model", lambda path: (task, Edges()))
    return lambda path, **options: infer.cut_recording("edges", path, tmp_path / "out", **options)


@pytest.mark.parametrize("frames", [2000, 402, 40])
def test_boundaries_land_on_their_samples_in_every_window(tmp_path, frames):
    model, path = Edges(), record(tmp_path / "a.wav", SPANS, 60)
    found = infer.find_sentences(model, config(max_mel_frames=frames), path)
    np.testing.assert_allclose(found, SPANS, atol=0.07)
    assert (
        len(model.windows) > 3 and min(model.windows) > frames - 4 and max(model.windows) == frames
    )


@pytest.mark.parametrize("samples", [10000, 511999, 512000, 512001, 513100, 768000])
def test_the_last_sentence_reaches_the_end(tmp_path, samples):
    seconds = samples / 22050
    path = record(tmp_path / "a.wav", [(0, seconds)], seconds)
    assert infer.find_sentences(Edges(), config(), path) == [(0, seconds)]


def test_resampling_does_not_fold_high_tones_into_the_bands(tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 20000 * np.arange(88200) / 44100) * np.hanning(88200)
    soundfile.write(tmp_path / "a.wav", tone, 44100)
    assert infer.find_sentences(Edges(), config(), tmp_path / "a.wav") == []


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("my book.wav", 22050, 1, "PCM_16"),
        ("my book.flac", 16000, 2, "PCM_24"),
        ("my book.wav", 8000, 1, "FLOAT"),
    ],
)
def test_the_wavs_are_the_recordings_own_samples(tmp_path, cut, name, rate, channels, subtype):
    path = record(tmp_path / name, SPANS[:3], 25, rate, channels, subtype)
    assert len(cut(path)) == 3
    out, whole = tmp_path / "out", soundfile.read(path)[0]
    kaldi = WavScp(out / "wav.scp", out / "segments")
    for position, span in enumerate(SPANS[:3]):
        key, recording, start, end, _ = kaldi.segment(position)
        assert (key, recording) == (f"my_book-{position:05d}", "my_book")
        assert span[0] - 0.12 < start < span[0] and span[1] < end < span[1] + 0.12
        samples, found_rate = soundfile.read(out / f"{key}.wav")
        assert found_rate == rate and len(samples) == kaldi.info(position).samples
        assert np.array_equal(samples, whole[int(start * rate + 0.5) :][: len(samples)])


def test_margins_stop_in_the_middle_of_a_pause(tmp_path, cut):
    segments = cut(record(tmp_path / "a.wav", [(0.5, 2), (3, 4)], 5), margin=9)
    np.testing.assert_allclose([s[2:4] for s in segments], [(0, 2.5), (2.5, 5)], atol=0.05)


def test_sentences_left_out_for_their_length_are_counted(tmp_path, cut, caplog):
    segments = cut(record(tmp_path / "a.wav", SPANS[:3], 25), min_seconds=4.6, max_seconds=10)
    assert [round(segment.start) for segment in segments] == [18]
    assert "left out 2 sentences" in caplog.text


def test_finding_nothing_is_said(tmp_path, cut, caplog):
    assert cut(record(tmp_path / "a.wav", SPANS[:1], 5), threshold=1) == []
    assert (tmp_path / "out" / "segments").read_text() == "" and "found no boundary" in caplog.text


def test_a_failure_leaves_no_output(tmp_path, cut):
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(900000), np.nan], 22050, "FLOAT")
    with pytest.raises(DataError, match=r"a\.wav: holds NaN"):
        cut(tmp_path / "a.wav")
    for options in ({"threshold": 2}, {"margin": -1}, {"min_seconds": 3, "max_seconds": 2}):
        with pytest.raises(ConfigError):
            cut(tmp_path / "a.wav", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


def test_memory_does_not_grow_with_the_recording(tmp_path, cut):
    peaks = []
    for seconds in (100, 500):
        path = record(tmp_path / "a.wav", [(1, seconds - 1)], seconds, rate=16000)
        tracemalloc.start()
        cut(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        (tmp_path / "out").rename(tmp_path / str(seconds))
    assert peaks[1] < 1.1 * peaks[0]
