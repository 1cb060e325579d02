import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import chisquare, ks_2samp

from fairseq_speech_ext import DataError
from fairseq_speech_ext.masked_set.data.masks import draw_observed


def draw_many(mask_type, rows, count):
    rng = np.random.default_rng(1)
    return np.array([draw_observed(mask_type, rows, 100, rng) for _ in range(count)])


@pytest.mark.parametrize(
    "mask_type, lowest, highest",
    [("arb_expand", 0, 199), ("expand", 25, 199), ("few_expand", 0, 24), ("det_expand", 100, 100)],
)
def test_counts_and_rows_are_uniform(mask_type, lowest, highest):
    masks = draw_many(mask_type, np.zeros((200, 1)), 6000)
    counts = masks.sum(axis=1)
    assert (counts.min(), counts.max()) == (lowest, highest)
    if lowest < highest:
        assert chisquare(np.bincount(counts)[lowest:]).pvalue > 0.001
    assert chisquare(masks.sum(axis=0)).pvalue > 0.001


@pytest.mark.parametrize("width", [1, 3, 1024])
def test_complete_has_the_distribution_of_random_half_spaces(width):
    rng = np.random.default_rng(2)
    rows = rng.normal(0, 0.3, (200, width)).astype(np.float32)
    sides = (rng.random((3000, width)) - 0.5) @ rows.T + rng.random((3000, 1)) - 0.5 > 0
    expected = sides.sum(axis=1)
    counts = draw_many("complete", rows, 1000).sum(axis=1)
    assert counts.min() >= 25
    assert ks_2samp(counts, expected[expected >= 25]).pvalue > 0.001


def test_complete_masks_are_cut_by_a_plane():
    rows = np.random.default_rng(3).normal(size=(80, 4))
    for mask in draw_many("complete", rows, 5):
        signed = np.where(mask, -1, 1)[:, None] * np.c_[rows, np.ones(80)]
        assert linprog(np.zeros(5), signed, -np.ones(80), bounds=(None, None)).success


def test_complete_gives_up_rather_than_drawing_for_ever():
    with pytest.raises(DataError, match="half-spaces"):
        draw_many("complete", np.full((16, 2), np.nan), 1)
