"""Damage comes out as a `DataError` that names the file, and stderr stays empty."""

import errno
import io
import os

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats import binary
from fairseq_speech_ext.formats.arrays.tensors import array_layout, read_array, read_torch_file
from fairseq_speech_ext.formats.audio.clips import audio_info, read_audio
from fairseq_speech_ext.formats.audio.stream import stream_audio
from fairseq_speech_ext.formats.kaldi.matrix import read_matrix_file
from fairseq_speech_ext.formats.video.frames import read_grey_video, video_info
from tests.archives import matrix_bytes


def whole(path):
    return read_audio(path, 16000)


def streamed(path):
    with stream_audio(path, 16000) as stream:
        return stream[0 : 1 << 30]


READERS = {
    "a.wav": (audio_info, whole, streamed),
    "a.mp4": (video_info, read_grey_video),
    "a.npy": (array_layout, read_array),
    "a.pt": (array_layout, read_array, read_torch_file),
    "a.mat": (read_matrix_file,),
}


@pytest.fixture(autouse=True)
def quiet(capfd):
    yield
    assert capfd.readouterr().err == ""


def refuse(path, cause, readers):
    for read in readers:
        with pytest.raises(DataError, match=f"{path.name}.*({cause})"):
            read(path)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "[Nn]o such"),
        (lambda path: path.touch(), "0 bytes|damaged|nothing"),
        (lambda path: path.mkdir(), "Is a directory"),
        (os.mkfifo, "a pipe or a device"),
        (lambda path: path.symlink_to("/dev/zero"), "a pipe or a device"),
        (lambda path: path.symlink_to(path), "symbolic links"),
    ],
    ids=["missing", "empty", "folder", "fifo", "device", "loop"],
)
def test_what_is_no_file_of_data_is_named(tmp_path, name, make, cause):
    make(tmp_path / name)
    refuse(tmp_path / name, cause, READERS[name])


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.ESTALE])
def test_a_failure_of_the_system_is_named_and_kept_as_the_cause(tmp_path, monkeypatch, name, code):
    class Failing(io.BytesIO):
        def read(self, *_):
            raise OSError(code, os.strerror(code))

        readinto = readline = read

    monkeypatch.setattr(binary, "open_regular", lambda *_: Failing(bytes(100)))
    for read in READERS[name]:
        with pytest.raises(DataError, match=f"{name}: .*{os.strerror(code)}") as caught:
            read(tmp_path / name)
        assert caught.value.__cause__.errno == code


@pytest.mark.parametrize("name", ["a.npy", "a.pt", "old.pt", "a.mat", "a.h5"])
def test_arrays_are_refused_when_cut(tmp_path, name):
    path, values = tmp_path / name, np.ones((300, 8), np.float32)
    if name == "a.npy":
        np.save(path, values)
    elif name == "a.mat":
        path.write_bytes(matrix_bytes(values))
    elif name == "a.h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["feats"] = values
    else:
        torch.save(torch.from_numpy(values), path, _use_new_zipfile_serialization=name == "a.pt")
    readers = READERS["a.npy" if name.endswith(("npy", "pt")) else "a.mat"]
    assert np.array_equal(readers[-1](path), values)
    for size in (path.stat().st_size - 30, path.stat().st_size // 2, 9):
        os.truncate(path, size)
        refuse(path, "cut short|damaged|truncated|cannot be read", readers)
