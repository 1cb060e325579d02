import codecs

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.stop_prediction.tools.clips import Passage, plan_clips
from fairseq_speech_ext.stop_prediction.tools.libritts import read_book_table
from fairseq_speech_ext.stop_prediction.tools.pauses import find_speech
from tests.support import contents

RATE = 22050
SPANS = [(1 + 5.0 * index, 5.5 + 5.0 * index) for index in range(12)]


def prepare(*words):
    return main(["prepare", "stop_prediction", *map(str, words), "--workers", "1"])


def bursts(spans, seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    speaking = sum((start <= time) & (time < end) for start, end in spans)
    return 0.5 * speaking * np.sin(2 * np.pi * 500 * time)


def book_row(start, end, aligned="true"):
    return f'7_9_0\t"Café," he said.\t"Cafe\t{aligned}\t{start}\t{end}\t12.5\n'


def write_book(root, rows, samples, rate=RATE, suffix="wav"):
    for top in ("books", "chapters"):
        (root / top / "7" / "9").mkdir(parents=True)
    (root / "books/7/9/7_9.book.tsv").write_text("".join(rows), encoding="utf-8")
    soundfile.write(root / f"chapters/7/9/9.{suffix}", samples, rate)
    return "libritts", root / "books", "--chapters", root / "chapters"


def clips(folder):
    return [
        (soundfile.read(path)[0], *torch.load(path.with_name(f"{path.stem}_se.pth")))
        for path in sorted(folder.glob("*.wav"))
    ]


def assert_labels_follow_the_sound(folder, level=0.1, tolerance=300):
    """Every edge of a burst has its label, and every label its edge."""
    assert clips(folder)
    for samples, starts, ends in clips(folder):
        loud = np.flatnonzero(np.abs(samples) > level * np.abs(samples).max() * 2)
        gaps = np.flatnonzero(np.diff(loud) > 2000)
        heard = np.r_[loud[0], loud[gaps + 1]], np.r_[loud[gaps], loud[-1]]
        for labels, edges in zip((starts, ends), heard):
            assert all(type(offset) is int for offset in labels)
            inner = edges[(edges > tolerance) & (edges < len(samples) - tolerance)]
            assert all(np.abs(np.array(labels) - edge).min() < tolerance for edge in inner)
            assert all(np.abs(edges - offset).min() < tolerance for offset in labels)


@pytest.mark.parametrize(("suffix", "rate"), [("wav", RATE), ("mp3", 16000)])
def test_libritts_clips_are_exact_labelled_throughout_and_keep_the_tail(tmp_path, suffix, rate):
    rows = [book_row(*span) for span in SPANS]
    source = write_book(tmp_path, rows, bursts(SPANS, 61, rate), rate, suffix)
    (tmp_path / "books/7/10").mkdir()
    assert prepare(*source, "--out", tmp_path / "data", "--split", "valid") == 0
    made = clips(tmp_path / "data/valid")
    assert [len(samples) for samples, _, _ in made[:-1]] == [512000, 512000]
    assert len(made[-1][0]) < 512000 and len(made[-1][1]) == 2
    assert any(ends[0] < starts[0] for _, starts, ends in made), "no lead-in holds an end"
    assert_labels_follow_the_sound(tmp_path / "data/valid")
    assert len(load_dataset("stop_prediction", tmp_path / "data", "valid")) == 3


def test_a_corpus_is_rebuilt_bit_for_bit_from_its_seed(tmp_path):
    source = write_book(tmp_path, [book_row(*span) for span in SPANS], bursts(SPANS, 61))
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert prepare(*source, "--out", tmp_path / name, f"seed={seed}") == 0
    a, b, c = (contents(tmp_path / name / "train") for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("change", ["seed=2", "max_mel_frames=500", "table", "audio"])
def test_after_a_change_a_folder_holds_what_a_new_one_would(tmp_path, change):
    source = write_book(tmp_path, [book_row(*span) for span in SPANS], bursts(SPANS, 61))
    assert prepare(*source, "--out", tmp_path / "old") == 0
    before = contents(tmp_path / "old/train")
    if change == "table":
        (tmp_path / "books/7/9/7_9.book.tsv").write_text(book_row(*SPANS[0]))
    if change == "audio":
        soundfile.write(tmp_path / "chapters/7/9/9.wav", -bursts(SPANS, 61), RATE)
    for name in ("old", "new"):
        assert prepare(*source, "--out", tmp_path / name, *[change] * ("=" in change)) == 0
    assert contents(tmp_path / "old/train") == contents(tmp_path / "new/train") != before


def test_clips_without_a_record_stop_the_run_unless_they_may_go(tmp_path):
    source = write_book(tmp_path, [book_row(1, 2)], bursts([(1, 2)], 3))
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "data/train/000000.wav").write_text("from an earlier release")
    assert prepare(*source, "--out", tmp_path / "data") == 2
    assert prepare(*source, "--out", tmp_path / "data", "--overwrite") == 0
    assert len(load_dataset("stop_prediction", tmp_path / "data", "train")) == 1


@pytest.mark.parametrize("row", [(-1, -1, "false"), (6, 10.5, "False"), ("", "", 0), (-1, -1)])
def test_unaligned_rows_and_their_audio_are_left_out(tmp_path, capsys, row):
    rows = [book_row(*SPANS[0]), book_row(*row), book_row(*SPANS[2])]
    assert prepare(*write_book(tmp_path, rows, bursts(SPANS[:3], 16)), "--out", tmp_path) == 0
    assert "left out 1 stretches of speech" in capsys.readouterr().out
    origins = read_table(tmp_path / "train/clips.tsv", ["id", "source", "start"])
    first, second = (float(row["start"]) for _, row in origins)
    assert first + len(clips(tmp_path / "train")[0][0]) / RATE < 6 and second > 10.5
    assert_labels_follow_the_sound(tmp_path / "train")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("7_9_0\ttext\n", "found 2 fields"),
        (book_row(6, 7, "maybe"), "aligned flag 'maybe'"),
        (book_row("6,5", 7), "expected two numbers"),
        (book_row(7, 6), "expected start < end"),
        (book_row("nan", 6), "expected start < end"),
        (book_row(0.5, 6), "before an earlier row"),
        (book_row(6, 99), "the recording lasts 8.00 s"),
    ],
)
def test_a_bad_row_is_cited_and_nothing_is_written(tmp_path, capsys, row, problem):
    source = write_book(tmp_path, [book_row(1, 2), row], bursts([(1, 2)], 8))
    assert prepare(*source, "--out", tmp_path / "data") == 1
    message = capsys.readouterr().err
    assert "7_9.book.tsv:2: item '7_9_0'" in message and problem in message
    assert not (tmp_path / "data").exists()


