"""Tables and text files beside the recordings are read rightly, or refused."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.tools.corpus.metadata.columns import Columns
from fairseq_speech_ext.tools.corpus.metadata.rows import read_rows
from tests.tools.corpus.trees import read, touch, warnings, write


@pytest.fixture
def root(tmp_path):
    return touch(tmp_path / "corpus", "wavs/a.wav", "wavs/b.wav")


@pytest.mark.parametrize("find", ["audio", "clips"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "metadata.csv",
            "audio_file|text|speaker_name\nwavs/a.wav|Oh, one|ann\nwavs/b.wav|Two|bob",
        ),
        ("metadata.csv", "Speaker ID|Path|Text\nann|C:\\old\\a.wav|Oh, one\nbob|/old/b.wav|Two"),
        ("transcripts.csv", 'id,text,speaker\na,"Oh,\none",ann\n\nb,Two,bob\n'),
        ("transcripts.csv", "file;sentence;client_id\na.wav;Oh, one;ann\nb.wav;Two;bob\n"),
        ("transcripts.tsv", "path\tsentence\tspeaker_id\nwavs/a\tOh, one\tann\nwavs/b\tTwo\tbob\n"),
        ("wavs/metadata.tsv", "id\ttext\tspeaker\na\tOh, one\tann\nb\tTwo\tbob\n"),
    ],
)
def test_a_header_is_honoured(root, name, text, find, caplog):
    found = read(write(root, {name: text}), find=find)
    assert list(found.values()) == [("train", "ann", "Oh, one"), ("train", "bob", "Two")]
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("transcripts.txt", "a\tOh, one\nb\tTwo\n"),
        ("transcripts.txt", "a Oh, one\nb Two\n"),
        ("transcripts.csv", 'a,"Oh, one"\nb,Two\n'),
        ("metadata.csv", "a|Oh, 1|Oh, one\nb|Two|Two\n"),
    ],
)
def test_ids_and_texts_need_no_header(root, name, text):
    assert [facts[2] for facts in read(write(root, {name: text})).values()] == ["Oh, one", "Two"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("transcripts.tsv", "", "lists no recordings"),
        ("transcripts.tsv", "id\tspeaker\tsplit\n", "lists no recordings"),
        ("transcripts.tsv", "a\tann\nb\tbob\n", "lacks the column path or id"),
        ("metadata.csv", "", "lists no recordings"),
        ("train_manifest.json", "\n", "lists no recordings"),
        ("metadata.jsonl", '{"file": "a", "text": "\\u0000"}', "jsonl:1: has the character NUL"),
        ("transcripts.txt", "a\nb\n", "expected an id and a text"),
        ("metadata.csv", "file_name,text\n", "lists no recordings"),
        ("metadata.csv", "a|One|ann\nb|Two|bob\n", "csv:1: has no header, and its third field"),
        ("metadata.csv", "name,text\na,One\n", "no column that names the files.* name, text"),
        ("metadata.csv", "file,text\nx.wav,One\n", "names none of the recordings"),
        ("metadata.csv", 'file,text\na,"One\nb,Two\n', "csv:2: is not CSV"),
        ("metadata.csv", "file,text\na,One\na,Two\n", "csv:3: .* 'Two' here and 'One'"),
        ("transcripts.csv", "a,One,ann\n", "found 3 fields, expected an id and a text"),
    ],
)
@pytest.mark.parametrize("find", ["audio", "clips"])
def test_a_table_that_cannot_be_used_is_refused(root, name, text, message, find):
    with pytest.raises(DataError, match=message):
        Corpus(write(root, {name: text}), find=find)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("etc/txt.done.data", '( a "It was so" )\n( b "Or not" )\n', "seems to hold transcripts"),
        ("words.csv", "clip,sentence\nwavs/a.wav,one\nwavs/b.wav,two\n", "seems to hold"),
        ("text", "a one\nb two\n", "seems to hold transcripts"),
        ("wavs/a.txt", "Duration: 0.30 seconds\n", r"a\.txt: holds notes or times"),
        ("wavs/a.txt", "Identity: id1\nReference: x\n", "holds notes or times"),
        ("wavs/a.txt", "0 46797 She had your dark suit\n", "holds notes or times"),
    ],
)
def test_text_is_neither_missed_nor_made_up(root, name, text, message):
    with pytest.raises(DataError, match=message):
        read(write(root, {name: text}))
    assert [facts[2] for facts in read(root, columns=["text="]).values()] == [None, None]


def test_other_programs_files_are_left_alone(root):
    files = {"metadata.csv": "file,fold\na,1\nb,2\n", "utt2dur": "a 1.5\nb 2\n", "README": "a b c"}
    assert [facts[2] for facts in read(write(root, files)).values()] == [None, None]


def test_a_suspect_transcript_is_not_used(root):
    write(root, {"transcripts.tsv": "path\ttext\tsuspect\nwavs/a\tEh\tlooping\nwavs/b\tTwo\t\n"})
    assert read(root, find="clips") == {"wavs/b": ("train", "wavs", "Two")}
    assert (
        len(read(write(root, {"transcripts.tsv": "path\tspeaker\nwavs/a\tann"}), find="clips")) == 1
    )


def test_the_names_of_tables_give_splits(root):
    tables = {"": "a|One\nb|Two\n", "_train": "a|One\nb|Two\n", "_eval": "b|Two\n"}
    write(root, {f"metadata{part}.csv": text for part, text in tables.items()})
    assert [facts[0] for facts in read(root).values()] == ["train", "test"]


@pytest.mark.parametrize("top", ["", "train/audio"])
def test_mls(tmp_path, top):
    for split, speaker in ("train", "1"), ("test", "2"):
        touch(tmp_path, f"{split}/audio/{speaker}/9/{speaker}_9_000000.opus")
        write(tmp_path, {f"{split}/transcripts.txt": f"{speaker}_9_000000\tsaid in {split}\n"})
    expected = [("train", "1", "said in train"), ("test", "2", "said in test")]
    assert list(read(tmp_path / top).values()) == expected[: 1 if top else 2]


def test_lrw(tmp_path):
    clips = {"ABOUT/train/ABOUT_00001": "train", "ABOUT/val/ABOUT_00001": "valid"}
    clips["BANKS/test/BANKS_00001"] = "test"
    for clip in clips:
        write(tmp_path, {f"{clip}.mp4": "", f"{clip}.txt": "Duration: 0.30 seconds\n"})
    assert read(tmp_path, find="clips") == {c: (s, c[-11:], c[:5]) for c, s in clips.items()}


@pytest.mark.parametrize("find", ["audio", "clips"])
def test_speakers_with_their_own_video_and_audio_as_in_cn_cvs(tmp_path, find):
    for folder in "news/n001", "talks/s002":
        touch(tmp_path, f"{folder}/video/x.mp4", f"{folder}/audio/x.wav")
    found = Corpus(tmp_path, find=find).recordings
    assert [(each.speaker, each.path.suffix) for each in found] == [
        ("n001", ".wav"),
        ("s002", ".wav"),
    ]


@given(
    st.sampled_from(["a.csv", "a.txt", "a.jsonl"]),
    st.lists(st.sampled_from(["id", "text", "a", "{}", " ", "\t", "|", ",", ";", '"', "\n", "é"])),
)
def test_any_table_gives_rows_or_a_data_error(tmp_path_factory, name, pieces):
    (path := tmp_path_factory.getbasetemp() / name).write_text("".join(pieces), "utf-8")
    with suppress(DataError):
        assert all(line > 0 for line, _ in read_rows(path, Columns()))
