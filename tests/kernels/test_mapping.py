"""The C kernels take cached values from a mapping, and outlive a file that is cut short."""

import mmap
import os
import resource
import signal
import threading
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.cold import drop_from_cache
from fairseq_speech_ext.kernels import kernels
from fairseq_speech_ext.problems import ChangedFileError
from tests.child import in_child
from tests.formats.shards import stored_records

pytestmark = pytest.mark.integration
CLIP = np.random.default_rng(0).integers(256, size=(75, 96, 96), dtype="u1")
CROP = 1, 2, False, 0, 1
CROPPED = CLIP[:, 1:89, 2:90]


@pytest.fixture
def file(tmp_path):
    with open(tmp_path / "clip", "w+b", buffering=0) as file:
        file.write(CLIP.tobytes())
        yield file


@pytest.fixture
def cached(native, file):
    if not native.seems_cached(file.fileno(), 0, CLIP.nbytes):
        pytest.skip("this file system does not say what is in memory")
    return file


def mapped_clip(file):
    return np.ndarray(CLIP.shape, "u1", mmap.mmap(file.fileno(), 0))


def test_bytes_past_the_end_are_not_cached(native, cached):
    assert not native.seems_cached(cached.fileno(), 1, CLIP.nbytes)


def test_what_has_left_the_cache_is_not_taken_for_cached(native, cached):
    for _ in range(50):
        drop_from_cache(cached.name)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        answer = native.seems_cached(cached.fileno(), 0, CLIP.nbytes)
        if resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == before:
            pytest.skip("this file system keeps all in memory")
        assert not answer
        os.pread(cached.fileno(), CLIP.nbytes, 0)  # pages on their way cannot be dropped


def test_rows_come_from_the_mapping_until_it_is_lost(native, cached, tmp_path):
    def child():
        out, rows = np.empty((3, 9216), "u1"), np.array([70, 3, 40])
        with open(tmp_path / "zeros", "w+b") as zeros:  # so that the two ways differ
            zeros.truncate(CLIP.nbytes)
            arguments = out, cached.fileno(), 0, rows, rows.argsort(), 1, mapped_clip(zeros)
            native.read_rows(*arguments)
            was_mapped = not out.any()
            zeros.truncate(100_000)
        native.read_rows(*arguments)
        return was_mapped, out.tobytes() == CLIP[rows].tobytes()

    assert in_child(child) == (0, (True, True))


def test_only_a_kernels_own_bus_error_is_caught(native, file):
    def child(touch):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        for _ in range(2):
            with pytest.raises(EOFError):
                native.crop_frames(np.empty_like(CROPPED), frames, *CROP)
        return touch()

    frames = mapped_clip(file)
    file.truncate(100_000)
    assert in_child(lambda: child(lambda: "alive")) == (0, "alive")
    assert in_child(lambda: child(frames.max))[0] == -signal.SIGBUS


@pytest.mark.parametrize("cold", [False, True])
def test_a_clip_is_the_same_from_memory_and_from_the_disk(tmp_path, cold):
    stored, out = (
        stored_records(tmp_path / "a.npy", [{"v": CLIP}])[0]["v"],
        np.empty_like(CROPPED[5:70]),
    )
    if cold:
        drop_from_cache(tmp_path / "a.npy")
    stored.feed(kernels.crop_frames, out, range(5, 70), *CROP)
    assert_array_equal(out, CROPPED[5:70])


def test_a_shard_that_is_emptied_in_mid_crop_gives_a_message(tmp_path):
    def child():
        path, out, endings = tmp_path / "a.npy", np.empty_like(CROPPED), set()
        for number in range(40):
            stored = stored_records(path, [{"v": CLIP}])[0]["v"]
            threading.Timer(number / 10_000, os.truncate, (path, 0)).start()
            with suppress(ChangedFileError):
                while True:
                    stored.feed(kernels.crop_frames, out, range(75), *CROP)
                    endings.add(np.array_equal(out, CROPPED))
        return endings

    assert in_child(child) == (0, {True})
