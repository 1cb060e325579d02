import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.audio import compressed
from fairseq_speech_ext.formats.audio.clips import audio_info, open_clip, read_audio
from fairseq_speech_ext.formats.audio.stream import stream_audio
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from tests.formats.audio.encoding import decode, encode, signal
from tests.formats.samples import SPEECH, sound_bytes
from tests.support import shared

KINDS = [
    *("mp3 libmp3lame", "wav libmp3lame", "mp2 mp2", "ipod aac", "adts aac", "matroska aac"),
    *("ogg libopus", "webm libopus", "ogg vorbis", "webm vorbis", "ipod alac"),
    *("flac flac", "ogg flac", "wv wavpack", "matroska pcm_s24le", "wav pcm_s16le"),
    *("w64 pcm_s16le", "au pcm_s16be", "caf pcm_s16le"),
]


@pytest.fixture
def all_are_long(monkeypatch):
    monkeypatch.setattr(compressed, "_KEPT_VALUES", 0)


def id3(size):
    return b"ID3\4\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_one_signal_in_any_format_gives_one_result(tmp_path, kind, seed):
    rng, path = np.random.default_rng([seed, KINDS.index(kind)]), tmp_path / "a.bin"
    container, codec = kind.split()
    rate = int(rng.choice([16000, 24000, 48000] if "opus" in codec else [16000, 22050, 44100]))
    seconds = rng.uniform(1, 1.3)
    content = encode(
        *(signal(seconds, rate), rate, container, codec),
        channels=2 if codec == "vorbis" else rng.integers(1, 3),
        start=0 if seed == 0 else rng.uniform(0, 5),
        piped=seed == 2 and container not in ("ipod", "w64", "wv"),
    )
    path.write_bytes(content)
    decoded, own_rate = decode(path)
    assert audio_info(path)[:2] == (len(decoded), own_rate)
    np.testing.assert_allclose(read_audio(path, own_rate), decoded, atol=1e-6)

    whole, expected = read_audio(path, 16000), signal(seconds, 16000)
    delay = correlate(whole, expected).argmax() - len(expected) + 1  # not every container hides it
    assert abs(delay) < 1200 and abs(len(whole) - len(expected)) < 2400
    aligned = np.pad(whole, 2400)[2400 + delay :][: len(expected)]
    assert np.std(aligned - expected) < 0.15 * np.std(expected)

    (tmp_path / "wav.scp").write_text(f"a {path}\nb cat {path} |")
    entries = WavScp(tmp_path / "wav.scp", allow_pipes=True)
    for position in range(2):
        window = entries.read(position, 16000, 900, 7000)
        np.testing.assert_allclose(window, whole[900:7000], atol=1e-6 * (own_rate != 16000), rtol=0)
    with stream_audio(path, 16000) as stream:
        np.testing.assert_allclose(stream[0:99999], whole, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rate", "settings"),
    [
        ("mp3 libmp3lame", 16000, {"abr": "1", "b": "24000"}),
        ("mp3 libmp3lame", 16000, {"piped": True, "b": "8000"}),
        ("ogg libopus", 16000, {"b": "12000", "application": "voip", "compression_level": "0"}),
        ("webm libopus", 48000, {"start": 3, "compression_level": "0"}),
        ("ogg vorbis", 16000, {"channels": 2}),
        ("ipod aac", 8000, {"b": "12000", "aac_coder": "fast"}),
        ("flac flac", 8000, {"piped": True}),
    ],
)
def test_a_window_of_a_long_recording_is_that_part_of_the_whole(
    tmp_path, monkeypatch, all_are_long, kind, rate, settings
):
    path, samples = tmp_path / "a.bin", signal(17, rate)
    samples += 0.05 * np.random.default_rng(0).standard_normal(len(samples)) * (samples > 0.2)
    path.write_bytes(encode(samples, rate, *kind.split(), **settings))
    whole, rate = decode(path)
    assert audio_info(path).samples == len(whole)
    packets, frames = [], compressed._frames
    monkeypatch.setattr(compressed, "_frames", lambda each: packets.append(each) or frames(each))
    with open_clip(path) as clip:
        for second in (16.5, 0, 10.2, 11, 15.4, 3):
            start, before = int(second * rate), len(packets)
            window = clip.read(rate, start, start + rate)
            np.testing.assert_allclose(window, whole[start : start + rate], atol=1e-6)
            if second == 16.5 and "aac" not in kind:  # the recording is not decoded once more
                assert packets[before].pts * packets[before].time_base > 9


