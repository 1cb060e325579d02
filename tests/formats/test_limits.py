"""Small files that ask for gigabytes, for other files, or for memory that is not theirs."""

import io
import os
import pickle
import struct
import sys
import zipfile
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats import limits
from fairseq_speech_ext.formats.arrays import tfrecord
from fairseq_speech_ext.formats.arrays.tensors import array_layout, read_array
from fairseq_speech_ext.formats.audio.clips import audio_info, read_audio, write_wav
from fairseq_speech_ext.formats.audio.stream import stream_audio
from fairseq_speech_ext.formats.kaldi.matrix import open_matrix, read_matrix, read_matrix_file
from fairseq_speech_ext.formats.kaldi.scp import Scp
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.settings import read_json_object
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.video.frames import (
    at_rate,
    read_grey_video,
    stream_frames,
    write_grey_video,
)
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from fairseq_speech_ext.stop_prediction.data.labels import read_offsets
from tests.child import cap_memory, in_child
from tests.formats.audio.encoding import encode
from tests.formats.samples import FRAMES, SPEECH, sound_bytes
from tests.formats.video.files import flash_and_beep, steady
from tests.masked_set.files import checksum, field, varint

h5py = pytest.importorskip("h5py", reason="needs the extra 'hdf5'")

GIB = 1 << 30
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and files with holes")
whole = partial(read_audio, rate=16000)


def holed(head, size):
    """Zeros follow the head, and take no room on the disk."""
    return lambda path: (path.write_bytes(head), os.truncate(path, size))


def wav(rate, size, stored=None):
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate % 2**32, 2, 16)
    head = b"RIFF%sWAVEfmt %sdata%s" % (
        struct.pack("<I", size + 36),
        layout,
        struct.pack("<I", size),
    )
    return holed(head, len(head) + (stored or size))


def flac(samples, channels, size=20 << 20):
    content = bytearray(sound_bytes("FLAC", "PCM_16", np.zeros((9000, channels)), 48000))
    content[22:26] = samples.to_bytes(4, "big")
    return holed(content, size)


def npy(shape, size):
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        head, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return holed(head.getvalue(), size)


def saved(value):
    return partial(torch.save, value)


def rezipped(name, pieces, compression=zipfile.ZIP_STORED):
    def write(path):
        torch.save(torch.ones(4), good := io.BytesIO())
        with (
            zipfile.ZipFile(good) as old,
            zipfile.ZipFile(path, "w", compression, compresslevel=1) as new,
        ):
            for entry in old.namelist():
                with new.open(entry, "w") as stream:
                    stream.writelines(pieces if entry.endswith(name) else [old.read(entry)])

    return write


