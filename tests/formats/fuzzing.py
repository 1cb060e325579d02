"""Damages good files at random, and hands them to our readers.

For a long run: python -m tests.formats.fuzzing SECONDS [SEED]
"""

import io
import random
import resource
import struct
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import h5py
import kaldiio
import numpy as np
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.arrays import tfrecord
from fairseq_speech_ext.formats.arrays.tensors import array_layout, read_array, storage_dtype
from fairseq_speech_ext.formats.audio.clips import audio_info, read_audio
from fairseq_speech_ext.formats.audio.stream import stream_audio
from fairseq_speech_ext.formats.kaldi.matrix import read_matrix
from fairseq_speech_ext.formats.kaldi.scp import Scp
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.formats.video.frames import read_grey_video, video_info, write_grey_video
from fairseq_speech_ext.stop_prediction.data.labels import read_offsets
from tests.formats.audio.encoding import encode
from tests.formats.samples import FRAMES, SPEECH, sound_bytes, with_index_first
from tests.masked_set.files import example, record

_EDGES = [0, 1, 2, 8, 255, 2**15, 2**16, 2**28, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000]
_WORDS = [b"-", b"9" * 12, b"[", b"]", b"\n", b" ", b",", b":", b"(", b"e99", b"nan", b"\0"]
_VALUES = np.arange(60, dtype=np.float32).reshape(12, 5)


