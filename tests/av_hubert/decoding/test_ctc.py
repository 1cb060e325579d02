"""CTC's search, on log probabilities that the tests write."""

import itertools
import math
import sys

import pytest
import torch
import torch.nn.functional as F

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.data.vocabulary import Vocabulary
from fairseq_speech_ext.av_hubert.decoding.ctc import CtcDecoder
from fairseq_speech_ext.av_hubert.decoding.search import Search
from fairseq_speech_ext.av_hubert.decoding.word_times import timed_words
from tests.av_hubert.decoding.test_language_model import after, load

TEXT = "the cat sat\n" * 3 + "a hat\n"
# The symbols, "the hat sat" with "cat" as the second guess, and a word that TEXT lacks.
UNITS = {
    "words": ("the cat hat sat a chat", "the hat/cat sat", "chat"),
    "letters": ("t h e c a s |", "t h e | h/c a t | s a t |", "c h a t |"),
    "subwords": ("_the _c _h _s _a at h", "_the _h/_c at _s at", "_c h at"),
}


def decoder(symbols, **search):
    return CtcDecoder(None, Vocabulary(symbols.replace("_", "\u2581").split()), Search(**search))


def heard(search, spoken):
    """Each token lasts two frames, and three blanks follow it. `a/b` is 60% a and 40% b."""
    rows = []
    for guesses in spoken.replace("_", "\u2581").split():
        rows += [dict(zip(guesses.split("/"), (0.6, 0.4)))] * 2 + [{"<s>": 1}] * 3
    symbols = search.vocabulary.dictionary.symbols
    weights = torch.tensor([[row.get(symbol, 1e-7) for symbol in symbols] for row in rows])
    return weights.log().log_softmax(-1)


@pytest.mark.parametrize("with_lm", [False, True])
def test_a_wide_beam_ranks_all_sentences_as_torchs_ctc_loss_does(tmp_path, with_lm):
    model = load(tmp_path, "a b\nb b a\nb\n", order=4)
    fusion = {"lm": tmp_path / "lm", "lm_weight": 0.7, "word_score": 0.3} if with_lm else {}
    search = decoder("a b", beam=500, nbest=8, **fusion)
    logits = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
    logits[:, 1:4] = -1e4
    log_probs, expected = logits.log_softmax(-1), {}
    for words in (each for size in range(6) for each in itertools.product("ab", repeat=size)):
        target = torch.tensor(search.vocabulary.encode(" ".join(words)))
        score = -F.ctc_loss(log_probs, target, (5,), (len(words),), reduction="sum").item()
        history, prior = after(model, words)
        added = 0.7 * (prior + model.end_score(history)) + 0.3 * len(words)
        expected[" ".join(words)] = score + with_lm * added
    found = {each.text: each.score for each in search.search_frames(log_probs)}
    assert list(found) == sorted(expected, key=expected.get, reverse=True)[:8]
    assert found == pytest.approx({text: expected[text] for text in found}, abs=1e-4)


def test_the_beam_sums_over_alignments_where_greedy_search_takes_one():
    log_probs = torch.tensor([[0.6, 0, 0, 0, 0.4]] * 2).log().clamp(min=-1e4)
    assert decoder("a", beam=1).search_frames(log_probs)[0].text == ""
    (best,) = decoder("a").search_frames(log_probs)
    assert best.text == "a" and math.exp(best.score) == pytest.approx(0.64)


@pytest.mark.parametrize("unit", UNITS)
def test_a_model_of_words_corrects_a_doubt_and_lets_a_new_word_pass(tmp_path, unit):
    symbols, doubtful, new = UNITS[unit]
    (lm := tmp_path / "text").write_text(TEXT)
    plain, fused = decoder(symbols), decoder(symbols, lm=lm, lm_weight=1.0)
    assert plain.search_frames(heard(plain, doubtful))[0].text == "the hat sat"
    (best,) = fused.search_frames(heard(fused, doubtful), first_frame=100)
    words = timed_words(best, 25)
    assert [word.text for word in words] == ["the", "cat", "sat"]
    assert [word.confidence for word in words] == pytest.approx([1, 0.4, 1], abs=1e-4)
    last_token = len(doubtful.rstrip("|").split()) - 1
    assert (words[0].start, words[-1].end) == (4, (100 + 5 * last_token + 2) / 25)
    assert fused.search_frames(heard(fused, new))[0].text == "chat"


@pytest.mark.parametrize("unit", UNITS)
def test_the_tokens_of_a_sentence_score_as_its_words_do(tmp_path, unit):
    symbols, spoken, _ = UNITS[unit]
    model = load(tmp_path, TEXT, order=4)
    search = decoder(symbols, lm=tmp_path / "lm", lm_weight=1.0, word_score=0.0)
    tokens = decoder(symbols, beam=1).search_frames(heard(search, spoken))[0].tokens
    history, score = after(model, ["the", "hat", "sat"])
    found = search.fusion.score_sentence(token.id for token in tokens)
    assert found == pytest.approx(score + model.end_score(history))


@pytest.mark.parametrize("unit", ["letters", "subwords"])
def test_a_model_of_the_recognisers_own_tokens_serves_too(tmp_path, unit):
    symbols, doubtful, _ = UNITS[unit]
    right = " ".join(guesses.split("/")[-1] for guesses in doubtful.split())
    (lm := tmp_path / "text").write_text(right.replace("_", "\u2581"), encoding="utf-8")
    search = decoder(symbols, lm=lm)
    assert search.search_frames(heard(search, doubtful))[0].text == "the cat sat"


@pytest.mark.parametrize("unit", UNITS)
def test_a_model_of_another_language_is_refused(tmp_path, unit):
    (lm := tmp_path / "text").write_text("\u043a\u043e\u0442 \u0441\u0435\u043b", encoding="utf-8")
    with pytest.raises(DataError, match="text: has no word that the recogniser can write"):
        decoder(UNITS[unit][0], lm=lm)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"beam": 0}, "beam is 0"),
        ({"beam": 2, "nbest": 3}, "expected 1 to the beam of 2"),
        ({"lm": "a", "beam": 1}, "a beam of more than 1"),
        ({"lm": "a", "lm_order": 7}, "expected 2 to 6"),
        ({"lm": "a", "word_score": math.inf}, "a finite number"),
        ({"lm_weight": 2}, "no effect without a language model"),
        ({"lm": "/no/such.arpa"}, "such.arpa: cannot be read"),
    ],
)
def test_settings_that_make_no_sense_are_refused(search, message):
    with pytest.raises(DataError, match=message):
        decoder("a", **search)


def test_without_flashlight_the_search_is_greedy_or_says_what_it_needs(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "flashlight", None)
    log_probs = torch.tensor([[0.6, 0, 0, 0, 0.4]] * 2).log().clamp(min=-1e4)
    assert decoder("a").search_frames(log_probs)[0].text == ""
    for search in ({"nbest": 2}, {"lm": tmp_path / "lm"}):
        with pytest.raises(DataError, match="needs the package flashlight-text"):
            decoder("a", **search).search_frames(log_probs)
