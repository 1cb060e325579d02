"""What `write_table` writes, as Python's `csv` and as our own reader see it."""

import csv

from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext.formats.table import read_table, write_table

FIELDS = st.text("\"'=+-@5. a,é", max_size=6).map(str.strip)


def as_csv(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream, delimiter="\t", strict=True))[1:]


@given(st.lists(st.tuples(FIELDS, FIELDS), max_size=4))
def test_any_text_is_read_back(tmp_path_factory, pairs):
    path, rows = tmp_path_factory.getbasetemp() / "table.tsv", [["id", *pair] for pair in pairs]
    write_table(path, ["id", "a", "b"], rows)
    assert [list(row.values()) for _, row in read_table(path, ["a"])] == rows
    bare = [[field.lstrip("'") for field in row] for row in rows]
    assert [[field.lstrip("'") for field in row] for row in as_csv(path)] == bare


def test_formulas_become_text_and_numbers_stay_numbers(tmp_path):
    given = ["=1+1", " @a", "-2+3", "+a", '"so', "'tis", "a\tb\r\nc", -5, "-0.25"]
    write_table(tmp_path / "t.tsv", ["text"], [[field] for field in given])
    expected = ["'=1+1", "'@a", "'-2+3", "'+a", '"so', "'tis", "a b c", "-5", "-0.25"]
    assert as_csv(tmp_path / "t.tsv") == [[field] for field in expected]
