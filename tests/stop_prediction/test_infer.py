"""Windows and cuts, with a network whose answers are known. test_training runs a real one."""

import csv
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F

from fairseq_speech_ext import DataError, api
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig
from fairseq_speech_ext.stop_prediction.task import StopPredictionTask
from fairseq_speech_ext.stop_prediction.tools.cutting.plan import CutOptions, plan_clips
from fairseq_speech_ext.stop_prediction.tools.cutting.scan import scan_recording
from fairseq_speech_ext.stop_prediction.tools.infer import CutRecordings
from tests.support import shared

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


def find_sentences(model, config, path):
    return plan_clips(scan_recording(model, config, path), 0.5, CutOptions(margin=0))


def rows(path):
    return [row for _, row in read_table(path, [])]


def clips_of(checkpoint, path, out, **options):
    CutRecordings(checkpoint=checkpoint, recording=path, out=out, device="cpu", **options).run()
    kaldi = WavScp(out / "wav.scp", out / "segments")
    return [kaldi.segment(row) for row in range(len(kaldi))]


@pytest.fixture
def edges(monkeypatch, tmp_path_factory):
    """A file that loads as `Edges`."""
    task = StopPredictionTask({"data": "unused"})
    monkeypatch.setattr(api, "load_task_and_model", lambda path: (task, Edges()))
    path = tmp_path_factory.mktemp("model") / "edges.pt"
    path.write_bytes(b"edges")
    return path


@pytest.fixture
def cut(edges, tmp_path):
    return lambda path, **options: clips_of(edges, path, tmp_path / "out", **options)


@pytest.fixture
def command(edges, tmp_path, capsys):
    def run(source, *flags, status=0, out=tmp_path / "out"):
        words = "infer", "stop_prediction", source, "--checkpoint", edges, "--out", out, *flags
        sys.stderr.reconfigure(errors="backslashreplace")  # as the real one is
        assert main(list(map(str, words))) == status
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("frames", [2000, 402, 40])
def test_boundaries_land_on_their_samples_in_every_window(tmp_path, frames):
    model, path = Edges(), record(tmp_path / "a.wav", SPANS, 60)
    found = find_sentences(model, config(max_mel_frames=frames), path)
    np.testing.assert_allclose(found, SPANS, atol=0.07)
    assert (
        len(model.windows) > 3 and min(model.windows) > frames - 4 and max(model.windows) == frames
    )


@pytest.mark.parametrize("samples", [10000, 511999, 512000, 512001, 513100, 768000])
def test_the_last_sentence_reaches_the_end(tmp_path, samples):
    seconds = samples / 22050
    path = record(tmp_path / "a.wav", [(0, seconds)], seconds)
    assert find_sentences(Edges(), config(), path) == [(0, seconds)]


def test_resampling_does_not_fold_high_tones_into_the_bands(tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 20000 * np.arange(88200) / 44100) * np.hanning(88200)
    soundfile.write(tmp_path / "a.wav", tone, 44100)
    assert not (scan_recording(Edges(), config(), tmp_path / "a.wav").scores > 0.5).any()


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


def test_sentences_left_out_for_their_length_are_accounted_for(tmp_path, command):
    path = record(tmp_path / "a.wav", SPANS[:3], 25)
    report = command(path, "--min-seconds", 4.6, "--max-seconds", 10)
    assert (tmp_path / "out/segments").read_text().startswith("a-00000 a 17.9")
    assert "under --min-seconds: 1 piece, 3.7 s" in report and "--target-seconds" in report
    left_out = rows(tmp_path / "out/left_out.tsv")
    assert [row["reason"] for row in left_out] == ["under --min-seconds", "over --max-seconds"]
    times = [(float(row["start"]), float(row["end"])) for row in left_out]
    np.testing.assert_allclose(times, SPANS[:2], atol=0.12)


def test_a_target_range_keeps_what_the_filter_drops(tmp_path, command):
    path = record(tmp_path / "a.wav", SPANS, 60)
    flags = "--target-seconds", 4.6, 18.6, "--min-seconds", 4.6, "--max-seconds", 18.6
    assert "within 4.6 to 18.6 s: 5;" in command(path, *flags)
    clips = [soundfile.read(wav)[0] for wav in sorted(tmp_path.glob("out/*.wav"))]
    kept, whole = np.concatenate(clips), soundfile.read(path)[0]
    assert np.array_equal(kept[kept != 0], whole[whole != 0])


def test_without_a_boundary_the_speech_is_one_clip_and_that_is_said(tmp_path, cut, capsys):
    (clip,) = cut(record(tmp_path / "a.wav", [(0.5, 2), (3, 4)], 5), threshold=1)
    assert clip[2:4] == pytest.approx((0.5, 4), abs=0.12)
    assert "found no boundary" in capsys.readouterr().out


@pytest.mark.parametrize(("noise", "is_noisy"), [(0.003, False), (0.04, True)])
def test_where_noise_could_hide_soft_words_the_margin_is_wide(
    tmp_path, cut, capsys, noise, is_noisy
):
    samples, rate = soundfile.read(record(tmp_path / "a.wav", [(2, 3)], 6))
    samples += np.random.default_rng(1).normal(0, noise, len(samples))
    soundfile.write(tmp_path / "a.wav", samples, rate)
    (usual,), (narrow,) = cut(tmp_path / "a.wav"), cut(tmp_path / "a.wav", margin=0.05)
    assert narrow.start - usual.start == pytest.approx(0.7 * is_noisy, abs=1e-3)
    assert ("noisy" in capsys.readouterr().out) == is_noisy


