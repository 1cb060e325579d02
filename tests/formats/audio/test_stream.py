import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.audio.stream import AudioStream, stream_audio, stream_clip
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp


@pytest.mark.parametrize(
    ("suffix", "rate", "channels"),
    [("wav", 22050, 1), ("flac", 16000, 2), ("mp3", 44100, 2), ("mp3", 22050, 1)],
)
def test_a_stream_gives_the_samples_of_the_whole_file(tmp_path, suffix, rate, channels):
    time = np.arange(300000)[:, None] / rate
    path = tmp_path / f"long.{suffix}"
    soundfile.write(path, 0.3 * np.sin(2000 * time**1.3 + np.arange(channels)), rate)
    whole = read_audio(path, 22050)
    with stream_audio(path, 22050) as stream:
        pieces = [stream[start : start + 50000] for start in range(0, 500000, 50000)]
    assert stream.decoded == len(whole)
    np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-6)


@given(st.lists(st.integers(0, 100)), st.lists(st.tuples(st.integers(0, 120), st.integers(0, 120))))
def test_forward_slices_equal_those_of_an_array(cuts, windows):
    samples = np.arange(100)
    stream = AudioStream(iter(np.split(samples, sorted(cuts))))
    for start, stop in sorted(windows):
        assert np.array_equal(stream[start:stop], samples[start:stop])


def test_going_back_is_refused():
    stream = AudioStream(iter([np.arange(10)]))
    assert stream[5:6] == 5
    with pytest.raises(ValueError, match="sample 4 was dropped"):
        stream[4:6]


def test_a_late_nan_names_the_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(100000), np.nan], 8000, "FLOAT")
    expected = pytest.raises(DataError, match=r"a\.wav: holds NaN")
    with expected, stream_audio(tmp_path / "a.wav", 8000) as stream:
        stream[0:200000]


@pytest.mark.parametrize(("suffix", "rate"), [("wav", 22050), ("flac", 16000), ("mp3", 44100)])
def test_an_scp_entry_streams_as_its_file_reads(tmp_path, suffix, rate):
    path = tmp_path / f"long.{suffix}"
    soundfile.write(path, 0.3 * np.sin(2000 * (np.arange(200000) / rate) ** 1.3), rate)
    (tmp_path / "wav.scp").write_text(f"a {path}")
    whole = read_audio(path, 22050)
    with stream_clip(WavScp(tmp_path / "wav.scp").open(0), 22050) as (stream, length):
        np.testing.assert_allclose(stream[0 : 2 * length], whole, atol=1e-6)
    assert length == len(whole)
