"""A shard gives back what was written or an error, by whole arrays and by pages."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fairseq_speech_ext.formats.packs import shard
from fairseq_speech_ext.problems import ChangedFileError, DataError
from tests.formats.shards import stored_records

ARRAYS = st.builds(
    lambda shape, dtype: np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype),
    st.lists(st.integers(0, 20), max_size=3),
    st.sampled_from(["u1", "i2", "i8", "f2", "f4"]),
)


def flip(path, position):
    """Change one bit, and restore the file's dates."""
    status = os.stat(path)
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, position)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), position)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture(params=["by pages", "whole"])
def way(request, monkeypatch):
    monkeypatch.setattr(shard, "is_settled", lambda status: request.param == "whole")


@given(st.lists(st.dictionaries(st.sampled_from("abc"), ARRAYS), min_size=1, max_size=4), st.data())
def test_records_come_back_and_damage_never_does(tmp_path_factory, records, data):
    path = tmp_path_factory.getbasetemp() / "shard.npy"
    stored = stored_records(path, records, by_column="b", settle=data.draw(st.booleans()))
    assert np.load(path).dtype == np.uint8

    def compare():
        for record, expected in zip(stored, records):
            assert record.keys() == expected.keys()
            for field in record:
                assert_array_equal(np.asarray(record[field]), expected[field], strict=True)

    compare()
    flip(path, data.draw(st.integers(0, path.stat().st_size - 1)))
    try:
        compare()
    except ChangedFileError as error:
        assert "shard.npy: is damaged" in str(error)


@pytest.mark.parametrize("by_column", ["", "x"])
def test_windows_of_a_large_array(way, tmp_path, by_column):
    table = np.random.default_rng(0).random((300, 1024), np.float32)
    records = [{"w": table[0], "x": table}] * 2
    stored = stored_records(tmp_path / "a.npy", records, by_column=by_column)[1]["x"]
    assert_array_equal(stored.read(range(5, 9)), table[5:9])
    assert_array_equal(stored.read(range(5, 9), axis=-1), table[:, 5:9])
    with pytest.raises(DataError, match=r"a\.npy: is damaged"):
        stored.read(range(5, 1025), axis=-1 if by_column else 0)


@pytest.mark.parametrize("width", [3, 768, 1024, 2500])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_every_way_to_read_meets_a_bit_that_flips_later(way, tmp_path, width, dtype):
    table, path = np.random.default_rng(0).random((40, width)).astype(dtype), tmp_path / "a.npy"
    stored, rows = stored_records(path, [{"x": table}])[0]["x"], np.array([39, 7, 0, 8])
    out = np.empty((4, width), np.float32)
    reads = [
        (lambda: stored.gather(out, rows, 2), table[rows].astype("f4") / 2),
        (lambda: stored.write(out, range(6, 10)), table[6:10]),
        (lambda: stored.feed(np.copyto, out, range(7, 11)), table[7:11]),
        (lambda: np.copyto(out, stored.read(range(4, 8))), table[4:8]),
    ]
    for read, expected in reads:
        read()
        assert_array_equal(out, expected)
    position = path.read_bytes().index(table.tobytes()) + 8 * table[0].nbytes - 1
    for read, expected in reads:
        flip(path, position)
        with pytest.raises(ChangedFileError, match="fails its checksum"):
            read()
        flip(path, position)
        read()
        assert_array_equal(out, expected)


def test_a_page_passes_only_at_its_own_place(way, tmp_path):
    table, path = np.random.default_rng(0).random((20, 1024), np.float32), tmp_path / "a.npy"
    stored = stored_records(path, [{"x": table}])[0]["x"]
    content = bytearray(path.read_bytes())
    checksums = 21 * 4096
    content[4096:8192] = content[8192:12288]
    content[checksums + 4 : checksums + 8] = content[checksums + 8 : checksums + 12]
    path.write_bytes(content)
    with pytest.raises(ChangedFileError, match="fails its checksum"):
        stored.read(range(1))
