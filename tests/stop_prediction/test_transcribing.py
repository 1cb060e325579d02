"""Cutting with silero-vad and Whisper, and the corpus that comes of it."""

import json
import sys

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import api
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.pretrained.silero import Silero
from fairseq_speech_ext.pretrained.whisper import Transcript, Word
from fairseq_speech_ext.pretrained.whisper_times import group_words
from fairseq_speech_ext.scoring.text import count_word_errors, normalize_text
from fairseq_speech_ext.stop_prediction.tools import infer
from fairseq_speech_ext.stop_prediction.tools.cutting.plan import CutOptions, plan_clips
from fairseq_speech_ext.stop_prediction.tools.cutting.scan import Scan
from fairseq_speech_ext.stop_prediction.tools.cutting.text import find_fault, weigh_by_punctuation
from fairseq_speech_ext.stop_prediction.tools.cutting.voice import score_pauses
from tests.hub import whisper_tiny
from tests.support import CHECKOUT, run, shared

pytest.importorskip("silero_vad", reason="needs the extra 'cut'")

RATE, SLOT = 16000, 0.05


def command(*words):
    assert main(list(map(str, words))) == 0


def rows(path):
    return [row for _, row in api.read_table(path, [])]


def write_joined(path, sentences, pause=1.0):
    gap = np.zeros(round(pause * RATE))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate([part for s in sentences for part in (gap, s)]), RATE)
    return path


@pytest.fixture(scope="module")
def sentences(corpus):
    return [api.read_audio(path, RATE) for path in sorted(corpus.glob("audio/*.wav"))]


def test_loading_silero_leaves_the_threads_alone(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("silero_vad")]:
        monkeypatch.delitem(sys.modules, name)
    torch.set_num_threads(2)
    try:
        Silero()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_batches_hear_what_sileros_own_loop_hears_at_any_level():
    import silero_vad

    paths = sorted(shared("data/read/librispeech/533").glob("*.flac"))[:3]
    speech = np.concatenate([api.read_audio(path, RATE) for path in paths])
    own = silero_vad.load_silero_vad().audio_forward(torch.from_numpy(speech), RATE)[0].numpy()
    lead_in = 5000  # frames, so that the speech lies across two batches
    found = Silero()(np.r_[np.zeros(lead_in * 512, np.float32), speech / 100])
    assert found[:lead_in].max() < 0.5 and len(found) == lead_in + len(own)
    assert 0.5 < (own > 0.5).mean() < 0.9 and ((found[lead_in:] > 0.5) == (own > 0.5)).mean() > 0.95


def scan_of(levels, voiced):
    """`levels` has the decibels of each span of sound, and silero-vad hears the `voiced` spans."""
    level, voice = np.full(400, -70.0), np.zeros(400, bool)
    for (start, end), decibels in levels.items():
        level[round(start / SLOT) : round(end / SLOT)] = decibels
        voice[round(start / SLOT) : round(end / SLOT)] = (start, end) in voiced
    return score_pauses(Scan(np.zeros((2, 400)), level, level > -70, SLOT, 20.0), voice)


def clips_of(scan):
    return [tuple(clip) for clip in np.round(plan_clips(scan, 0.5, CutOptions(0)), 2)]


def test_what_silero_misses_is_kept_unless_it_is_short_and_faint():
    breath, soft_word, whisper = (4.3, 4.6), (8.2, 8.5), (10.5, 12)
    levels = {(1, 4): -20, breath: -55, (5, 8): -20, soft_word: -45, whisper: -55, (14, 16): -20}
    scan = scan_of(levels, voiced=[(1, 4), (5, 8), (14, 16)])
    assert clips_of(scan) == [(1, 4), (5, 8.5), whisper, (14, 16)]


