"""Each hand-written fast path beside the library call that could replace it.

To add one, write a function with `@case` that takes a scratch folder and returns the two ways.
"""

from __future__ import annotations

import argparse
import resource
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import kaldiio
import numpy as np
import scipy.sparse
import soundfile
import torch
from python_speech_features import logfbank
from torch.utils.data import DataLoader

from benchmarks.cold import drop_from_cache
from benchmarks.timing import TimedElsewhere, compare
from fairseq_speech_ext.data.shared_memory import WorkerBatch, empty_array
from fairseq_speech_ext.dsp import filterbank
from fairseq_speech_ext.dsp.bands import Bands
from fairseq_speech_ext.dsp.mel import MelSpectrogram
from fairseq_speech_ext.formats.arrays.fields import widen_into
from fairseq_speech_ext.formats.arrays.stored import StoredFile, close_kept_files, read_rows
from fairseq_speech_ext.formats.arrays.tensors import array_layout
from fairseq_speech_ext.formats.arrays.tfrecord import scan_examples
from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav
from fairseq_speech_ext.formats.kaldi.matrix import open_matrix
from fairseq_speech_ext.formats.kaldi.scp import Scp
from fairseq_speech_ext.formats.video.pixels import Converter
from fairseq_speech_ext.kernels import kernels, reference
from tests.masked_set.files import checksum, example

Way = Callable[[], Any]
Ways = tuple[Way, Way]
"""With our code, and without it. One that repeats its work returns the count."""

Cases = dict[tuple[str, str], Callable[[Path], Ways]]
CASES: Cases = {}
_MEL = MelSpectrogram(24000, 2048, 300, 1200, 80, 0, 8000, power=2)
_TURN_SECONDS = 0.1
_rng = np.random.default_rng(1)


def case(work: str, instead: str, cases: Cases = CASES) -> Callable[[Any], Any]:
    return partial(cases.setdefault, (work, instead))


def _floats(*shape: int) -> np.ndarray:
    return _rng.random(shape, np.float32)


@case("200 rows of a `.pt` file, by its offset in the zip", "`torch.load(mmap=True)`")
def _torch_rows(folder: Path) -> Ways:
    path, rows, out = folder / "a.pt", _rng.permutation(600)[:200], _floats(200, 1024)
    torch.save(torch.from_numpy(_floats(600, 1024)), path)
    start = array_layout(path).offset or 0

    def ours() -> None:
        with open(path, "rb") as stream:
            read_rows(out, stream.fileno(), start, out.dtype, rows, 10)

    def theirs() -> None:
        torch.load(path, mmap=True, weights_only=True).numpy().take(rows, 0, out, "clip")
        np.isfinite(np.divide(out, 10, out=out)).all()

    return ours, theirs


def _mapped_rows(is_new: bool, folder: Path) -> Ways:
    """Of 100 tables, which have come from the disk as in a first epoch."""
    table, rows, out = _floats(600, 1024), _rng.permutation(600)[:200], _floats(200, 1024)
    starts = range(0, 100 * table.nbytes, table.nbytes)
    with open(path := folder / "a", "wb") as stream:
        stream.writelines(table.data for _ in starts)
    drop_from_cache(path)
    file = StoredFile(path, starts.stop)

    def ours() -> int:
        if is_new:
            close_kept_files()
        return sum(file.read_rows(out, start, out.dtype, rows, 10) for start in starts)

    def theirs() -> int:
        with open(path, "rb") as stream:
            return sum(read_rows(out, stream.fileno(), at, out.dtype, rows, 10) for at in starts)

    ours()
    return ours, theirs


case("200 rows from a mapped shard", "Reading them")(partial(_mapped_rows, False))
case("The same, when a process first touches them", "Reading them")(partial(_mapped_rows, True))


@case("1 s of a mono 16-bit WAV file", "`soundfile.read`")
def _plain_wav(folder: Path) -> Ways:
    write_wav(path := folder / "a.wav", _floats(5 * 16000), 16000)
    window = {"start": 16000, "stop": 32000}
    ours = partial(read_audio, path, 16000, **window)
    return ours, partial(soundfile.read, path, dtype="float32", **window)


@case("The shape and 500 of 950 frames of a compressed Kaldi mel", "`kaldiio.load_mat`")
def _compressed_kaldi(folder: Path) -> Ways:
    ark, listing = f"{folder}/a.ark", f"{folder}/a.scp"
    kaldiio.save_ark(ark, {"a": _floats(950, 80)}, listing, compression_method=2)
    scp = Scp(listing)

    def ours() -> np.ndarray:
        with open_matrix(scp, 0) as matrix:
            return matrix.rows(450, matrix.shape[0])

    return ours, lambda: kaldiio.load_mat(scp.value(0))[450:]


@case("Index of 10 TFRecords of 2.5 MB", "Only reading them, as protobuf must")
def _tfrecord(folder: Path) -> Ways:
    features = {"length": 600, "filename": b"a", "image": _floats(600, 1024).tobytes()}
    payload, path = example(features), folder / "a.tfrecords"
    length = len(payload).to_bytes(8, "little")
    record = length + checksum(length) + payload + bytes(4)  # an index tests only the first sum
    path.write_bytes(10 * record)

    def ours() -> None:
        with open(path, "rb", buffering=512) as stream:
            list(scan_examples(stream, path))

    def theirs() -> None:
        with open(path, "rb") as stream:
            while stream.read(len(record)):
                pass

    return ours, theirs


