import os
import pickle
import tempfile
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats import limits
from fairseq_speech_ext.formats.arrays.tensors import (
    array_layout,
    read_array,
    read_torch_file,
    write_npy,
)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def save(path, values):
    write_npy(path, values.numpy()) if path.suffix == ".npy" else torch.save(values, path)


@given(
    shape=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    dtype=st.sampled_from([torch.float16, torch.float32, torch.float64]),
    skipped=st.integers(0, 3),
    suffix=st.sampled_from([".pt", ".npy"]),
)
def test_the_layout_points_at_the_values(shape, dtype, skipped, suffix):
    count = int(np.prod(shape))
    values = torch.arange(skipped + count, dtype=dtype)[skipped:].view(shape)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"a{suffix}")
        save(path, values)
        layout = array_layout(path)
        raw = np.fromfile(path, layout.dtype, count, offset=layout.offset)
        assert np.array_equal(raw.reshape(layout.shape), values)
        assert np.array_equal(read_array(path), values)


def test_the_layout_comes_without_loading_the_tensor(tmp_path, monkeypatch):
    torch.save(torch.ones(3, 2).bfloat16(), tmp_path / "a.pt")
    monkeypatch.setattr(limits, "MAX_READ_BYTES", 1)
    assert array_layout(tmp_path / "a.pt")[:2] == ((3, 2), "bfloat16")
    with pytest.raises(DataError, match="limit"):
        read_array(tmp_path / "a.pt")


@pytest.mark.parametrize("kind", ["turned", "broadcast", "compressed", "big-endian", "old"])
def test_values_that_do_not_lie_row_by_row_have_no_offset(tmp_path, kind):
    path, values = tmp_path / "a.pt", torch.arange(6.0).view(3, 2)
    values = {"turned": values.T, "broadcast": values[0].expand(9, 2)}.get(kind, values)
    torch.save(values, path, _use_new_zipfile_serialization=kind != "old")
    if kind in ("compressed", "big-endian"):
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        entries.pop("a/.format_version", None)  # which promises torch's own alignment
        if kind == "big-endian":
            entries |= {"a/byteorder": b"big", "a/data/0": values.numpy().byteswap().tobytes()}
        method = zipfile.ZIP_DEFLATED if kind == "compressed" else zipfile.ZIP_STORED
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in entries.items():
                archive.writestr(name, content)
    assert array_layout(path) == (values.shape, "<f4", None)
    assert np.array_equal(read_array(path), values)


@given(share=st.floats(0, 0.99), suffix=st.sampled_from([".pt", ".npy"]))
def test_a_file_cut_anywhere_is_a_data_error(share, suffix):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"cut{suffix}")
        save(path, torch.ones(20, 5))
        os.truncate(path, int(share * path.stat().st_size))
        for read in (array_layout, read_array):
            with pytest.raises(DataError, match=f"cut{suffix}: "):
                read(path)


@pytest.mark.parametrize("read", [array_layout, read_array, read_torch_file])
@pytest.mark.parametrize("name", ["a.pt", "a.npy"])
def test_files_never_run_code(tmp_path, read, name):
    torch.save(MakesFolder(tmp_path / "ran"), tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([MakesFolder(tmp_path / "ran")]))
    with pytest.raises(DataError, match="could run code"):
        read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.AdamW])
def test_weights_are_read_beside_a_scheduler_as_older_torch_saved_it(tmp_path, optimiser, zipped):
    weight = torch.nn.Parameter(torch.ones(2))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser([weight]), 0.1, total_steps=9)
    weight.sum().backward()
    scheduler.optimizer.step()
    scheduler.anneal_func = types.MethodType(_annealing_cos, scheduler)
    state = {"model": {"weight": weight.detach()}, "scheduler": scheduler.state_dict()}
    torch.save(state, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    assert b"\ngetattr\n" in (tmp_path / "a.pth").read_bytes()
    assert torch.equal(read_torch_file(tmp_path / "a.pth")["model"]["weight"], weight)
    with pytest.raises(pickle.UnpicklingError):  # the stand-ins do not outlast the call
        torch.load(tmp_path / "a.pth", weights_only=True)


def _annealing_cos(scheduler):
    """It was a method, and is static today."""


def test_a_pickled_getattr_reaches_nothing(tmp_path):
    torch.save(torch.ones(1).numpy, tmp_path / "a.pth")  # pickled as getattr(tensor, "numpy")
    assert not callable(read_torch_file(tmp_path / "a.pth"))


def test_plain_containers_are_read(tmp_path):
    torch.save(([1, 2], [3]), tmp_path / "a.pth")
    assert read_torch_file(tmp_path / "a.pth") == ([1, 2], [3])
    with pytest.raises(DataError, match=r"b\.pth: cannot be read"):
        read_torch_file(tmp_path / "b.pth")
