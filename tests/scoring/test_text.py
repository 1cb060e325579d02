import numpy as np
import pytest
import scipy
from torchmetrics.functional.text import char_error_rate, word_error_rate

from fairseq_speech_ext.scoring.intervals import estimate
from fairseq_speech_ext.scoring.text import (
    count_character_errors,
    count_word_errors,
    normalize_text,
)


def test_the_way_of_writing_is_no_error():
    written = normalize_text("Mr. Grey doesn\u2019t like the colour of 21 cats!")
    assert written == normalize_text("MISTER GRAY DOES NOT LIKE THE COLOR OF TWENTY ONE CATS")
    assert normalize_text("Cafe\u0301, SVP.", "fr") == "caf\xe9 svp"
    assert (
        normalize_text("\u0915\u093f\u0924\u093e\u092c\u0964", "hi")
        == "\u0915\u093f\u0924\u093e\u092c"
    )


def test_error_rates_equal_those_of_torchmetrics():
    rng = np.random.default_rng(0)
    said, heard = (
        [" ".join(rng.choice(["a", "ab", "cab"], rng.integers(1, 9))) for _ in range(20)]
        for _ in range(2)
    )
    for count, theirs in (
        (count_word_errors, word_error_rate),
        (count_character_errors, char_error_rate),
    ):
        errors, lengths = zip(*(count([a], [b]) for a, b in zip(said, heard)))
        assert estimate(errors, lengths).value == pytest.approx(theirs(heard, said).item())


def test_the_interval_of_a_mean_is_close_to_students():
    values = np.random.default_rng(0).normal(5, 2, 200)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(values).interval == pytest.approx(expected, abs=0.02)
    assert estimate(values) == estimate(values)
    assert estimate([3], [4]) == (0.75, None)
    assert estimate([1, 2], [2, 4]) == (0.5, (0.5, 0.5))