def test_missing_tables_and_chapters_are_named(tmp_path, capsys):
    write_book(tmp_path, [book_row(1, 2)], bursts([(1, 2)], 3))
    assert prepare("libritts", tmp_path / "books", "--chapters", tmp_path, "--out", tmp_path) == 1
    assert "7/9/9.mp3" in capsys.readouterr().err
    assert (
        prepare("libritts", tmp_path / "chapters", "--chapters", tmp_path, "--out", tmp_path) == 1
    )
    assert "holds no *.book.tsv" in capsys.readouterr().err


def test_an_empty_table_is_reported(tmp_path, capsys):
    assert prepare(*write_book(tmp_path, [], np.zeros(100)), "--out", tmp_path) == 1
    message = capsys.readouterr().err
    assert (
        "1 chapters give no clip, such as 7/9/7_9" in message
        and "holds no sentence with times" in message
    )


def test_a_table_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = (book_row(1, 2) + "\t\t\t\n" + book_row(" 3", 4.5, "TRUE")).replace("\n", "\r\n").strip()
    for content in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        (tmp_path / "a.tsv").write_bytes(content)
        assert [row[2:] for row in read_book_table(tmp_path / "a.tsv")] == [(1, 1, 2), (1, 3, 4.5)]


FIELDS = st.sampled_from(["", "true", "false", "1", "2.5", "-1", "nan", "inf", '"', "é"])


