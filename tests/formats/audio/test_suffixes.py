import pytest

from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.tools.corpus.folders import list_recordings


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("recordings", "others"),
    [
        ("a.m4a b.WEBM c.w64 d.au e.rf64 f.wav", ""),
        ("a.wav b.mp3", "a.webm a.mp4 a.m4a b.w64"),
        ("audio/a.wav", "video/a.webm video/b.mp4"),
        ("a.mp4 b.mkv", ""),
    ],
)
def test_each_recording_is_found_once(tmp_path, caplog, recordings, others):
    touch(tmp_path, f"{recordings} {others}")
    found = [each.path for each in list_recordings(tmp_path)]
    assert found == [tmp_path / name for name in recordings.split()]
    assert (f"passed over {len(others.split())} " in caplog.text) == bool(others)


def test_a_lip_video_is_not_taken_for_its_own_audio_file(tmp_path):
    touch(tmp_path, "a.mp4 a.m4a b.webm c.mp4 c.wav c.aac")
    clips = Corpus(tmp_path, find="clips").recordings
    assert [each.path.name for each in clips] == ["a.m4a", "b.webm", "c.wav"]
