"""fairseq's own functions name the members of a zip, and we read them as we read the files."""

import zipfile

import numpy as np
import pytest
import soundfile
from fairseq.data.audio.audio_utils import parse_path, read_from_stored_zip

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.digests import Digests
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.video.container import is_video
from fairseq_speech_ext.formats.video.frames import read_grey_clip
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from tests.support import shared

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 8000)


def as_member(path, folder):
    with zipfile.ZipFile(archive := folder / "all.zip", "w") as packed:
        packed.write(path, "first")
        packed.writestr("second", b"RIFF" * 1000)
    name = f"{archive}:{30 + len('first')}:{path.stat().st_size}"
    file, place = parse_path(name)
    assert read_from_stored_zip(file, *place) == path.read_bytes()
    return name


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_audio(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", NOISE, 16000)
    member = as_member(path, tmp_path)
    assert np.array_equal(read_audio(member, 16000), whole := read_audio(path, 16000))
    (tmp_path / "wav.scp").write_text(f"a {member}\n")
    assert np.array_equal(WavScp(tmp_path / "wav.scp").read(0, 16000, 100, 900), whole[100:900])
    assert Digests().of(member) == Digests().of(path) and not is_video(member)


@pytest.mark.parametrize("name", ["rotated.mp4", "late_sound.mkv"])
def test_video(tmp_path, name):
    member = as_member(path := shared(f"cases/{name}"), tmp_path)
    assert np.array_equal(read_grey_clip(member)[0], read_grey_clip(path)[0]) and is_video(member)
    assert np.array_equal(read_soundtrack(member, 16000), read_soundtrack(path, 16000))


def test_a_member_past_the_end_is_refused_and_a_file_of_that_name_is_a_file(tmp_path):
    soundfile.write(tmp_path / "a.zip", NOISE, 16000, format="WAV")
    with pytest.raises(DataError, match=r"a\.zip:50:90000: is cut short"):
        read_audio(name := tmp_path / "a.zip:50:90000", 16000)
    (tmp_path / "a.zip").rename(name)
    assert len(read_audio(name, 16000)) == len(NOISE)
