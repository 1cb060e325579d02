from collections import Counter
from itertools import permutations

import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.tools.corpus.folders import list_recordings
from tests.support import shared
from tests.tools.corpus.trees import touch, write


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


def test_folders_that_all_link_to_each_other_are_refused(tmp_path):
    touch(tmp_path, *(f"{n}/{n}.wav" for n in range(12)))
    for one, other in permutations(range(12), 2):
        (tmp_path / f"{one}/to{other}").symlink_to(tmp_path / str(other))
    with pytest.raises(DataError, match="by more than 20 paths"):
        list_recordings(tmp_path)


def test_folders_that_are_nested_too_deeply_are_refused(tmp_path):
    (touch(tmp_path, "a/" * 100 + "1.wav") / "loop").symlink_to("loop")
    assert len(list_recordings(tmp_path)) == 1
    with pytest.raises(DataError, match="nested more than 100 deep"):
        list_recordings(touch(tmp_path, "a/" * 101 + "1.wav"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id\tsplit\na\ttrain\nb\tholdout\n", r"tsv:3: has the split 'holdout'.* does it mean"),
        ("id\ttext\tpartition\na\tA\t1\nb\tB\t2\n", "'partition' looks like a split"),
        ("id\ttext\tgroup\na\tA\t\nb\tB\tTest\n", "'group' looks like a split"),
        ("id\ttext\tis_test\na\tA\tno\nb\tB\tyes\n", "'is_test' looks like a split"),
        ("name\tsplit\nb\ttest\n", "column (path or )?id"),
    ],
)
@pytest.mark.parametrize("find", ["audio", "clips"])
def test_a_table_whose_splits_are_unclear_is_refused(tmp_path, table, message, find):
    write(touch(tmp_path, "a.wav", "b.wav"), {"transcripts.tsv": table})
    with pytest.raises(DataError, match=message):
        Corpus(tmp_path, find=find)


def test_a_subset_is_a_split_where_the_table_has_none(tmp_path):
    write(touch(tmp_path, "a.wav", "b.wav"), {"transcripts.tsv": "id\tsubset\na\t\nb\ttest\n"})
    assert [each.split for each in Corpus(tmp_path).recordings] == [None, "test"]


def test_a_misspelt_test_id_is_not_trained_on(tmp_path):
    write(touch(tmp_path, "a.wav", "b1.wav"), {"transcripts.tsv": "id\tsplit\na\t\nb01\ttest\n"})
    with pytest.raises(DataError, match="marks 'b01' as test, but no file has that name"):
        Corpus(tmp_path).split()


def test_real_read_speech():
    counts = Counter(recording.speaker for recording in list_recordings(shared("data/read")))
    assert (len(counts), counts["1688"], counts["LJ"]) == (21, 7, 8)


def test_a_table_without_tabs_is_refused(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "transcripts.tsv").write_text("id,speaker\na,one\n")
    with pytest.raises(DataError, match="Separate the columns with tabs"):
        list_recordings(tmp_path)