@pytest.mark.parametrize("cover", [0, 200_000, 3_000_000])
def test_an_mp3_without_a_length_is_read_whole(tmp_path, cover):
    samples = np.r_[SPEECH[:8000], np.zeros(24000)]
    path, content = (
        tmp_path / "a.mp3",
        encode(samples, 16000, "mp3", "libmp3lame", piped=True, abr="1"),
    )
    path.write_bytes(content)
    expected, _ = decode(path)
    path.write_bytes(id3(cover) + content[content.index(b"\xff") :] + b"TAG".ljust(128))
    assert audio_info(path).samples == len(expected) >= len(samples)
    np.testing.assert_array_equal(read_audio(path, 16000), expected)


def test_a_real_mp3_of_variable_rate_has_its_full_length():
    samples, rate, _ = audio_info(shared("cases/variable_rate_no_header.mp3"))
    assert round(samples / rate, 1) == 17.4


@pytest.mark.parametrize(
    ("kind", "rate"), [("mp3 libmp3lame", 16000), ("mp3 libmp3lame", 44100), ("ogg libopus", 16000)]
)
def test_files_that_were_joined_are_read_to_the_end(tmp_path, kind, rate):
    first = encode(signal(1, 16000), 16000, *kind.split())
    second = encode(signal(2, rate), rate, *kind.split(), channels=1 + (rate > 16000))
    (tmp_path / "a.bin").write_bytes(first + second)
    assert len(read_audio(tmp_path / "a.bin", 16000)) / 16000 == pytest.approx(3, abs=0.25)


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["mp4 aac", "matroska libopus", "matroska pcm_s16le"])
def test_eight_channels_are_averaged(tmp_path, kind):
    path, expected = tmp_path / "a.bin", signal(0.5, 48000)
    path.write_bytes(encode(expected, 48000, *kind.split(), channels=8))
    assert audio_info(path).channels == 8
    for samples in read_audio(path, 48000), read_soundtrack(path, 48000):
        assert np.std(samples[: len(expected)] - expected) < 0.15 * np.std(expected)


def test_a_damaged_frame_of_an_mp3_is_named_since_the_rest_would_come_early(tmp_path):
    options = {"id3v2_version": "0", "write_xing": "0"}
    content = bytearray(encode(SPEECH, 16000, "mp3", "libmp3lame", options=options, b="32000"))
    content[20 * 144] = 1
    (tmp_path / "a.mp3").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.mp3: has a damaged frame at 0\.72 s"):
        audio_info(tmp_path / "a.mp3")


def test_an_mp3_of_a_free_bit_rate_is_read(tmp_path):
    options = {"id3v2_version": "0", "write_xing": "0"}
    content = bytearray(encode(SPEECH, 16000, "mp3", "libmp3lame", options=options, b="32000"))
    (tmp_path / "usual.mp3").write_bytes(content)
    content[2::144] = bytes(byte & 15 for byte in content[2::144])
    (tmp_path / "free.mp3").write_bytes(content)
    expected = read_audio(tmp_path / "usual.mp3", 16000)
    with open_clip(tmp_path / "free.mp3") as clip:
        np.testing.assert_allclose(clip.read(16000), expected, atol=1e-5)
        np.testing.assert_allclose(clip.read(16000, 9000, 9900), expected[9000:9900], atol=1e-5)


@pytest.mark.parametrize("kind", ["ipod aac", "webm libopus", "ogg libopus", "mp3 libmp3lame"])
def test_half_a_download_is_named(tmp_path, kind):
    content = encode(SPEECH, 16000, *kind.split())
    (tmp_path / "a.bin").write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match=r"a\.bin: (is cut short|cannot be read as audio)"):
        audio_info(tmp_path / "a.bin")


def test_a_lost_page_of_ogg_is_named(tmp_path):
    content = bytearray(encode(np.tile(SPEECH, 2), 16000, "ogg", "libopus"))
    content[len(content) // 2] ^= 1
    (tmp_path / "a.ogg").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.ogg: is cut short or damaged"):
        audio_info(tmp_path / "a.ogg")


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile b.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nb.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b.wav").write_bytes(sound_bytes("WAV", "PCM_16"))
    (tmp_path / "a.m4a").write_text(playlist)
    with pytest.raises(DataError, match="cannot be read as audio"):
        read_audio("a.m4a", 16000)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_flac_from_a_pipe_has_the_values_of_any_flac(tmp_path, subtype):
    content = bytearray(sound_bytes("FLAC", subtype, np.c_[SPEECH, SPEECH[::-1]]))
    (tmp_path / "a.flac").write_bytes(content)
    expected = soundfile.read(tmp_path / "a.flac", dtype="float32")[0].mean(1)
    content[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(content)
    np.testing.assert_array_equal(read_audio(tmp_path / "a.flac", 16000), expected)