@given(st.lists(st.lists(FIELDS, min_size=3, max_size=8).map("\t".join), max_size=2))
def test_any_table_gives_usable_rows_or_a_data_error(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("book") / "a.tsv"
    path.write_text("\n".join(lines), encoding="utf-8")
    try:
        rows = read_book_table(path)
    except DataError as error:
        assert "a.tsv:" in str(error)
    else:
        assert all(0 <= row.start < row.end < np.inf for row in rows if row.aligned)


@given(st.sets(st.integers(10, 989), min_size=1), st.integers(8, 300))
def test_every_sentence_starts_in_some_clip(starts, size):
    passage = Passage(np.array(list(starts)), np.array(list(starts)) + 5, 10, 1000)
    spans = list(plan_clips(passage, size, size // 4, np.random.default_rng(0)))
    assert all(begin >= 10 and end == min(begin + size, 1000) for begin, end in spans)
    assert all(any(begin <= start < end for begin, end in spans) for start in starts)


@pytest.fixture
def kaldi(tmp_path):
    left, right = bursts(SPANS[:6], 30.5, 8000), bursts([(2, 3)], 30.5, 8000)
    soundfile.write(tmp_path / "two channels.wav", np.c_[left, right], 8000)
    (tmp_path / "wav.scp").write_text(f"rec {tmp_path}/two channels.wav\n")
    rows = [f"u{start} rec {start} {end} 0\n" for start, end in [(26, -1), *SPANS[:5]]]
    (tmp_path / "segments").write_text("".join([*rows, "other rec 2 3 1\n"]))
    return tmp_path


def test_segments_become_clips_channel_by_channel(kaldi):
    assert prepare("segments", kaldi, "--out", kaldi / "data") == 0
    assert [len(starts) for _, starts, _ in clips(kaldi / "data/train")] == [5, 1, 1]
    assert_labels_follow_the_sound(kaldi / "data/train")


@pytest.mark.parametrize("unlisted", [0, 2, 5])
def test_speech_that_no_segment_lists_is_in_no_clip(kaldi, capsys, unlisted):
    rows = [f"u{start} rec {start} {end} 0\n" for start, end in SPANS[:6]]
    (kaldi / "segments").write_text("".join(rows[:unlisted] + rows[unlisted + 1 :]))
    assert prepare("segments", kaldi, "--out", kaldi / "data") == 0
    assert "left out 1 stretches of speech" in capsys.readouterr().out
    assert sum(len(starts) for _, starts, _ in clips(kaldi / "data/train")) == 5
    assert_labels_follow_the_sound(kaldi / "data/train")


def test_a_recording_of_one_split_cannot_join_another(kaldi, capsys):
    assert prepare("segments", kaldi, "--out", kaldi / "data") == 0
    assert prepare("segments", kaldi, "--out", kaldi / "data", "--split", "valid") != 0
    assert "train" in capsys.readouterr().err and not (kaldi / "data/valid").exists()


def test_a_segment_past_its_recording_is_cited(kaldi, capsys):
    (kaldi / "segments").write_text("a rec 1 2\nb rec 29 40\n")
    assert prepare("segments", kaldi, "--out", kaldi / "data") == 1
    assert "segments:2: item 'b': runs from 29 to 40 s" in capsys.readouterr().err
    assert not (kaldi / "data/train").exists()


def test_commands_in_wav_scp_run_only_on_request(kaldi):
    (kaldi / "wav.scp").write_text(f"rec cat '{kaldi}/two channels.wav' |\n")
    assert prepare("segments", kaldi, "--out", kaldi / "data") == 1
    assert prepare("segments", kaldi, "--out", kaldi / "data", "--allow-pipes") == 0


@pytest.fixture
def sentences(tmp_path):
    """Tones, one pitch for each speaker, with margins from none to long over faint noise."""
    for speaker, hertz in (("ann", 500), ("bob", 1000), ("cy", 2000)):
        (tmp_path / "in" / speaker).mkdir(parents=True)
        for number, margin in enumerate((0, 1600, 24000)):
            tone = np.pad(0.5 * np.sin(2 * np.pi * hertz * np.arange(24000) / 16000), margin)
            tone += np.random.default_rng(number).normal(0, 1e-3, len(tone))
            soundfile.write(tmp_path / "in" / speaker / f"{number}.flac", tone, 16000)
    return "sentences", tmp_path / "in", "--valid-speakers", "bob", "--test-speakers", "cy"


def test_joined_sentences_have_varied_pauses_of_room_tone(tmp_path, sentences):
    pauses = "--min-pause", 0.4, "--max-pause", 0.9
    assert prepare(*sentences, *pauses, "--repeats", 6, "--out", tmp_path / "data") == 0
    gaps = []
    for split, hertz, count in (("train", 500, 18), ("valid", 1000, 3), ("test", 2000, 3)):
        assert_labels_follow_the_sound(tmp_path / "data" / split)
        made = clips(tmp_path / "data" / split)
        assert count <= sum(len(starts) for _, starts, _ in made) <= count + len(made) - 1
        for samples, starts, ends in made:
            peak = np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)
            assert peak == pytest.approx(hertz, abs=5)
            assert np.convolve(np.abs(samples), np.ones(200), "valid").min() > 0
            gaps += [
                start - max(e for e in ends if e < start) for start in starts if start > ends[0]
            ]
    assert 0.4 <= min(gaps) / RATE < 0.5 and 0.8 < max(gaps) / RATE <= 0.9


def test_perturbing_repeats_keeps_labels_true_and_spares_held_out_splits(tmp_path, sentences):
    for name, flags in (("a", ["--perturb"]), ("b", ["--perturb"]), ("plain", [])):
        assert prepare(*sentences, *flags, "--out", tmp_path / name) == 0
    assert contents(tmp_path / "a/train") == contents(tmp_path / "b/train")
    assert contents(tmp_path / "a/train") != contents(tmp_path / "plain/train")
    assert contents(tmp_path / "a/valid") == contents(tmp_path / "plain/valid")
    assert_labels_follow_the_sound(tmp_path / "a/train", level=0.25)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("--min-pause", 2), "cannot last from 2.0 to 1.2"),
        (("--test-speakers", "anne"), "Did you mean 'ann'"),
        (("--test-speakers", "bob"), "both valid and test"),
        (("hop=3",), "unknown config key 'hop'"),
    ],
)
def test_bad_options_are_misuse(tmp_path, sentences, capsys, flags, problem):
    assert prepare(*sentences, "--out", tmp_path / "data", *flags) == 2
    assert problem in capsys.readouterr().err


@pytest.mark.parametrize("samples", [np.zeros(16000), np.linspace(-0.5, 0.5, 220)])
def test_a_file_without_speech_is_named(tmp_path, sentences, capsys, samples):
    soundfile.write(tmp_path / "in/cy/bad.wav", samples, 16000)
    assert prepare(*sentences, "--held-out-repeats", 9, "--out", tmp_path / "data") == 1
    assert capsys.readouterr().err.count("bad.wav: holds no speech") == 1
    assert not list(tmp_path.glob("data/*/*.wav"))


def test_speech_is_found_where_the_synthesiser_put_it(corpus):
    words = [row for _, row in read_table(corpus / "words.tsv", [])]
    for path in sorted(corpus.glob("audio/*.wav")):
        samples, rate = soundfile.read(path)
        samples[800:830] = 0.9  # a click
        own = [word for word in words if word["id"] == path.stem]
        sentence = find_speech(samples, rate, path)
        found = np.cumsum([len(sentence.before), len(sentence.speech)]) / rate
        np.testing.assert_allclose(
            found, [float(own[0]["start"]), float(own[-1]["end"])], atol=0.04
        )