@pytest.mark.parametrize(
    ("word", "is_end"),
    [
        *((word, True) for word in (" end.", ' end?"', " I.", "\u7d42\u3002")),
        *((word, False) for word in (" and,", " and", " and...", " Mr.", " J.", " 3.5")),
    ],
)
def test_punctuation_chooses_among_the_pauses(word, is_end):
    spans = [(1, 4), (4.2, 8), (8.5, 12)]
    scan = scan_of(dict.fromkeys(spans, -20), spans)
    assert clips_of(scan) == [(1, 8), (8.5, 12)]
    words = [Word(word, 3.6), Word(" then", 4.3), Word(" this,", 7.6), Word(" too.", 8.5)]
    expected = [(1, 4), (4.2, 12)] if is_end else [(1, 12)]
    assert clips_of(weigh_by_punctuation(scan, words)) == expected


def test_a_mark_stays_with_its_word():
    tokens = ["Qu", "oi", " ?", ' "', "Oui", '."', "\u4eca", "\u65e5", "\u3002"]
    words = group_words(Word(text, time) for time, text in enumerate(tokens))
    assert words == [("Quoi ?", 0), (' "Oui."', 3), ("\u4eca", 6), ("\u65e5\u3002", 7)]


@pytest.mark.parametrize(
    ("text", "voiced", "fault"),
    [
        ("Tear down the fence, tear down the fence, for 1000000000000 years!", 5, ""),
        ("Thanks for watching!", 0, "no speech"),
        ("and so on " * 6, 5, "loop"),
        ("I do not know what you mean. " * 3, 5, "loop"),
        (" ".join(f"word{number}" for number in range(30)), 5, "too fast"),
        ("Yes.", 5, "missing words"),
        ("", 1, "missing words"),
    ],
)
def test_text_that_is_likely_invented_is_flagged(text, voiced, fault):
    times = np.linspace(0, 5, len(text.split()), endpoint=False)
    words = [Word(f" {word}", time) for word, time in zip(text.split(), times)]
    assert find_fault(words, (0, 5), np.arange(100) * SLOT < voiced, SLOT) == fault


def test_without_a_model_the_clips_are_a_corpus_and_the_cuts_are_labels(sentences, tmp_path):
    books, out, data = tmp_path / "books", tmp_path / "cut", tmp_path / "data"
    for number, name in enumerate(["test/cy/a.wav", "train/ann/a.wav", "train/bob/a.wav"]):
        write_joined(books / name, sentences[2 * number :][:2])
    command("infer", "stop_prediction", books, "--out", out, "--target-seconds", 20, 30)
    found = [(each.speaker, each.split) for each in api.Corpus(out).recordings]
    assert found == [("ann", "train"), ("bob", "train"), ("cy", "test")]
    assert len(api.Corpus(out, find="clips", with_text=True).recordings) == 3

    for split in "train", "test":
        command("prepare", "stop_prediction", "segments", out, "--out", data, "--split", split)
    assert [row["source"][:3] for row in rows(data / "train/clips.tsv")] == ["ann", "bob"]
    (clip,), (labels,) = rows(data / "test/clips.tsv"), data.glob("test/*_se.pth")
    times = np.transpose(torch.load(labels)) / 22050 + float(clip["start"])
    edges = np.cumsum([RATE, len(sentences[0]), RATE, len(sentences[1])]).reshape(2, 2) / RATE
    np.testing.assert_allclose(times, edges, atol=0.25)


class Reader:
    """Stands in for Whisper. It tells each batch's number, and can be killed or get into a loop."""

    name, files = "reader", ()

    def __init__(self):
        self.batches, self.killed_at, self.loops = 0, None, ()

    def require_language(self, language):
        pass

    def transcribe_with_times(self, clips, language):
        if self.batches == self.killed_at:
            raise KeyboardInterrupt
        self.batches += 1
        text = " ha ha ha ha ha ha" if self.batches in self.loops else f" batch{self.batches}"
        return [Transcript(text, "en", [Word(text, len(c) / RATE / 2)]) for c in clips]


