"""Matrices, against real Kaldi's files and against kaldiio."""

import pickle
import tracemalloc

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.kaldi.matrix import open_matrix, read_matrix, read_matrix_file
from fairseq_speech_ext.formats.kaldi.scp import Scp
from tests.archives import matrix_bytes
from tests.support import shared

MATRIX = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my data: [one]"
    path.mkdir()
    (path / "m.mat").write_bytes(matrix_bytes(MATRIX))
    return path


def scp_of(folder, *values, **options):
    lines = "".join(f"u{index} {value}\n" for index, value in enumerate(values))
    (folder / "feats.scp").write_text(lines)
    return Scp(folder / "feats.scp", base=folder, **options)


def read(folder, value, **options):
    return read_matrix(scp_of(folder, value, **options), 0)


def golden(name):
    scp = Scp(shared(f"golden/kaldi/{name}.scp"), base=shared("golden/kaldi"))
    return [read_matrix(scp, position) for position in range(len(scp))]


def golden_ark(folder, name, keys):
    path = shared(f"golden/kaldi/{name}.decoded.ark")
    content = path.read_bytes()
    offsets = [content.index(f"{key} \0B".encode()) + len(key) + 1 for key in keys]
    return [read(folder, f"{path}:{offset}") for offset in offsets]


def golden_formula():
    for k, height in enumerate([12, 20, 3]):
        rows, columns = np.mgrid[:height, :5]
        yield ((37 * rows + 11 * columns + 5 * k) % 101 - 50) / 8


@pytest.mark.parametrize("name", ["plain", "text"])
def test_kaldis_own_matrices_are_read_exactly(name):
    for found, expected in zip(golden(name), golden_formula()):
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", ["cm1", "cm2", "cm3", "cm5"])
def test_compressed_matrices_decode_as_kaldi_decodes_them(folder, name):
    for found, expected in zip(golden(name), golden_ark(folder, name, ["utt0", "utt1", "utt2"])):
        np.testing.assert_allclose(found, expected, atol=2e-6, rtol=0)


def test_ranges_vectors_and_statistics_are_read_as_kaldi_reads_them(folder):
    for found, expected in zip(golden("ranges"), golden_ark(folder, "ranges", ["r0", "r1", "r2"])):
        np.testing.assert_array_equal(found, expected)
    assert [each.tolist() for each in golden("intvec")] == [[0, 1, 319, 7, 256], [5]]
    assert golden("floatvec")[0].tolist() == [0, 1.5, -2.25]
    statistics = read_matrix_file(shared("golden/kaldi/cmvn.mat"))
    assert statistics[0].tolist() == [*np.concatenate([*golden_formula()]).sum(axis=0), 35]


@pytest.mark.parametrize(
    ("array", "options"),
    [
        *((MATRIX, {"compression_method": method}) for method in (None, 2, 3, 5)),
        (MATRIX, {"text": True}),
        (MATRIX, {"write_function": "numpy"}),
        (MATRIX.astype(np.float64), {}),
        (MATRIX[:, 0].copy(), {}),
        (MATRIX[:, 0].astype(np.float64), {}),
        (np.arange(-3, 17, dtype=np.int32), {}),
    ],
)
def test_every_window_of_an_ark_entry_equals_kaldiios_reading(folder, array, options):
    ark, listing = str(folder / "a.data"), folder / "a.scp"
    kaldiio.save_ark(ark, {"a": array[:3], "b": array, "c": array[:2]}, str(listing), **options)
    expected = dict(kaldiio.load_ark(ark))["b"]
    with open_matrix(Scp(listing), 1) as matrix:
        assert matrix.shape == expected.shape
        for start, stop in (0, 20), (7, 12), (19, 20), (4, 4):
            found = matrix.rows(start, stop)
            assert found.dtype == expected.dtype and found.flags.writeable
            np.testing.assert_allclose(found, expected[start:stop], atol=2e-6, rtol=0)


def test_one_list_may_mix_every_format_under_any_suffix(folder):
    h5py = pytest.importorskip("h5py")
    np.save(folder / "a.npy", MATRIX)
    np.save(folder / "by column.npy", np.asfortranarray(MATRIX))
    (folder / "odd:12").write_bytes(matrix_bytes(MATRIX))
    with h5py.File(folder / "a.hdf5", "w") as file:
        file.update({"feats": MATRIX, "7": MATRIX, "g/left": MATRIX[:, :4], "last": MATRIX[:, 4]})
    names = ["m.mat", "a.npy", "by column.npy", "odd:12", "a.hdf5", "a.hdf5:7"]
    names += ["a.hdf5:g/left,last", f"{folder}/m.mat", f"{folder}/m.mat:0"]
    scp = scp_of(folder, *names, "cat m.mat |", "cat a.hdf5|", allow_pipes=True)
    for position in range(len(scp)):
        np.testing.assert_array_equal(read_matrix(scp, position), MATRIX)
    for name in names:
        np.testing.assert_array_equal(read(folder, f"{name}[3:5,1:2]"), MATRIX[3:6, 1:3])


