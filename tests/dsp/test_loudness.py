import numpy as np
import pyloudnorm
import pytest

from fairseq_speech_ext.dsp.loudness import integrated_loudness
from tests.golden import Golden


@pytest.mark.parametrize("name", ["source", "reference.0", "vad.no_lead", "audio_raw"])
def test_it_is_what_torchaudio_measures(name):
    golden = Golden("knn_vc")
    samples = golden[name] / (1 if name == "audio_raw" else 32768)
    expected = golden.spec["loudness_lkfs"][name]
    tolerance = golden.spec["tolerance"]["loudness_db"]
    assert integrated_loudness([samples.numpy()], 16000) == pytest.approx(expected, abs=tolerance)


def test_the_pieces_of_a_long_recording_are_gated_together():
    levels = np.repeat([0.2, 0, 0.02, 0.02, 0.02, 0.1], 5 * 8000)
    samples = np.random.default_rng(1).normal(0, levels)
    expected = pyloudnorm.Meter(8000).integrated_loudness(samples)
    pieces = np.split(samples, [100, 3300, 70_001, 70_002, 150_000])
    assert integrated_loudness(pieces, 8000) == pytest.approx(expected, abs=1e-3)


def test_silence_and_less_than_a_block_have_none():
    noise = np.random.default_rng(1).normal(0, 0.1, 6400)
    assert integrated_loudness([noise], 16000) < 0
    assert integrated_loudness([noise[1:]], 16000) is None
    assert integrated_loudness([0 * noise], 16000) is None