@pytest.fixture
def reader(monkeypatch):
    reader = Reader()
    monkeypatch.setattr(infer, "Whisper", lambda name, device: reader)
    return reader


@pytest.fixture
def transcribe(reader, sentences, tmp_path):
    book = write_joined(tmp_path / "book.wav", sentences[:3], pause=3)

    def job(**options):
        options = {"transcribe": "reader", "batch_size": 1, **options}
        infer.CutRecordings(recording=book, out=tmp_path / "cut", **options).run()
        return rows(tmp_path / "cut/transcripts.tsv")

    return job


def test_a_killed_run_goes_on_within_a_recording(reader, transcribe, tmp_path):
    reader.killed_at = 2
    with pytest.raises(KeyboardInterrupt):
        transcribe()
    reader.killed_at = None
    assert [row["text"] for row in transcribe()] == ["batch1", "batch2", "batch3"]
    assert not list(tmp_path.glob("cut/.fairseq-speech/.partial*"))
    assert list(transcribe(transcribe=None, batch_size=8)[0]) == ["path", "speaker"]
    assert not (tmp_path / "cut/text").exists()


def test_the_cuts_of_a_predictor_get_their_text_too(transcribe):
    clips = transcribe(checkpoint=shared("cases/stop_checkpoint.pt"), threshold=1)
    assert [row["text"] for row in clips] == ["batch1", "batch2", "batch3"]


def test_suspect_text_is_heard_again_and_else_not_trained_on(reader, transcribe, tmp_path, capsys):
    reader.loops = (1, 3, 5)
    assert [row["suspect"] for row in transcribe()] == ["", "", "loop"]
    assert "suspect text, loop: 1 clip (book-00002)" in capsys.readouterr().out
    out = tmp_path / "cut"
    assert (out / "text").read_text() == "book-00000 batch4\nbook-00001 batch2\n"
    for find in "audio", "clips":
        corpus = api.Corpus(out, find=find, with_text=True)
        assert [each.text for each in corpus.recordings] == ["batch4", "batch2"]
    assert len(api.Corpus(out).recordings) == 3


@pytest.mark.slow
def test_real_speech_is_cut_at_its_sentences_and_each_clip_has_its_own_words(tmp_path):
    read = api.Corpus(shared("data/read"), speakers=["1998"], with_text=True).recordings[3:6]
    book = write_joined(tmp_path / "book.wav", [each.read(RATE) for each in read], pause=0)
    command("infer", "stop_prediction", book, "--out", tmp_path, "--transcribe", whisper_tiny())
    texts = [normalize_text(row["text"]) for row in rows(tmp_path / "transcripts.tsv")]
    assert [text.split()[0] for text in texts] == ["in", "the", "the"]
    errors, words = count_word_errors([normalize_text(each.text) for each in read], texts)
    assert errors / words < 0.3


@pytest.mark.slow
def test_one_recipe_goes_from_long_recordings_to_scores(sentences, tmp_path):
    books, work = tmp_path / "my books", tmp_path / "my work"
    write_joined(books / "ann/chapter 1.wav", sentences[:2])
    write_joined(books / "bob/chapter 1.wav", sentences[2:4])
    flags = "--whisper", whisper_tiny(), "--target-seconds", "0,15", "--conversions", 1
    keys = "task.max_mel_length=16", "optimization.max_update=2"
    run(CHECKOUT / "recipes/mel_conversion/from_recordings.sh", books, work, *flags, *keys)
    clips = rows(work / "corpus/transcripts.tsv")
    assert [row["speaker"] for row in clips] == ["ann", "ann", "bob", "bob"]
    assert any(row["text"] for row in clips)
    assert all(row["text_origin"].startswith("model-labelled by ") for row in clips)
    assert (work / "data/speakers.txt").read_text().split() == ["ann", "bob"]
    assert {"wer", "cer"} <= json.loads((work / "scores/scores.json").read_text()).keys()
