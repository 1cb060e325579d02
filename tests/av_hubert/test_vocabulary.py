import io

import pytest
import sentencepiece
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from fairseq_speech_ext.av_hubert.data.vocabulary import Vocabulary
from fairseq_speech_ext.av_hubert.decoding.spelling import as_words

CLUSTERS = Vocabulary(["10", "0", "1", "7", "100"])


@given(st.text("0017  ", max_size=30) | st.text("017 \t-+.e\xa0", max_size=12))
@example("1 " + "9" * 40 + " 18446744073709551617 101 102")
def test_cluster_ids_are_encoded_as_fairseq_would(line):
    expected = CLUSTERS.dictionary.encode_line(line, add_if_not_exist=False, append_eos=False)
    assert CLUSTERS.encode(line).tolist() == expected.tolist()


def round_trip(vocabulary, text):
    return as_words(vocabulary, torch.from_numpy(vocabulary.encode(text)))


@pytest.mark.parametrize(
    ("label", "line", "words"),
    [
        ("wrd", "यह घर है |", "यह घर है |"),
        ("txt", "this house |", "this house |"),
        ("wrd", "h i | <noise> | a |", "hi <noise> a"),
        ("ltr", "sch o n | d a |", "schon da"),
        ("phn", "HH AY1 | AH0 |", "HHAY1 AH0"),
    ],
)
def test_a_bar_ends_words_only_among_letters(label, line, words):
    vocabulary = Vocabulary(sorted(set(line.split())), label=label)
    assert vocabulary.reference(line) == round_trip(vocabulary, line) == words


def test_either_unicode_form_finds_a_symbol_and_no_index_moves():
    vocabulary = Vocabulary(["cafe\u0301", "caf\xe9", "the\u0301", "x"])
    text = "caf\xe9 cafe\u0301 th\xe9 x"
    assert vocabulary.encode(text).tolist() == [4, 4, 6, 7] and len(vocabulary.dictionary) == 8
    assert round_trip(vocabulary, text) == vocabulary.reference(text) == "caf\xe9 caf\xe9 th\xe9 x"


@pytest.mark.parametrize("symbols", [["|", "\xe9"], ["|", "e", "\u0301"]])
@pytest.mark.parametrize("line", ["\xe9 |", "e \u0301 |"])
def test_letters_are_spelled_as_the_dictionary_spells_them(symbols, line):
    assert round_trip(Vocabulary(symbols, label="ltr"), line) == "\xe9"


@pytest.mark.parametrize(
    ("trained_on", "rule", "words"),
    [
        ("CAF\xc9 NOIR...", "nmt_nfkc", "CAF\xc9 NOIR..."),
        ("caf\xe9 noir...", "nmt_nfkc", "caf\xe9 noir..."),
        ("cafe\u0301 noir\u2026", "identity", "caf\xe9 noir\u2026"),
    ],
)
def test_text_takes_the_case_and_form_of_a_subword_model(trained_on, rule, words):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([trained_on] * 5),
        model_writer=model,
        vocab_size=20,
        hard_vocab_limit=False,
        normalization_rule_name=rule,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocabulary = Vocabulary(
        [*map(processor.id_to_piece, range(3, len(processor)))], model.getvalue()
    )
    for text in ("CAF\xc9 NOIR\u2026", "cafe\u0301 noir\u2026"):
        assert round_trip(vocabulary, text) == vocabulary.reference(text) == words
    assert vocabulary.reference("") == "" and vocabulary.reference("no 7")[-2:] == " 7"
