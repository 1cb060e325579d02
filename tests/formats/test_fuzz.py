"""Whatever is done to a file, only `DataError` comes out. `fuzzing` also runs for longer."""

import logging

import pytest

pytest.importorskip("h5py", reason="needs the extra 'hdf5'")

from tests.formats.fuzzing import fuzz, targets

pytestmark = pytest.mark.slow

_RUNS = 100
_NAMES = "x.wav x.mp4 matrix.ark sound.ark x.h5 x.scp x.npy x.pt x_se.pth x.tfrecords"


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    return folder, targets(folder)


@pytest.mark.parametrize("name", [*_NAMES.split(), "example.tfrecords"])
def test_only_data_errors_come_out(kinds, name, capfd, monkeypatch):
    # Our own log may speak; the decoders may not.
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    path, (contents, check) = kinds[0] / name, kinds[1][name]
    for content in contents:
        path.write_bytes(content)
        check(path)
    assert fuzz(path, contents, check, range(_RUNS)) > _RUNS // 10
    assert capfd.readouterr().err == ""
