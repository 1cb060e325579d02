import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.data.labels import count_tokens
from fairseq_speech_ext.formats import text
from fairseq_speech_ext.formats.atomic import atomic_file
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.text import TextFile


@given(
    st.lists(st.text("ab é\u0a0a\u3000😀語\t:", max_size=9), max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([("", "utf-8"), *(("\ufeff", f"utf-{n}") for n in ("8", "16-le", "16-be"))]),
    st.booleans(),
    st.booleans(),
)
def test_any_lines_come_back_however_they_were_saved(
    tmp_path_factory, lines, ending, encoding, final_newline, in_memory
):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    closed = lines and (final_newline or not lines[-1])
    mark, codec = encoding
    path.write_bytes((mark + ending.join(lines) + (ending if closed else "")).encode(codec))
    read = TextFile(path, in_memory=in_memory)
    counts = [count for block in read.blocks() for count in count_tokens(block)]
    assert list(read) == [read[position] for position in range(len(lines))] == lines
    assert counts == [len(line.split()) for line in lines]


def test_lines_may_cross_the_blocks_of_a_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 16)
    lines = ["é " * count for count in range(20)]
    (tmp_path / "a").write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    read = TextFile(tmp_path / "a")
    counts = [count for block in read.blocks() for count in count_tokens(block)]
    assert [read[position] for position in range(20)] == lines
    assert counts == list(range(20))


def test_another_encoding_is_refused_by_line(tmp_path):
    (tmp_path / "a").write_bytes("one\ntwo\nété\n".encode("latin-1"))
    with pytest.raises(DataError, match=r"a:3: found byte 0xe9, .* Save the file as UTF-8"):
        list(TextFile(tmp_path / "a"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_joined_with_cat_read_as_one(tmp_path, encoding):
    (tmp_path / "a").write_bytes("1 2\n".encode(encoding) + " 3\n".encode(encoding))
    read = TextFile(tmp_path / "a")
    assert list(read) == [read[0], read[1]] == ["1 2", " 3"]
    assert count_tokens(*read.blocks()).tolist() == [2, 1]


def test_a_quotation_that_stays_open_swallows_nothing(tmp_path):
    (tmp_path / "t").write_text('text\tid\n"Well\ta\nno\tb\nshe said"\tc"\n')
    rows = [tuple(row.values()) for _, row in read_table(tmp_path / "t", ["id"])]
    assert rows == [('"Well', "a"), ("no", "b"), ('she said"', 'c"')]


def test_a_table_is_read_by_column_name(tmp_path):
    rows = ["Text\t ID \t", '"say ""hi"""\t"a"\t', "\t\t", '"hi" or "ho"\tb']
    (tmp_path / "t").write_text("\n".join(rows))
    assert list(read_table(tmp_path / "t", ["id", "text"])) == [
        (2, {"text": 'say "hi"', "id": "a"}),
        (4, {"text": '"hi" or "ho"', "id": "b"}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [("id,text\n", "t:1: the header 'id,text' lacks"), ("id\ttext\na\tb\tc\n", "t:2: found 3 tab")],
)
def test_a_bad_table_is_refused_by_line(tmp_path, content, message):
    (tmp_path / "t").write_text(content)
    with pytest.raises(DataError, match=message):
        list(read_table(tmp_path / "t", ["id", "text"]))


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "old").write_text("kept")
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "old") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}