def _transfer(megabytes: int, count: int, _: Path) -> Ways:
    batch = {"x": torch.ones(megabytes << 18), **{key: torch.arange(50) for key in "abc"}}

    def cpu_seconds() -> float:
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in both)

    def send(kind: type) -> TimedElsewhere:
        def collate(_: Any) -> Any:  # torch would send a tensor that it has shared before for free
            return kind({key: torch.from_numpy(each.numpy()) for key, each in batch.items()})

        indices: Any = range(count)
        loader = DataLoader(
            indices, collate_fn=collate, num_workers=1, multiprocessing_context="fork"
        )
        started = cpu_seconds()
        for arrived in loader:
            arrived["x"][::1024].sum()  # touches each page
        return TimedElsewhere(count, cpu_seconds() - started)

    return partial(send, WorkerBatch), partial(send, dict)


case("A batch of 2 MB from a worker", "torch's transfer")(partial(_transfer, 2, 200))
case("A batch of 40 MB from a worker", "torch's transfer")(partial(_transfer, 40, 30))


@case("Filling a batch of 40 MB in reused memory", "`np.empty`")
def _batch_memory(_: Path) -> Ways:
    kind = (50, 200, 1024), np.dtype("f4")
    return lambda: empty_array(*kind).fill(1), lambda: np.empty(*kind).fill(1)


@case("Widening 200 rows of float16", "NumPy's assignment")
def _widening(_: Path) -> Ways:
    out, values = _floats(200, 1024), _floats(200, 1024).astype(np.float16)
    return partial(widen_into, out, values), partial(np.copyto, out, values)


@case("Mel of 5 s", "`torch.stft` and a matrix product")
def _mel(_: Path) -> Ways:
    samples, window = _floats(5 * 24000), torch.hann_window(1200)
    filters = torch.tensor(_MEL.filters()).float()

    def theirs() -> torch.Tensor:
        bins = torch.stft(torch.from_numpy(samples), 2048, 300, 1200, window, return_complex=True)
        return filters @ bins.abs().square()

    return partial(_MEL, samples), theirs


@case("Mel bands of 64 frames", "`np.abs` and SciPy's sparse product")
def _bands(_: Path) -> Ways:
    bins, sparse = _floats(64, 2050).view("c8"), scipy.sparse.csr_array(_MEL.filters(), dtype="f4")
    ours = partial(Bands(_MEL.filters(), power=2).write, _floats(80, 64), bins)
    return ours, lambda: sparse @ (np.abs(bins) ** 2).T


@case("Log filterbank of 3 s", "python_speech_features")
def _filterbank(_: Path) -> Ways:
    samples = 1000 * _floats(3 * 16000)
    return partial(filterbank.log_filterbank, samples), partial(logfbank, samples)


def _kernel(work: str, name: str, *arguments: Any) -> None:
    ours, plain = (partial(getattr(each, name), *arguments) for each in (kernels, reference))
    case(f"C: {work}", "Its NumPy version")(lambda _: (ours, plain))


_CROP = _rng.integers(256, size=(75, 96, 96), dtype="u1"), 4, 4, True, 0.421, 0.165
_kernel("mirrored crop of 75 frames", "crop_frames", np.empty((75, 88, 88), "u1"), *_CROP)
_kernel("the same, scaled to float32", "crop_frames", _floats(75, 88, 88), *_CROP)
_kernel("normalising 75 audio frames", "normalize_rows", _floats(75, 104))
_kernel("log of a mel crop", "scaled_log", _floats(80, 192), _floats(192, 80).T, 0.5, 1e-5, -4, 4)
_kernel(
    "windows of 64 frames", "window_frames", _floats(64, 2048), _floats(24000), 300, _floats(1200)
)
_CODES = _rng.integers(256, size=(80, 950), dtype="u1"), 450, _floats(80, 4)
_kernel("decoding 500 compressed Kaldi frames", "expand_columns", _floats(500, 80), *_CODES)
_kernel("seeding a generator", "seed_words", 2**60)


def _grey(pixels: str, _: Path) -> Ways:
    picture = av.VideoFrame.from_ndarray(_rng.integers(256, size=(96, 96, 3), dtype="u1"))
    frame, converter, out = (
        picture.reformat(format=pixels),
        Converter(96, 96),
        np.empty((96, 96), "u1"),
    )

    def theirs() -> None:
        cv2.cvtColor(converter.bgr(frame), cv2.COLOR_BGR2GRAY, out)

    return partial(converter.grey_into, out, frame), theirs


for _pixels in ("yuv420p", "yuv444p"):
    case(f"C: grey of a 96x96 {_pixels} frame", "FFmpeg, then OpenCV")(partial(_grey, _pixels))


def _once(way: Way) -> int | TimedElsewhere:
    return done if isinstance(done := way(), TimedElsewhere) or type(done) is int else 1


def measure(rounds: int, word: str = "", cases: Cases = CASES) -> Iterator[dict[str, Any]]:
    """A row for each case with `word` in its name."""
    for (work, instead), build in cases.items():
        if word in work:
            print(f" {work}", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                ways = zip(("ours", instead), build(Path(folder)))
                loaders = {name: partial(_once, way) for name, way in ways}
                ours, theirs = compare(loaders, rounds, _TURN_SECONDS).values()
            yield {"work": work, "instead": instead, "ours_ms": ours, "instead_ms": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.handwritten", description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only the cases with this in the name")
    parser.add_argument("--rounds", type=int, default=3)
    for row in measure(**vars(parser.parse_args())):
        print(f"  ratio {row['instead_ms'] / row['ours_ms']:.1f}")


if __name__ == "__main__":
    main()