def mutate(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Headers lie at the start, and some indexes at the end.
        near = int(rng.expovariate(1 / rng.choice([20, 200])))
        at = rng.choice([near, near, len(data) - near, rng.randrange(1 << 20)]) % (len(data) + 1)
        kind = rng.randrange(10)
        if kind < 4:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif kind < 7:
            data[at : at + 4] = struct.pack(rng.choice("<>") + "I", rng.choice(_EDGES))
        elif kind < 9:
            data[at : at + rng.randrange(4)] = rng.choice(_WORDS)
        else:
            del data[at : rng.choice([at + 1, len(data)])]
    return bytes(data)


def _saved(save):
    content = io.BytesIO()
    save(content)
    return content.getvalue()


def _ark(value, **options):
    return _saved(lambda out: kaldiio.save_ark(out, {"a": value}, **options))


def _hdf5(out):
    with h5py.File(out, "w") as file:
        file.create_dataset("group/x", data=_VALUES, compression="gzip")
        file["feats"] = h5py.SoftLink("group/x")


def _videos(folder):
    for name in ("a.mp4", "a.avi", "a.mkv"):
        write_grey_video(folder / name, FRAMES[:10, :16, :16], 25)
        yield (folder / name).read_bytes()
    yield with_index_first((folder / "a.mp4").read_bytes())


def _scp(path, tail=""):
    scp = path.with_suffix(f".{len(tail)}.scp")
    if not scp.exists():
        scp.write_text(f"a {path}{tail}\n")
    return scp


def _check_audio(path):
    with suppress(DataError), stream_audio(path, 16000) as stream:
        assert np.isfinite(stream[0:100_000]).all()
    info = audio_info(path)
    samples = read_audio(path, info.rate)
    assert len(samples) == info.samples and np.isfinite(samples).all()
    assert np.isfinite(read_audio(path, 16000, start=10, stop=90)).all()


def _check_array(path):
    with suppress(DataError):
        layout = array_layout(path)
        if layout.offset is not None:  # whoever maps the file relies on this
            size = np.prod(layout.shape) * storage_dtype(layout.dtype).itemsize
            assert 0 <= layout.offset <= path.stat().st_size - size
    assert read_array(path).shape == array_layout(path).shape


def _check_video(path):
    with suppress(DataError):
        assert min(video_info(path).shape) > 0
    assert len(read_grey_video(path)) == video_info(path).frames


def _check_example(path):
    # With true checksums, or no damage would get past them.
    path.write_bytes(record(path.read_bytes()))
    _check_records(path)


def _check_records(path):
    with open(path, "rb") as stream:
        for found in tfrecord.scan_examples(stream, path):
            assert all(0 < a <= b <= found.payload.end for a, b in found.strings.values())
            tfrecord.read_payload(stream, path, found.number, found.payload)


def _check_entry(path):
    # Without a slash at its start or a step upwards, the entry stays in the folder.
    path.write_bytes(
        b"a ./" + path.read_bytes().replace(b"\n", b"").replace(b"\r", b"").replace(b"..", b".")
    )
    with suppress(DataError):
        return read_matrix(Scp(path, base=path.parent), 0)
    return WavScp(path, base=path.parent).read(0, 16000)


def targets(folder):
    """For each name, the good contents and a function that reads a file of that kind."""
    tensor, short = torch.from_numpy(_VALUES), SPEECH[:300]
    kinds = ["WAV PCM_16", "WAV PCM_16", "WAV FLOAT", "RF64 PCM_24", "AIFF PCM_16", "W64 PCM_16"]
    kinds += ["NIST PCM_16", "AU ULAW", "FLAC PCM_16", "OGG VORBIS"]
    sounds = [sound_bytes(*kind.split(), short) for kind in kinds]
    for kind in ("mp3 libmp3lame", "ipod aac", "webm libopus"):
        sounds.append(encode(SPEECH[:3000], 16000, *kind.split()))
    matrices = [_ark(_VALUES, compression_method=method) for method in (None, 2, 3, 5)]
    matrices += [_ark(_VALUES, text=True), _ark(_VALUES, write_function="numpy")]
    matrices += [_ark(_VALUES[0]), _ark(np.arange(9, dtype=np.int32)), b"a 1 2 3\n"]
    tensors = [tensor, tensor.T, tensor[2:].bfloat16(), tensor.to_sparse()]
    labels = [([1, 70000], [5, 80000]), torch.tensor([[1, 2], [3, 4]])]
    payload = example({"length": 12, "filename": b"a", "image": _VALUES.tobytes()})
    (folder / "m.ark").write_bytes(matrices[0])
    (folder / "m.h5").write_bytes(_saved(_hdf5))
    (folder / "s.wav").write_bytes(sounds[0])

    def torch_files(values):
        return [
            _saved(
                lambda out, v=value, z=zipped: torch.save(v, out, _use_new_zipfile_serialization=z)
            )
            for value in values
            for zipped in (True, False)
        ]

    return {
        "x.wav": (sounds, _check_audio),
        "x.mp4": (list(_videos(folder)), _check_video),
        "matrix.ark": (matrices, lambda path: read_matrix(Scp(_scp(path, ":2")), 0)),
        "sound.ark": (
            [
                b"a " + sounds[0],
                b"a " + sounds[2],
                _ark((short, 16000), write_function="soundfile"),
            ],
            lambda path: WavScp(_scp(path, ":2")).read(0, 16000),
        ),
        "x.h5": ([_saved(_hdf5)], lambda path: read_matrix(Scp(_scp(path)), 0)),
        "x.scp": (
            [b"m.ark:2[1:5,0:3]", b"m.h5:feats,group/x[0:3]", b"s.wav[5:99,0:0]"],
            _check_entry,
        ),
        "x.npy": (
            [_saved(lambda out, a=a: np.save(out, a)) for a in (_VALUES, _VALUES.T)],
            _check_array,
        ),
        "x.pt": (torch_files(tensors), _check_array),
        "x_se.pth": (torch_files(labels), read_offsets),
        "x.tfrecords": ([2 * record(payload)], _check_records),
        "example.tfrecords": ([payload], _check_example),
    }


def fuzz(path, contents, check, seeds):
    """Returns how many files were refused. Anything but a `DataError` comes out."""
    refused = 0
    for seed in seeds:
        rng = random.Random(seed)
        path.write_bytes(mutate(rng.choice(contents), rng))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                check(path)
        except DataError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"{path.name}, seed {seed}: {error!r}") from error
    return refused


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    deadline, first = time.monotonic() + float(sys.argv[1]), int(*sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        kinds, start = targets(Path(scratch)), first
        while time.monotonic() < deadline:
            for name, kind in kinds.items():
                fuzz(Path(scratch, name), *kind, range(start, start + 100))
            start += 100
    print(f"{(start - first) * len(kinds)} damaged files gave only DataError")
