"""The parsers of lists and tables on damaged text, against plain Python and at their limits."""

import contextlib
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.data.manifest import Manifest
from fairseq_speech_ext.av_hubert.data.vocabulary import read_symbols
from fairseq_speech_ext.formats import text
from fairseq_speech_ext.formats.kaldi.scp import Scp
from fairseq_speech_ext.formats.kaldi.table import KaldiTable, read_counts, write_table
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.text import TextFile
from fairseq_speech_ext.mel_conversion.data.lists import ClipList
from fairseq_speech_ext.problems import STRICT, Problems
from fairseq_speech_ext.stop_prediction.tools.libritts import read_book_table
from fairseq_speech_ext.tools.corpus.folders import list_recordings


def manifest(path, problems=STRICT):
    rows = Manifest(path, problems)
    return [(rows[row].utt_id, int(rows.frames[row])) for row in range(len(rows))]


def clip_list(path, problems=STRICT):
    clips = ClipList(path, 20, problems)
    return [(clips.name(row), int(clips.speakers[row])) for row in range(len(clips))]


def counts(path, problems=STRICT):
    return read_counts(KaldiTable(path, problems)).tolist()


def segments(path, problems=STRICT):
    path.with_name("wav.scp").write_text("r x.wav\n")
    audio = WavScp(path.with_name("wav.scp"), path, problems=problems)
    return [tuple(audio.segment(row)) for row in range(len(audio))]


def entries(path, problems=STRICT):
    scp = Scp(path, base=path.parent, problems=problems)
    for row in range(len(scp)):
        with contextlib.suppress(DataError), scp.open(row) as (_, location):
            assert not location.is_command
            location.row_span(5)


def table(path, problems=STRICT):
    return list(read_table(path, ["id"]))


def book_table(path, problems=STRICT):
    return read_book_table(path)


SAMPLES = {
    manifest: "root\na\tv.mp4\ta.wav\t75\t48000\nb\tv.mp4\tb.wav\t5\t3200\n",
    clip_list: "a.wav|0\nb c.wav|12\n",
    counts: "a 12\nb 3 \n",
    segments: "a r 0.5 1.25\nb r 2 -1 1\n",
    entries: "a list:2[0:3,:]\nb list\nc x.h5:name\n",
    table: 'id\ttext\na\t"say ""hi"""\n',
    read_symbols: "a 1\nb 2 #fairseq:overwrite\n",
    book_table: "a\tHi\tHi\ttrue\t0.5\t2\t9\nb\tHo\tHo\tfalse\t-1\t-1\t0\n",
}
DAMAGE = st.sampled_from(
    [
        *(character.encode() for character in '\t\n\r |":,[]-.e07\0\x1c\xa0\ufeff\u2028é²٣'),
        *(b"", b"\xff", b"\xff\xfe", b"\xe2\x80", b"nan", b"1e999", b"9" * 19, b"9" * 5000),
    ]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "list"


@pytest.mark.slow
@pytest.mark.parametrize("parse", SAMPLES)
@settings(max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9), DAMAGE), max_size=5))
def test_damage_gives_a_data_error_which_a_collector_gets_too(path, parse, edits):
    content = bytearray(SAMPLES[parse].encode())
    for start, length, damage in edits:
        content[start : start + length] = damage
    path.write_bytes(content)
    raised, problems = [], Problems("collect")
    try:
        parse(path)
    except DataError as error:
        raised.append(str(error))
    with problems.rejecting():
        parse(path, problems)
    assert raised == [str(error) for _, error in problems.findings[:1]]
    assert all(str(path) in message for message in raised) and (edits or not raised)


WORDS = st.text("aéè語/:.7\1", min_size=1, max_size=6)
TIDY_WORDS = st.text("ab7", min_size=1, max_size=6)
SPACES = st.text(" \t\xa0\u3000", min_size=1, max_size=2)