def test_finding_no_speech_is_said(tmp_path, command):
    assert "found no speech: 1 recording (a)" in command(record(tmp_path / "a.wav", [], 5))
    assert (tmp_path / "out/segments").read_text() == ""


def test_other_options_replace_the_clips_and_the_lists(tmp_path, command):
    path = record(tmp_path / "a.wav", SPANS[:3], 25)
    assert "3 sentences" in command(path)
    command(path, "--min-seconds", 10, "--speaker", "a")
    assert [wav.name for wav in tmp_path.glob("out/*.wav")] == ["a-00000.wav"]
    command(path, "--min-seconds", 10, "--speaker", "Ann Lee")
    assert (tmp_path / "out/utt2spk").read_text() == "Ann_Lee-a-00000 Ann_Lee\n"


def test_a_folder_is_cut_despite_bad_files_and_every_file_is_accounted_for(tmp_path, command):
    books = tmp_path / "books"
    for folder in "ann", "bob", "ann/x":
        (books / folder).mkdir(parents=True)
    good = ["ann/x y.wav", "ann/x_y.wav", "ann/X_Y.flac", "ann/x_y.flac", "ann/x/1.wav"]
    for name in *good, "ann/x-1.wav", "bob/=1.wav":
        record(books / name, [(0.2, 0.8)], 1, rate=8000)
    record(books / "bob/2.mp3", [(0.2, 0.8), (1.5, 2)], 3, subtype=None)
    soundfile.write(books / "ann/nan.wav", [0.1, np.nan] * 999, 8000, "FLOAT")
    for name in "ann/empty.wav", "ann/x y.mp3", "notes.txt":
        (books / name).touch()
    shutil.copy(books / "bob/=1.wav", books / "bob/\udcff.wav")
    (books / "transcripts.tsv").write_text("path\tspeaker\nbob/2.mp3\t=cy\n")

    report = command(books, status=1, out=books / "cut")
    assert "used: 8 recordings" in report and "3 of 11 recordings failed" in report
    assert "nan.wav: holds NaN" in report and "no audio suffix: 1 file (notes.txt)" in report
    with open(books / "cut/files.tsv", newline="") as table:
        files = list(csv.DictReader(table, delimiter="\t"))
    assert [row["status"] for row in files] == ["cut"] * 8 + ["passed over"] * 2 + ["failed"] * 3
    assert not any(field.startswith("=") for row in files for field in row.values())

    kaldi = WavScp(books / "cut/wav.scp", books / "cut/segments")
    pairs = [line.split() for line in (books / "cut/utt2spk").read_text().splitlines()]
    assert [kaldi.segment(row).utterance for row in range(len(kaldi))] == [key for key, _ in pairs]
    assert [speaker for _, speaker in pairs] == ["=cy"] * 2 + ["ann"] * 6 + ["bob"]
    assert len({wav.name.lower() for wav in books.glob("cut/*.wav")}) == 9
    assert (books / "cut/spk2utt").read_text().startswith("=cy =cy-bob-2-00000 =cy-bob-2-00001\n")

    again = command(books, status=1)
    assert "used: 8 recordings" in again and "part of an earlier result" in again


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [None, 0.9])
def test_a_sentence_whose_start_and_end_the_model_misses_is_kept(tmp_path, threshold):
    paths = shared("cases/stop_checkpoint.pt"), shared("cases/joined_sentences.flac")
    clips = clips_of(*paths, tmp_path / "out", threshold=threshold)
    assert any(clip.start < 24.8 and clip.end > 29 for clip in clips)


def test_a_failure_leaves_no_output(tmp_path, cut):
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(900000), np.nan], 22050, "FLOAT")
    with pytest.raises(DataError, match=r"a\.wav: holds NaN"):
        cut(tmp_path / "a.wav")
    for options in (
        {"threshold": 2},
        {"margin": -1},
        {"min_seconds": 3, "max_seconds": 2},
        {"max_pause": 0},
        {"target_seconds": (3, 2)},
        {"target_seconds": (0, 0.1)},
    ):
        with pytest.raises(ConfigError):
            cut(tmp_path / "a.wav", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


@pytest.mark.slow
def test_memory_does_not_hold_the_recording(tmp_path, cut):
    peaks = []
    for seconds in (100, 500):
        path = record(tmp_path / "a.wav", [(1, seconds - 1)], seconds, rate=16000)
        tracemalloc.start()
        cut(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        (tmp_path / "out").rename(tmp_path / str(seconds))
    assert peaks[1] < 1.1 * peaks[0]


def test_recordings_that_may_be_for_testing_do_not_become_plain_clips(edges, tmp_path):
    for part in "train", "holdout":
        (folder := tmp_path / "books" / part / "ann").mkdir(parents=True)
        record(folder / "one.wav", [(0.5, 2.0)], 3)
    with pytest.raises(DataError, match=r"holdout.* is named like a test set"):
        clips_of(edges, tmp_path / "books", tmp_path / "out")
    assert len(clips_of(edges, tmp_path / "books", tmp_path / "out", allow_test_in_train=True)) == 2
