import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats import text
from fairseq_speech_ext.formats.atomic import atomic_file, atomic_folder
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.text import TextFile


@given(
    st.lists(st.text("ab é語\t:", max_size=9), max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.booleans(),
)
def test_any_lines_come_back_however_they_were_saved(
    tmp_path_factory, lines, ending, encoding, final_newline, in_memory
):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    closed = lines and (final_newline or not lines[-1])
    path.write_bytes((ending.join(lines) + (ending if closed else "")).encode(encoding))
    counts = []
    read = TextFile(path, in_memory=in_memory, scan=lambda b: counts.extend(b.count_words()))
    assert list(read) == [read[position] for position in range(len(read))] == lines
    assert counts == [len(line.split()) for line in lines]


def test_lines_may_cross_the_blocks_of_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 16)
    lines = ["é " * count for count in range(20)]
    (tmp_path / "a").write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    counts = []
    read = TextFile(tmp_path / "a", scan=lambda block: counts.extend(block.count_words()))
    assert [read[position] for position in range(20)] == lines
    assert counts == list(range(20))


def test_another_encoding_is_refused_by_line(tmp_path):
    (tmp_path / "a").write_bytes("one\ntwo\nété\n".encode("latin-1"))
    with pytest.raises(DataError, match=r"a:3: found byte 0xe9, .* Save the file as UTF-8"):
        TextFile(tmp_path / "a")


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
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "new") as partial:
        (partial / "file").write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}
