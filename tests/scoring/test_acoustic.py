"""Each measure meets a change whose size is known."""

import numpy as np
import pytest
import scipy

from fairseq_speech_ext import DataError
from fairseq_speech_ext.scoring.acoustic import (
    Speech,
    align,
    f0_correlation,
    frame_by_frame,
    mel_cepstral_distortion,
)

TIMES = np.arange(16000) / 16000
MELODY = 150 * 2 ** (np.sin(2 * np.pi * 1.5 * TIMES) / 3)


def hum(hertz):
    phase = 2 * np.pi * np.cumsum(hertz) / 16000
    return sum(np.sin(number * phase) / number for number in range(1, 12)).astype("f4") / 4


def mcd(one, other):
    one, other = Speech(one.astype("f4")), Speech(other.astype("f4"))
    return mel_cepstral_distortion(one, other, align(one, other))


def correlation(made, natural, pairing=frame_by_frame):
    made, natural = Speech(made), Speech(natural)
    return f0_correlation(made, natural, pairing(made, natural))


def test_the_distortion_by_a_filter_is_the_spread_of_its_gain_in_decibels():
    noise, taps = np.random.default_rng(0).normal(0, 0.1, 16000), [1, -0.6]
    audio_utils = pytest.importorskip("transformers.audio_utils")
    mels = np.linspace(*audio_utils.hertz_to_mel(np.array([80.0, 7600]), "slaney"), 82)[1:-1]
    gains = scipy.signal.freqz(taps, worN=audio_utils.mel_to_hertz(mels, "slaney"), fs=16000)[1]
    filtered = scipy.signal.lfilter(taps, 1, noise)
    assert mcd(filtered, noise) == pytest.approx(np.std(20 * np.log10(abs(gains))), rel=0.02)


def test_level_pauses_and_tempo_are_no_distortion():
    samples, pause = hum(MELODY), np.zeros(8000)
    assert mcd(samples / 50, samples) < 0.001
    unrelated = mcd(hum(2 * MELODY), samples)
    assert mcd(np.r_[pause, samples, pause], samples) < unrelated / 10
    assert mcd(hum(MELODY.repeat(2)), samples) < unrelated / 5


def test_f0_follows_the_melody():
    np.testing.assert_allclose(Speech(hum(MELODY)).f0[5:95], MELODY[800:15200:160], rtol=0.02)


def test_the_correlation_follows_the_melody_and_not_its_height_or_tempo():
    natural = hum(MELODY)
    assert correlation(hum(1.5 * MELODY), natural) > 0.99
    assert correlation(hum(150**2 / MELODY), natural) < -0.99
    slow = hum(MELODY.repeat(2))
    assert abs(correlation(slow, natural)) < 0.6 and correlation(slow, natural, align) > 0.99


@pytest.mark.parametrize("length", [1, 300, 16000])
def test_silence_scores_badly_and_cannot_be_compared_with(length):
    silence = np.zeros(length, "f4")
    assert correlation(silence, hum(MELODY), align) == 0
    assert correlation(hum(MELODY), silence, align) is None
    assert 10 < mcd(silence, hum(MELODY)) < 100


def test_what_is_too_long_to_align_is_refused():
    with pytest.raises(DataError, match="lasts 121 s"):
        mcd(np.zeros(121 * 16000), hum(MELODY))
