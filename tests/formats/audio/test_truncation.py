"""A file that is cut short is named, and one that only looks so is read."""

import struct

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.audio.clips import audio_info, open_clip, read_audio
from fairseq_speech_ext.formats.audio.stream import stream_audio
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from tests.formats.audio.encoding import encode
from tests.formats.samples import SPEECH, sound_bytes

ENCODINGS = [
    *("WAV PCM_16", "WAV PCM_24", "WAV FLOAT", "WAV IMA_ADPCM", "WAV GSM610", "WAVEX PCM_16"),
    *("RF64 PCM_16", "W64 PCM_16", "AIFF PCM_16", "AU PCM_16", "NIST PCM_16", "FLAC PCM_16"),
    *("OGG VORBIS", "MP3 MPEG_LAYER_III"),
]


def whole(path):
    return read_audio(path, 16000)


def streamed(path):
    with stream_audio(path, 16000) as stream:
        return stream[0 : 1 << 30]


def by_scp(path):
    path.with_name("wav.scp").write_text(f"a {path}")
    return WavScp(path.with_name("wav.scp")).read(0, 16000)


def refuse(path, cause, readers):
    for read in readers:
        with pytest.raises(DataError, match=f"{path.name}.*({cause})"):
            read(path)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_audio_is_read_whole_and_refused_when_cut(tmp_path, encoding):
    path, content = tmp_path / "a.snd", sound_bytes(*encoding.split())
    path.write_bytes(content)
    expected = soundfile.read(path, audio_info(path).samples, dtype="float32")[0]
    for read in (whole, streamed, by_scp):
        np.testing.assert_allclose(read(path), expected, atol=1e-5 if "MP3" in encoding else 1e-6)
    with open_clip(path) as clip:
        for start in (9000, 100):
            window = clip.read(16000, start, start + 500)
            np.testing.assert_allclose(window, expected[start : start + 500], atol=1e-6)
    for size in (len(content) // 2, len(content) - 10):
        path.write_bytes(content[:size])
        causes = "cut short|cannot be read as audio|ends before"  # by libsndfile's version
        refuse(path, causes, (audio_info, whole, streamed, by_scp))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_the_sizes_that_a_pipe_leaves_are_no_damage(tmp_path, subtype, size):
    content = bytearray(sound_bytes("WAV", subtype))
    struct.pack_into("<I", content, 4, min(size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    (tmp_path / "a.wav").write_bytes(content)
    for read in (whole, streamed, by_scp):
        np.testing.assert_allclose(read(tmp_path / "a.wav"), SPEECH, atol=1e-4)


def test_nan_is_refused_in_one_channel_too(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.array([[0, 0], [np.inf, -np.inf]]), 16000, "FLOAT")
    refuse(tmp_path / "a.wav", "holds NaN", (whole, streamed, by_scp))
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav[:,1:1]")
    with pytest.raises(DataError, match=r"wav.scp:1: .*holds NaN"):
        WavScp(tmp_path / "wav.scp").read(0, 16000)


def test_a_cut_behind_long_tags_is_named(tmp_path):
    content = sound_bytes("WAV", "PCM_24")
    tags = b"INFO" + 40 * (b"ICMT" + struct.pack("<I", 200) + b"x" * 200)
    body = content[8:36] + b"LIST" + struct.pack("<I", len(tags)) + tags + content[36:]
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body[:-99])
    refuse(tmp_path / "a.wav", "cut short", [audio_info])


@pytest.mark.parametrize("kind", ["ogg libopus", "ogg vorbis"])
def test_one_page_of_ogg_that_starts_late_is_whole(tmp_path, kind):
    content = encode(SPEECH[:8000], 16000, *kind.split(), channels=2, start=3)
    (tmp_path / "a.ogg").write_bytes(content)
    assert len(whole(tmp_path / "a.ogg")) == pytest.approx(8000, abs=500)
