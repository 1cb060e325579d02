import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from fairseq_speech_ext.dsp.filterbank import log_filterbank
from fairseq_speech_ext.dsp.mel import MelSpectrogram

TACOTRON = MelSpectrogram(22050, 1024, 256, 1024, 80, 0, 8000, power=1)
HTK = MelSpectrogram(16000, 2048, 300, 1200, 80, 0, 8000, power=2, scale="htk", unit_area=False)
UNCENTRED = MelSpectrogram(24000, 1024, 240, 697, 80, 80, 11400, power=1, centred=False)
KINDS = [TACOTRON, HTK, UNCENTRED]
NOISE = np.random.default_rng(0).normal(0, 0.1, 40000).astype(np.float32)


def by_torch(mel, samples):
    signal, length = torch.tensor(samples).double(), mel.window_length
    window = torch.hann_window(length, dtype=torch.float64)
    if mel.centred:
        spectrum = torch.stft(signal, mel.fft_size, mel.hop, length, window, return_complex=True)
    else:
        spectrum = torch.fft.rfft(signal.unfold(0, length, mel.hop) * window, mel.fft_size).T
    return mel.filters() @ spectrum.abs().numpy() ** mel.power


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("mel", KINDS)
def test_energies_match_torch_in_float64(mel, precision):
    found = dataclasses.replace(mel, precision=precision)(NOISE)
    assert found.dtype == np.float32 and found.shape == (80, mel.frame_count(len(NOISE)))
    np.testing.assert_allclose(found, by_torch(mel, NOISE), rtol=1e-4)


def test_filters_have_the_values_of_librosa_and_torchaudio():
    assert TACOTRON.filters().sum() == pytest.approx(3.7137, abs=1e-4)
    assert HTK.filters().sum() == pytest.approx(1005.502, abs=1e-3)
    expected = [0.35319, 0.70637, 0.94227, 0.59990, 0.25753]
    np.testing.assert_allclose(HTK.filters()[0, 1:6], expected, atol=1e-5)


@given(st.sampled_from(KINDS), st.integers(0, 40000), st.integers(0, 170), st.integers(0, 170))
def test_a_range_of_frames_has_the_bits_of_the_whole(mel, length, first, count):
    samples = NOISE[:length]
    assert np.array_equal(mel(samples, first, count), mel(samples)[:, first : first + count])


@pytest.mark.parametrize("length", [1, 2, 220, 256, 512, 513, 1024])
def test_a_signal_shorter_than_its_padding_is_reflected_again(length):
    padded = np.pad(NOISE[:length], 512, mode="reflect")
    expected = dataclasses.replace(TACOTRON, centred=False)(padded)
    assert np.array_equal(TACOTRON(NOISE[:length]), expected)
    assert np.array_equal(TACOTRON(NOISE[:length], length // 256), expected[:, -1:])


def test_only_the_needed_samples_are_read():
    asked = []
    HTK.read(lambda *span: asked.append(span) or NOISE[slice(*span)], len(NOISE), 10, 2)
    assert asked == [(3000 - 600, 3300 + 600)]


def test_the_thread_count_changes_no_bit():
    with threadpool_limits(1):
        alone = TACOTRON(NOISE)
    with threadpool_limits(2):
        assert np.array_equal(TACOTRON(NOISE), alone)


def test_features_do_not_depend_on_the_thread_count():
    samples = np.random.default_rng(0).standard_normal(50000).astype(np.float32)
    analyses = [log_filterbank, MelSpectrogram(16000, 2048, 300, 1200, 80, 0, 8000, 2)]
    alone = [analysis(samples) for analysis in analyses]
    try:
        for threads in (2, 7):
            torch.set_num_threads(threads)
            for analysis, expected in zip(analyses, alone):
                np.testing.assert_array_equal(analysis(samples), expected)
    finally:
        torch.set_num_threads(1)
