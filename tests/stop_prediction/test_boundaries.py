import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from fairseq_speech_ext.stop_prediction.model.boundaries import (
    count_hits,
    pair_boundaries,
    peaks_above,
)

SLOTS = st.sets(st.integers(0, 59), max_size=12).map(lambda slots: np.array(sorted(slots), int))


def test_a_run_of_high_scores_gives_one_peak_despite_a_short_dip():
    scores = np.array([0.9, 0.3, 0, 0, 0, 0, 0.4, 0, 0, 0, 0.8, 0.5, 0.2, 0, 0, 0, 0.21])
    assert peaks_above(scores, 0.2).tolist() == [0, 10, 16]
    assert peaks_above(scores, 0.9).tolist() == []


@given(SLOTS, SLOTS, st.floats(0, 6))
def test_hits_are_the_best_one_to_one_matching(found, true, tolerance):
    close = np.abs(found[:, None] - true) <= tolerance
    assert count_hits(found, true, tolerance) == close[linear_sum_assignment(close, True)].sum()


@pytest.mark.parametrize(
    ("starts", "ends", "sentences"),
    [
        ([2, 20], [10, 30], [(2, 11), (20, 31)]),
        ([2, 10], [10, 30], [(2, 10), (10, 31)]),
        ([2, 20], [30], [(2, 31)]),
        ([2], [10, 30], [(2, 31)]),
        ([20], [10], [(0, 11), (20, 50)]),
        ([0], [0, 9], [(0, 10)]),
        ([], [], []),
    ],
)
def test_a_missed_boundary_joins_sentences_and_loses_no_speech(starts, ends, sentences):
    assert pair_boundaries(starts, ends, 50) == sentences


@given(SLOTS, SLOTS)
def test_sentences_never_overlap_and_hold_every_start(starts, ends):
    sentences = pair_boundaries(starts, ends, 60)
    edges = [0, *np.ravel(sentences), 60]
    assert edges == sorted(edges)
    assert all(any(begin <= start < end for begin, end in sentences) for start in starts)
