from collections import Counter

import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.tools.corpus.folders import list_recordings
from fairseq_speech_ext.tools.corpus.reader import Corpus
from tests.support import shared
from tests.tools.corpus.trees import touch


def speakers(folder):
    return [(recording.name, recording.speaker) for recording in list_recordings(folder)]


def test_audio_is_found_sorted_with_the_first_folder_as_speaker(tmp_path):
    root = touch(tmp_path / "me", "top.v2.WAV", "19/198/b.flac", "19/a.wav", "19/._a.wav", "a.txt")
    (root / "20").symlink_to(touch(tmp_path / "elsewhere", "c.wav"))
    (root / "19" / "loop").symlink_to(root)
    assert speakers(root) == [("19/198/b", "19"), ("19/a", "19"), ("20/c", "20"), ("top.v2", "me")]


@pytest.mark.parametrize(
    "table",
    [
        "id\tspeaker\na\tAnn\n",
        "path\tspeaker\ttext\n./audio/a.wav\tAnn\thello",
        "\ufeffSpeaker\tPath\r\n\r\nAnn\taudio\\a.wav\r\n",
    ],
)
def test_a_table_names_the_speakers(tmp_path, table, caplog):
    (touch(tmp_path, "audio/a.wav", "audio/b.wav") / "transcripts.tsv").write_bytes(table.encode())
    assert speakers(tmp_path) == [("audio/a", "Ann"), ("audio/b", "audio")]
    assert "lacks 1 recordings, such as audio/b.wav" in caplog.text


@pytest.mark.parametrize(
    "row, message", [("a\tBob", "'Bob' here and 'Ann'"), ("b\t", "no speaker")]
)
def test_a_bad_row_is_cited(tmp_path, row, message):
    (touch(tmp_path, "a.wav") / "transcripts.tsv").write_text(f"id\tspeaker\na\tAnn\n{row}\n")
    with pytest.raises(DataError, match=f"transcripts.tsv:3: .*{message}"):
        list_recordings(tmp_path)


def test_missing_empty_and_ambiguous_folders_are_refused(tmp_path):
    with pytest.raises(DataError, match="cannot be listed"):
        list_recordings(tmp_path / "absent")
    with pytest.raises(DataError, match="holds no audio"):
        list_recordings(tmp_path)
    with pytest.raises(DataError, match=r"a\.wav: differs from a\.flac"):
        list_recordings(touch(tmp_path, "a.wav", "a.flac"))


def test_splits_hold_out_every_nth_recording_or_whole_speakers(tmp_path):
    corpus = Corpus(touch(tmp_path, *(f"{s}/{n}.wav" for s in "ab" for n in "123")))
    for options, held_out in [
        ({"valid_every": 3}, ["a/3", "b/3"]),
        ({"valid_speakers": ["a"]}, ["a/1", "a/2", "a/3"]),
    ]:
        splits = corpus.split(**options)
        assert [recording.name for recording in splits["valid"]] == held_out
        assert sorted(splits["train"] + splits["valid"]) == corpus.recordings
    for options in ({"valid_every": 7}, {"valid_every": 1}, {"valid_speakers": ["a", "c"]}):
        with pytest.raises(ConfigError):
            corpus.split(**options)


def test_real_read_speech():
    counts = Counter(recording.speaker for recording in list_recordings(shared("data/read")))
    assert (len(counts), counts["1688"], counts["LJ"]) == (21, 7, 8)


def test_a_table_without_tabs_is_refused(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "transcripts.tsv").write_text("id,speaker\na,one\n")
    with pytest.raises(DataError, match="Separate the columns with tabs"):
        list_recordings(tmp_path)
