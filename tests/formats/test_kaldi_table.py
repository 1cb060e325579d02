import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.kaldi.scp import Location, Scp, parse_location
from fairseq_speech_ext.formats.kaldi.table import KaldiTable, as_key, read_counts, write_table

NAMES = st.text("ab é:/[]1", min_size=1, max_size=8).map(str.strip).filter(bool)


def rows(table):
    return {table.key(position): table.value(position) for position in range(len(table))}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "t").write_bytes("\r\n  b\t my dir/é: 1.ark:5 \r\n\r\na x".encode(encoding))
    assert list(rows(KaldiTable(tmp_path / "t")).items()) == [
        ("b", "my dir/é: 1.ark:5"),
        ("a", "x"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "t: is empty"),
        ("a x\n\nb\n", "t:3: found only 'b'"),
        ("a x\nb y\na z\n", "t:3: item 'a': repeats the key of line 1"),
        ("a x\nb touch ran |\n", "t:2: item 'b'.*shell command.*allow_pipes"),
        ("a | touch ran\n", "t:1.*output pipe"),
        ("a -\n", "t:1.*standard input"),
    ],
)
def test_a_bad_list_is_refused_when_it_is_opened(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(DataError, match=message):
        Scp(tmp_path / "t", base=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_counts_may_end_with_kaldis_space_but_must_be_whole(tmp_path):
    (tmp_path / "t").write_text("a 12 \nb 3 \n")
    assert read_counts(KaldiTable(tmp_path / "t")).tolist() == [12, 3]
    (tmp_path / "t").write_text("a 12\nb 1.5\n")
    with pytest.raises(DataError, match=r"t:2: item 'b': found '1.5'"):
        read_counts(KaldiTable(tmp_path / "t"))


@given(st.dictionaries(NAMES.map(as_key), NAMES, min_size=1))
def test_a_written_table_reads_back_sorted_and_finds_its_keys(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / "table"
    write_table(path, written.items())
    table = KaldiTable(path)
    assert list(rows(table).items()) == sorted(written.items())
    *found, absent = table.find(np.array([key.encode() for key in [*written, "ÿ absent"]]))
    assert [table.key(position) for position in found] == list(written) and absent == -1


@pytest.mark.parametrize("bad", [[("a b", "x")], [("a", "x\nb y |")], [("a", "x"), ("a", "y")]])
def test_rows_that_would_read_back_differently_are_not_written(tmp_path, bad):
    with pytest.raises(DataError, match="Rename"):
        write_table(tmp_path / "t", bad)
    assert not list(tmp_path.iterdir())


@given(NAMES, st.integers(0, 10**12), st.integers(0, 99), st.integers(0, 99))
def test_offset_and_range_are_taken_from_the_right(name, offset, first, more):
    path = f"/data/{name}.ark"
    found = parse_location(f"{path}:{offset}[{first}:{first + more},:]", "/elsewhere")
    assert found == Location(path, offset, rows=(first, first + more + 1))
