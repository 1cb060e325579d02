import os

import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.arrays.tf_checkpoint import read_tf_checkpoint
from tests.masked_set.files import write_tf_checkpoint
from tests.support import shared

TENSORS = {"a/kernel": np.arange(6.0).reshape(2, 3), "a/scalar": np.array(7.0), "b": np.ones(200)}


def read_all(index):
    return read_tf_checkpoint(index, lambda name: True)


def test_every_tensor_is_what_tensorflow_reads():
    folder = shared("golden/set_expander")
    found = read_all(folder / "weights/params.ckpt.index")
    with np.load(folder / "variables.npz") as expected:
        assert found.keys() == set(expected) and len(found) == 927
        for name, values in found.items():
            np.testing.assert_array_equal(values, expected[name], strict=True)


def test_only_the_wanted_tensors_are_read(tmp_path):
    index = write_tf_checkpoint(tmp_path / "x.ckpt.index", TENSORS)
    os.truncate(tmp_path / "x.ckpt.data-00000-of-00001", 28)
    found = read_tf_checkpoint(index, lambda name: name != "b")
    np.testing.assert_equal(found, {name: TENSORS[name] for name in ("a/kernel", "a/scalar")})


def test_a_changed_or_cut_index_never_gives_other_values(tmp_path):
    index = write_tf_checkpoint(tmp_path / "x.index", TENSORS)
    whole, refused = index.read_bytes(), 0
    places = range(0, len(whole), 3)
    for at in places:
        for content in whole[:at], whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :]:
            index.write_bytes(content)
            try:
                np.testing.assert_equal(read_all(index), TENSORS)  # padding means nothing
            except DataError as error:
                refused += error.path == str(index)
    assert refused > 1.7 * len(places)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "no such data file"),
        (lambda data: os.truncate(data, 100), "is cut short"),
        (lambda data: data.write_bytes(data.read_bytes()[:-1] + b"\0"), "b fails its checksum"),
    ],
)
def test_a_bad_data_file_is_named(tmp_path, damage, message):
    index = write_tf_checkpoint(tmp_path / "x.index", TENSORS)
    damage(tmp_path / "x.data-00000-of-00001")
    with pytest.raises(DataError, match=f"x.data-00000-of-00001: .*{message}"):
        read_all(index)


def test_several_shards_are_refused(tmp_path):
    with pytest.raises(DataError, match="several data files"):
        read_all(write_tf_checkpoint(tmp_path / "x.index", TENSORS, header=b"\x08\x02"))
