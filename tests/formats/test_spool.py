"""Signals in temporary files, against the same values in memory."""

import os
import tempfile

import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.arrays import spool
from fairseq_speech_ext.formats.arrays.spool import Spool


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("seed", range(5))
def test_any_window_of_any_blocks_is_that_of_the_whole(shape, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 100 * seed + 1)  # from a file, or from memory
    whole = rng.random((*shape, 50), np.float32)
    stored = Spool(np.split(whole, np.sort(rng.integers(51, size=6)), axis=-1))
    assert stored.shape == whole.shape
    for start, stop in rng.integers(-5, 60, (20, 2)):
        np.testing.assert_array_equal(stored[..., start:stop], whole[..., start:stop])
    monkeypatch.setattr(spool, "_BLOCK_VALUES", 20)
    np.testing.assert_array_equal(np.concatenate([*stored.blocks()], -1), whole)


def test_its_file_goes_when_it_does():
    stored = Spool([np.zeros(1 << 19)])
    descriptor = stored._file.fileno()
    del stored
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)


def test_a_failure_of_the_source_is_not_blamed_on_the_temporary_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        Spool(map(np.load, [tmp_path / "absent.npy"]))


def test_only_a_long_signal_needs_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert len(Spool([np.zeros(16000)])) == 16000
    with pytest.raises(DataError, match=r"absent.*Set TMPDIR"):
        Spool([np.zeros(1 << 19)])