@given(
    st.dictionaries(WORDS, st.tuples(SPACES, WORDS, SPACES, WORDS), min_size=1)
    | st.dictionaries(TIDY_WORDS, st.tuples(st.just(" /data/"), TIDY_WORDS), min_size=1),
    st.just("") | SPACES,
    st.sampled_from(["\n", "\n\n", "\r\n"]),
    st.sampled_from([23, 999]),
)
def test_a_kaldi_table_is_split_as_python_would_in_any_blocks(path, rows, margin, end, size):
    lines = [f"{margin}{key}{''.join(rest)}{margin}" for key, rest in rows.items()]
    path.write_bytes(end.join(lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_BYTES", size)
        read = KaldiTable(path)
    found = [[read.key(row), read.value(row)] for row in range(len(read))]
    assert found == [line.strip().split(None, 1) for line in lines]
    assert list(read.values()) == [value for _, value in found]


@pytest.mark.parametrize("size", range(1, 9))
def test_line_ends_may_be_mixed_and_cut_by_a_block(path, monkeypatch, size):
    monkeypatch.setattr(text, "_BLOCK_BYTES", size)
    path.write_bytes(b"a\rb\r\nc\r\r\nd\n\re\r\rf\r")
    read = TextFile(path)
    assert list(read) == [read[n] for n in range(8)] == ["a", "b", "c", "d", "", "e", "", "f"]


@pytest.mark.parametrize(
    ("parse", "content", "expected"),
    [
        (manifest, "/\na\tv\tw\t7.5E+01\t1\nb\t\tw\t5.0\t1\nc\tv\tw\tx\t6\t1", [75, 5, 6]),
        (clip_list, 'a|1.0\n"b|c"|2\n"d" or "e"|3e0', [1, 2, 3]),
        (counts, "a 120.0\nb 1.2e+01\nc 007", [120, 12, 7]),
    ],
)
def test_whole_numbers_may_come_from_pandas_or_numpy(path, parse, content, expected):
    path.write_text(content)
    assert [row if parse is counts else row[1] for row in parse(path)] == expected


@pytest.mark.parametrize(
    ("parse", "content", "message"),
    [
        (manifest, "/\na\tv\tw\t1.000\t1", ":2: item 'a': the frame count is '1.000'"),
        (manifest, "/\nTotal\t\t\t75\t48000", ":2: item 'Total': has neither"),
        (manifest, "/\na\tv\tw\t75\t48000\tAnn", ":2: found 6 tab-separated fields"),
        (manifest, '""\na\tv\tw\t75\t1\nstray', ":3: found 1 tab-separated fields"),
        (entries, "a touch ran |\xa0", ":1: item 'a': .* is a shell command"),
        (counts, f"a 1\n{'k' * 256} 1", ":2: found a key of more than 255 bytes"),
        (table, "id\ttext\tID\n", ":1: the header .* repeats a column"),
    ],
)
def test_what_could_be_misread_is_refused(path, parse, content, message):
    path.write_text(content, "utf-8")
    with pytest.raises(DataError, match=f"list{message}"):
        parse(path)


def test_the_longest_key_is_written_and_read(path):
    write_table(path, [("k" * 255, 1)])
    assert counts(path) == [1]
    with pytest.raises(DataError, match="longer than the 255 bytes"):
        write_table(path, [("k" * 256, 1)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_endless_line_is_refused_before_it_is_read(tmp_path, encoding):
    with open(tmp_path / "huge", "wb") as stream:
        stream.write(("a 1\n" + "x" * (text.MAX_LINE_BYTES + (1 << 20))).encode(encoding))
        stream.truncate(1 << 33)  # a hole, which takes no space
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="huge:2: the line is longer than the limit of 16 MiB"):
            KaldiTable(tmp_path / "huge")
        assert tracemalloc.get_traced_memory()[1] < 6 * text.MAX_LINE_BYTES
    finally:
        tracemalloc.stop()


def test_a_speaker_table_finds_files_whose_accents_were_saved_apart(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "été.wav")).touch()
    (tmp_path / "transcripts.tsv").write_text("id\tspeaker\nété\tAnn\n", "utf-8")
    assert [recording.speaker for recording in list_recordings(tmp_path)] == ["Ann"]
