import numpy as np
import pytest
import scipy
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import NumpyVersion
from scipy.io import wavfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.audio.clips import audio_info, read_audio
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from tests.support import shared

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(4000) / 16000)
NOISE = np.random.default_rng(0).uniform(-1, 1, 30000).astype(np.float32)
RATES = st.sampled_from([8000, 11025, 16000, 22050, 24000, 44100, 48000, 96000])


@pytest.mark.parametrize(
    "name", ["PCM_U8.wav", "PCM_16.wav", "PCM_24.wav", "FLOAT.wav", "ULAW.wav", "PCM_16.flac"]
)
def test_every_encoding_has_the_same_scale(tmp_path, name):
    soundfile.write(tmp_path / name, TONE, 16000, name.split(".")[0])
    np.testing.assert_allclose(read_audio(tmp_path / name, 16000), TONE, atol=0.02)


@given(RATES, RATES, st.integers(1, 30000), st.floats(0, 1.1), st.none() | st.integers(0, 9000))
def test_a_window_is_a_slice_of_the_whole(tmp_path_factory, own, rate, length, place, count):
    path = tmp_path_factory.getbasetemp() / "window.wav"
    wavfile.write(path, own, NOISE[:length])
    whole = NOISE[:length] if own == rate else soxr.resample(NOISE[:length], own, rate)
    assert len(whole) == audio_info(path).samples_at(rate)
    np.testing.assert_array_equal(read_audio(path, rate), whole)
    start = int(place * len(whole))
    stop = None if count is None else start + count
    window = read_audio(path, rate, start=start, stop=stop)
    np.testing.assert_allclose(window, whole[start:stop], atol=2e-6 * (own != rate), rtol=0)


def test_a_window_is_resampled_without_reading_the_rest(tmp_path):
    damaged = NOISE.copy()
    damaged[:9000] = damaged[21000:] = np.nan
    wavfile.write(tmp_path / "a.wav", 44100, damaged)
    window = read_audio(tmp_path / "a.wav", 24000, start=5400, stop=11000)
    np.testing.assert_allclose(window, soxr.resample(NOISE, 44100, 24000)[5400:11000], atol=2e-6)


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_unusual_wav_files_are_read_as_scipy_reads_them():
    paths = sorted(shared("data/formats").glob("*.wav"))
    assert paths
    for path in paths:
        if "ulaw" in path.name:  # SciPy has no decoder; this is G.711's formula
            rate, content = 8000, path.read_bytes()
            at = content.index(b"data") + 8
            codes = 255 - np.frombuffer(content, np.uint8, content[at - 4], at).astype(int)
            sizes = ((codes & 15) * 8 + 132 << (codes >> 4 & 7)) - 132
            stored = np.where(codes & 128, -sizes, sizes).astype(np.int16)
        elif path.read_bytes()[:4] == b"RF64" and NumpyVersion(scipy.__version__) < "1.14.0":
            continue
        else:
            rate, stored = wavfile.read(path)
        scale = 1 if stored.dtype.kind == "f" else 2.0 ** (8 * stored.itemsize - 1)
        samples = stored.reshape(len(stored), -1) / scale - (stored.dtype.kind == "u")
        assert audio_info(path) == (len(samples), rate, samples.shape[1])
        np.testing.assert_allclose(read_audio(path, rate), samples.mean(1), atol=1e-6)


def test_bad_audio_is_named(tmp_path):
    (tmp_path / "text.wav").write_text("no audio")
    wavfile.write(tmp_path / "nan.wav", 16000, np.array([0, np.nan], np.float32))
    for name, cause in {
        "text": "cannot be read as audio",
        "nan": "holds NaN",
        "gone": "no such",
    }.items():
        with pytest.raises(DataError, match=f"{name}.wav: {cause}"):
            read_audio(tmp_path / f"{name}.wav", 16000)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_wav_has_the_values_of_libsndfile_bit_for_bit(tmp_path, subtype, channels):
    samples = np.random.default_rng(0).uniform(-1, 1, (5000, channels))
    soundfile.write(tmp_path / "a.wav", samples, 16000, subtype)
    expected, _ = soundfile.read(tmp_path / "a.wav", dtype="float32", always_2d=True)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", 16000), expected.mean(1))


def test_a_window_of_an_mp3_is_a_slice_of_the_whole(corpus, tmp_path):
    speech = np.tile(read_audio(corpus / "audio/bass_00000.wav", 16000), 4)
    soundfile.write(tmp_path / "a.mp3", speech, 16000)
    whole = read_audio(tmp_path / "a.mp3", 16000)
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.mp3")
    for start in (5000, 40000, 70001):
        expected = whole[start : start + 4000]
        window = read_audio(tmp_path / "a.mp3", 16000, start=start, stop=start + 4000)
        np.testing.assert_allclose(window, expected, atol=1e-6)
        with WavScp(tmp_path / "wav.scp").open(0) as entry:
            np.testing.assert_allclose(entry.read(16000, start, start + 4000), expected, atol=1e-6)
