"""Language models: estimated from text, read from files, and scored by KenLM."""

import gzip
import math
from pathlib import Path

import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.decoding import language_model
from fairseq_speech_ext.av_hubert.decoding.language_model import LanguageModel
from fairseq_speech_ext.av_hubert.decoding.ngrams import estimate_arpa

TEXT = "the cat sat\nthe cat ran\na caf\xe9 isn't a cat\n"
LETTERS = "abcdefghijklmnopqrstuvwxyz'"
# KenLM's build_binary made these from the ARPA file of TEXT, at order 3.
BINARIES = [Path(__file__).with_name(f"{kind}.kenlm") for kind in ("probing", "trie")]


def arpa(text=TEXT, order=3):
    return "\n".join(estimate_arpa(map(str.split, text.splitlines()), order)) + "\n"


def load(folder, content, order=3):
    (folder / "lm").write_bytes(content.encode() if isinstance(content, str) else content)
    return LanguageModel(folder / "lm", order, LETTERS)


def after(model, words):
    history, total = model.start(), 0
    for word in words:
        history, score = model.score(history, model.find(word))
        total += score
    return history, total


def scores(model):
    sentences = ["the cat sat", "a cafe\u0301 isn't the dog", "CAT"]
    ends = [after(model, sentence.split()) for sentence in sentences]
    return [total + model.end_score(history) for history, total in ends]


@pytest.mark.parametrize(("order", "sentences"), [(2, 300), (3, 1), (4, 300), (6, 20)])
def test_kenlm_finds_that_the_next_words_probabilities_sum_to_one(tmp_path, order, sentences):
    rng = np.random.default_rng(order)
    lines = [[f"w{n % 90}" for n in rng.zipf(1.3, rng.integers(1, 8))] for _ in range(sentences)]
    model = load(tmp_path, "\n".join(map(" ".join, lines)), order)
    histories = [line[:end] for line in lines[:5] for end in range(len(line) + 1)]
    for words in [*histories, ["new"], ["w1", "new", "w2"], lines[0][::-1]]:
        history = after(model, words)[0]
        each = [model.score(history, index)[1] for index in (0, *model.words.values())]
        assert np.exp([*each, model.end_score(history)]).sum() == pytest.approx(1, abs=1e-4)


def test_a_word_is_likely_in_new_places_if_it_follows_many_words(tmp_path):
    model = load(tmp_path, "san francisco\n" * 9 + "my glasses\nher glasses\nnew glasses\n")
    assert after(model, ["odd", "glasses"])[1] > after(model, ["odd", "francisco"])[1]
    assert after(model, ["san", "glasses"])[1] < after(model, ["san", "francisco"])[1]


def test_a_model_that_can_be_worked_out_by_hand(tmp_path):
    # Half of each count is spared. Alone, a and </s> then have 1/4 + 1/6, and <unk> has 1/6.
    model = load(tmp_path, "a", order=2)
    assert after(model, ["a"])[1] == pytest.approx(math.log(1 / 2 + 5 / 24), abs=1e-5)
    assert after(model, ["b"])[1] == pytest.approx(math.log(1 / 12), abs=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        arpa(),
        ("A notice\n\n" + arpa()).replace("\n", "\r\n").encode("utf-8-sig"),
        arpa(TEXT.upper()).encode("utf-16"),
        gzip.compress(arpa().encode()),
        *(path.read_bytes() for path in BINARIES),
        '\ufeffThe cat sat.\r\n\r\n"The cat, ran!"\r\n<s> A cafe\u0301 isn\u2019t a cat </s>',
    ],
    ids=["arpa", "windows", "upper case", "gzip", "probing", "trie", "prose"],
)
def test_every_form_of_a_model_gives_the_same_scores(tmp_path, content):
    expected = scores(load(tmp_path, TEXT))
    assert scores(load(tmp_path, content)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n...\n", "lm: has no words"),
        (b"one\ntw\xf6\n", "lm:2: found byte 0xf6"),
        (arpa()[:300], "lm: cannot be read as a language model"),
        (arpa(order=7), "order 2 to 6"),
        (gzip.compress(arpa().encode())[:99], "lm: cannot be read as a language model"),
        (BINARIES[0].read_bytes()[:400], "without its whole list of words"),
        (BINARIES[1].read_bytes()[:-1], "without its whole list of words"),
        (BINARIES[1].read_bytes().replace(b"version 5", b"version 4"), "lm: cannot be read as a"),
        ("word " * 999, "plain text of more than"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(language_model, "MAX_TEXT_BYTES", 4000)
    with pytest.raises(DataError, match=message):
        load(tmp_path, content)