def hdf5(**options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("feats", dtype="f4", **options)

    return write


def mp4(box, at, value):
    def write(path):
        write_grey_video(path, FRAMES, 25)
        content = bytearray(path.read_bytes())
        struct.pack_into(">I", content, content.rindex(box) + at, value)
        path.write_bytes(content)

    return write


def paused(seconds, **settings):
    """A video whose second frame, or second run of sound, comes that late."""
    return lambda path: flash_and_beep(path, **settings, sound=[(0, 0.1), (seconds, seconds + 0.1)])


def shard(length, start=b""):
    size = struct.pack("<Q", length)
    return holed(size + checksum(size) + start, length + 16)


def scan(path):
    with open(path, "rb") as stream:
        return list(tfrecord.scan_examples(stream, path))


def sparse(indices, shape):
    return torch.sparse_coo_tensor(indices, [1.0], shape, check_invariants=False)


class Bytes:
    def __reduce__(self):
        return bytearray, (8 * GIB,)


def entry(path):
    """The file holds an scp entry."""
    return WavScp(path, allow_pipes=True, base=path.parent).read(0, 16000)


def fifo_entry(path):
    os.mkfifo(path.with_name("fifo"))
    path.write_text("a fifo")


BROADCAST = torch.zeros(1).expand(100_000, 100_000)
BOMBS = {
    "fifo.scp": (fifo_entry, entry, "a pipe or a device"),
    "device.scp": (lambda path: path.write_text("a /dev/zero"), entry, "a pipe or a device"),
    "endless.scp": (lambda path: path.write_text("a yes | cat |"), entry, "more memory than"),
    "claim.wav": (wav(16000, 3 * GIB, stored=100), whole, "cut short"),
    "long.wav": (wav(16000, GIB), whole, "9.3 hours"),
    "slow.wav": (wav(1, 200_000), whole, "sample rate of 1 Hz"),
    "fast.wav": (wav(2**31 - 1, 200), whole, "sample rate"),
    "grows.wav": (wav(1000, 28_000_000), partial(read_audio, rate=48000), "limit is 2048 MiB"),
    "long.flac": (flac(2**32 - 1, 1), partial(read_audio, rate=48000), "24.9 hours"),
    "wide.flac": (flac(48000 * 3600, 8), whole, "limit is 2048 MiB"),
    "allowed.flac": (flac(48000 * 10_000, 1), whole, "more memory than is free"),
    "silent.flac": (flac(2**32 - 1, 1, 1000), audio_info, "1000 for each byte"),
    "sound.mkv": (paused(30_000), partial(read_soundtrack, rate=16000), "sound jumps from"),
    "still.mkv": (
        paused(1, times=[*steady(25, 0.2), Fraction(10**6)], codecs=("ffv1", "flac")),
        lambda path: sum(1 for _ in at_rate(stream_frames(path), 25)),
        "has only 6 frames in",
    ),
    "wide.tsv": (
        lambda path: path.write_text("\t" * 10**6 + "id\n" + "a\n" * 10**5),
        lambda path: list(read_table(path, ["id"], short_rows=True)),
        "the limit is 1000",
    ),
    "nested.json": (lambda path: path.write_text("[" * 10**5), read_json_object, "not a JSON"),
    "slashes.scp": (lambda path: path.write_text("a a.h5:" + "/" * 10**6), entry, "8192 char"),
    "long.mp4": (mp4(b"stsz", 12, 2**31), read_grey_video, "no video frame"),
    "frames.y4m": (
        holed(b"YUV4MPEG2 W9000 H9000 F25:1 Cmono\nFRAME\n", 90 << 20),
        read_grey_video,
        "9000x9000",
    ),
    "claim.npy": (npy((GIB, 80), 1000), read_array, "cut short"),
    "long.npy": (npy((GIB,), 5 * GIB), read_array, "limit is 2048 MiB"),
    "header.npy": (holed(b"\x93NUMPY\2\0\xff\xff\xff\xff", 5 * GIB), read_array, "too long"),
    "broadcast.pt": (saved(BROADCAST), array_layout, "would unpack"),
    "sparse.pt": (saved(sparse([[0], [0]], BROADCAST.shape)), read_array, "would unpack"),
    "wild.pt": (saved(sparse([[1 << 40]], [4])), read_array, "is damaged"),
    "deflated.pt": (
        rezipped("data/0", [bytes(1 << 20)] * 260, zipfile.ZIP_DEFLATED),
        read_array,
        "would unpack",
    ),
    "memo.pt": (rezipped("data.pkl", [b"\x80\2Nr\0\0\0\x7f."]), array_layout, "holds a NoneType"),
    "bytes.pt": (holed(pickle.dumps(Bytes(), 2), 100), read_array, "could run code"),
    "broadcast_se.pth": (saved((BROADCAST, [BROADCAST])), read_offsets, "at most 1000000"),
    "rows_se.pth": (saved(([torch.zeros(GIB, 0)], [])), read_offsets, "a Tensor"),
    "claim.ark": (
        holed(b"\0BFM " + struct.pack("<bibi", 4, GIB, 4, 80), 99),
        read_matrix_file,
        "cut short",
    ),
    "long.ark": (
        holed(b"\0BFV " + struct.pack("<bi", 4, GIB), 5 * GIB),
        read_matrix_file,
        "limit is 2048 MiB",
    ),
    "columns.ark": (
        holed(b"\0BCM " + struct.pack("<ffii", 0, 1, 0, 1 << 22), 40 << 20),
        read_matrix_file,
        "would unpack",
    ),
    "text.ark": (holed(b"[ 1 2\n3 4\n", 50 * GIB), read_matrix_file, "text row past the limit"),
    "unwritten.h5": (hdf5(shape=(GIB, 80), compression="gzip"), read_matrix_file, "would unpack"),
    "chunk.h5": (
        hdf5(shape=(1, 1), maxshape=(None, 1), chunks=(GIB // 2, 1)),
        read_matrix_file,
        "would unpack",
    ),
    "long.tfrecords": (shard(3 * GIB), scan, "limit is 2048 MiB"),
    "fields.tfrecords": (
        shard(GIB, b"\x0a" + varint(GIB - 6) + field(1, bytes(10**5))),
        scan,
        "not a tf.train.Example",
    ),
}


@pytest.mark.slow
@linux
def test_bombs_are_refused_within_256_megabytes(tmp_path):
    for name, (write, _, _) in BOMBS.items():
        write(tmp_path / name)

    def attempt():
        cap_memory(256 << 20)
        messages = {}
        for name, (_, read, _) in BOMBS.items():
            with pytest.raises(DataError) as caught:
                read(tmp_path / name)
            messages[name] = str(caught.value)
        return messages

    status, messages = in_child(attempt)
    assert status == 0
    for name, (_, _, cause) in BOMBS.items():
        assert messages[name].startswith(str(tmp_path / name)) and cause in messages[name]


@linux
def test_what_is_too_long_for_one_read_is_still_streamed_and_read_by_windows(tmp_path):
    wav(16000, 3 * GIB)(tmp_path / "day.wav")
    with open(tmp_path / "day.wav", "r+b") as stream:
        stream.seek(44 + 2 * 16000 * 90_000)
        stream.write(b"\0\x40" * 16000)
    (tmp_path / "wav.scp").write_text(f"day {tmp_path}/day.wav")
    (tmp_path / "segments").write_text("late day 90000 90001")
    late = WavScp(tmp_path / "wav.scp", tmp_path / "segments")
    assert np.array_equal(late.read(0, 16000), np.full(16000, 0.5))
    assert len(late.read(0, 24000)) == 24000
    window = read_audio(tmp_path / "day.wav", 24000, start=24000 * 90_000, stop=24000 * 90_001)
    np.testing.assert_allclose(window[200:-200], np.full(23600, 0.5), atol=1e-5)
    with stream_audio(tmp_path / "day.wav", 22050) as stream:
        assert len(stream[0:100_000]) == 100_000
    (tmp_path / "segments").write_text("early day 1 2")
    assert (
        main(["prepare", "stop_prediction", "segments", str(tmp_path), f"--out={tmp_path}/o"]) == 0
    )
    npy((GIB, 2), 9 * GIB)(tmp_path / "a.npy")
    (tmp_path / "feats.scp").write_text(f"a {tmp_path}/a.npy")
    with open_matrix(Scp(tmp_path / "feats.scp"), 0) as matrix:
        assert matrix.rows(GIB - 3, GIB).tolist() == [[0, 0]] * 3


def test_what_states_no_size_stops_at_its_limit(tmp_path, monkeypatch):
    (tmp_path / "a.ark").write_bytes(b"[\n" + b"1 2\n" * 100_000 + b"]")
    write_grey_video(tmp_path / "a.mkv", FRAMES, 25)
    assert read_matrix_file(tmp_path / "a.ark").shape == (100_000, 2)
    monkeypatch.setattr(limits, "MAX_TEXT_MATRIX_BYTES", 100_000)
    monkeypatch.setattr(limits, "MAX_READ_BYTES", FRAMES.size // 2)
    with pytest.raises(DataError, match="text matrix past the limit"):
        read_matrix_file(tmp_path / "a.ark")
    with pytest.raises(DataError, match="in one read"):
        read_grey_video(tmp_path / "a.mkv")
    (tmp_path / "wav.scp").write_text("a yes | cat |")
    with pytest.raises(DataError, match="in one read"):
        entry(tmp_path / "wav.scp")


def test_silence_that_states_no_length_is_refused_while_it_is_decoded(tmp_path, monkeypatch):
    path = tmp_path / "a.flac"
    path.write_bytes(
        encode(np.zeros(400_000), 16000, "flac", "flac", piped=True, frame_size="32768")
    )
    monkeypatch.setattr(limits, "FREE_SAMPLES", 100_000)
    with pytest.raises(DataError, match="has 131072 samples in"):
        audio_info(path)


def test_nan_is_never_written_as_sound(tmp_path):
    with pytest.raises(DataError, match="NaN"):
        write_wav(tmp_path / "a.wav", np.array([0, np.nan]), 16000)
    assert not list(tmp_path.iterdir())


def test_samples_that_would_overflow_are_refused(tmp_path):
    (tmp_path / "a.wav").write_bytes(sound_bytes("WAV", "FLOAT", SPEECH * 1e38, 8000))
    with pytest.raises(DataError, match=r"beyond 1e\+10"):
        whole(tmp_path / "a.wav")


@pytest.mark.parametrize("name", ["link", "folder/x", "soft", "virtual", "raw", "loop"])
def test_hdf5_opens_no_other_file(tmp_path, name):
    other, values = str(tmp_path / "other.h5"), np.arange(4.0)
    with h5py.File(other, "w") as file:
        file["x"] = values
    values.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"], file["folder"] = h5py.ExternalLink(other, "x"), h5py.ExternalLink(other, "/")
        file["soft"], file["loop"] = h5py.SoftLink("/folder/x"), h5py.SoftLink("loop")
        layout = h5py.VirtualLayout((4,), float)
        layout[:] = h5py.VirtualSource(other, "x", (4,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", (4,), float, external=str(tmp_path / "raw"))
        file["own/x"], file["own/alias"] = values, h5py.SoftLink("x")
        assert name == "loop" or np.array_equal(file[name], values)
    (tmp_path / "feats.scp").write_text(f"a a.h5:own/alias\nb a.h5:{name}")
    scp = Scp(tmp_path / "feats.scp", base=tmp_path)
    assert np.array_equal(read_matrix(scp, 0), values)
    with pytest.raises(DataError, match=r"feats.scp:2: .*in another file"):
        read_matrix(scp, 1)