def test_text_vectors_keep_their_fractions(folder):
    (folder / "t.ark").write_text("a [ 0 1.5 ]\nb 4 5 6\n")
    assert read(folder, "t.ark:2").tolist() == [0, 1.5]
    assert read(folder, "t.ark:14").tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(b"7", [7]), (b"[ ]", []), (b" [\r\n 1 2.5\r\n 3 4 ]\r\nPKL", [[1, 2.5], [3, 4]])],
)
def test_text_objects_may_be_tiny_or_saved_on_windows(folder, text, expected):
    (folder / "t.txt").write_bytes(text)
    assert read(folder, "t.txt").tolist() == expected


def test_a_range_may_overrun_by_three_rows_as_in_kaldi(folder):
    np.testing.assert_array_equal(read(folder, "m.mat[18:22]"), MATRIX[18:])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("m.mat[18:23]", "rows 18 to 23 of only 20"),
        ("m.mat[20:21]", "rows 20 to 21 of only 20"),
        ("m.mat[:,2:5]", "columns 2 to 5 of only 5"),
        ("m.mat[5:3]", "bad range"),
        ("m.mat[3:]", "bad range"),
        ("m.mat:3", "is no matrix"),
        ("m.mat:9999", "holds nothing"),
        ("m.mat:feats", "not HDF5"),
        ("gone.ark:5", "Relative paths start at the working directory"),
        ("short.mat", "cut short"),
        ("ragged.txt", "rows of one length"),
        ("open.txt", "closing"),
    ],
)
def test_a_bad_entry_is_cited_by_file_line_and_key(folder, value, message):
    (folder / "short.mat").write_bytes(matrix_bytes(MATRIX)[:-1])
    (folder / "ragged.txt").write_text("[\n1 2\n3 ]\n")
    (folder / "open.txt").write_text("[\n1 2\n")
    with pytest.raises(DataError, match=f"feats.scp:2: item 'u1'.*{message}"):
        read_matrix(scp_of(folder, "m.mat", value), 1)


def test_a_missing_hdf5_dataset_is_an_ordinary_error(folder):
    with pytest.importorskip("h5py").File(folder / "a.h5", "w") as file:
        file.update({"mel": MATRIX, "f0": MATRIX[:3, 0]})
    with pytest.raises(DataError, match="no dataset 'feats', only f0, mel"):
        read(folder, "a.h5")
    with pytest.raises(DataError, match=r"joins datasets of \[20, 3\] rows"):
        read(folder, "a.h5:mel,f0")


def test_pickles_are_refused_and_not_run(folder):
    class Touch:
        def __reduce__(self):
            return open, (str(folder / "ran"), "w")

    (folder / "p.ark").write_bytes(b"u PKL" + pickle.dumps(Touch()))
    np.save(folder / "p.npy", np.array([Touch()], object))
    for value in "p.ark:2", "p.npy":
        with pytest.raises(DataError, match="could run code"):
            read(folder, value)
    assert not (folder / "ran").exists()


def test_keyless_statistics_load_under_the_name_of_an_ark(tmp_path):
    statistics = np.arange(162.0).reshape(2, 81)
    (tmp_path / "cmvn.ark").write_bytes(matrix_bytes(statistics))
    np.testing.assert_array_equal(read_matrix_file(tmp_path / "cmvn.ark"), statistics)


def test_a_window_does_not_read_the_whole_matrix(folder):
    (folder / "big.mat").write_bytes(matrix_bytes(np.ones((4000, 256), np.float32)))
    scp = scp_of(folder, "big.mat")
    tracemalloc.start()
    with open_matrix(scp, 0) as matrix:
        assert matrix.rows(2000, 2010).sum() == 2560
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000


@given(
    head=st.sampled_from(
        [b"\0BFM ", b"\0BDV ", b"\0BCM ", b"\0BCM3 ", b"\0B\4", b"[", b"NPY", b""]
    ),
    body=st.binary(max_size=60),
)
def test_damaged_bytes_give_an_array_or_a_data_error(tmp_path_factory, head, body):
    path = tmp_path_factory.getbasetemp() / "damaged.mat"
    path.write_bytes(head + body)
    try:
        assert read_matrix_file(path).size <= len(body) + 1
    except DataError as error:
        assert "damaged.mat" in str(error)
