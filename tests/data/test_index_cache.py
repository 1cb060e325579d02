"""A second start reads no media header again, unless its file has changed."""

import os

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext.formats.cache import CACHE_VARIABLE
from fairseq_speech_ext.masked_set.data import index
from fairseq_speech_ext.stop_prediction.data import dataset as clips
from fairseq_speech_ext.tools.parallel import map_unordered
from fairseq_speech_ext.vec2wav.data.features import FeatureScp
from tests.miniature import write_miniature

READERS = {
    "masked_set": (index, "array_layout"),
    "stop_prediction": (clips, "audio_info"),
    "vec2wav": (FeatureScp, "length"),
}
CODEBOOK_CHECK = 1  # vec2wav always reads one header of tokens


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def headers_read(corpus, monkeypatch, **config):
    owner, name = READERS[corpus.task]
    calls, read = [], getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments: calls.append(0) or read(*arguments))
        dataset = corpus.load(**config)
    return len(calls) - CODEBOOK_CHECK * (corpus.task == "vec2wav"), dataset


@pytest.mark.parametrize("task", READERS)
def test_a_second_start_reads_no_header_and_the_corpus_is_untouched(
    task, miniatures, cache, monkeypatch
):
    corpus = miniatures(task)
    files = sorted(corpus.data.rglob("*"))
    (first, cold), (second, warm) = (headers_read(corpus, monkeypatch) for _ in range(2))
    assert (first, second) == (20, 0)
    np.testing.assert_equal(warm.index, cold.index)
    assert sorted(corpus.data.rglob("*")) == files and len(list(cache.iterdir())) == 1


def test_only_changed_and_new_files_are_read(tmp_path, cache, monkeypatch):
    corpus = write_miniature("masked_set", tmp_path / "data")
    lengths = corpus.load().index["lengths"].tolist()
    changed, before = corpus.media[3], corpus.media[3].stat()
    np.save(changed, np.zeros((2 * lengths[3], 6), np.float16))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed.stat().st_size == before.st_size
    np.save(changed.with_name("a.npy"), np.zeros((99, 6), np.float32))
    corpus.media[-1].unlink()
    count, dataset = headers_read(corpus, monkeypatch)
    lengths[3] *= 2
    assert (count, dataset.index["lengths"].tolist()) == (2, [99, *lengths[:-1]])


def test_a_rewritten_archive_is_measured_again(tmp_path, cache, monkeypatch):
    corpus = write_miniature("vec2wav", tmp_path / "data")
    corpus.load()
    os.utime(corpus.data / "train" / "mel.ark", (0, 0))
    assert headers_read(corpus, monkeypatch)[0] == 20


def test_a_bad_file_is_not_remembered(tmp_path, cache, monkeypatch):
    corpus = write_miniature("stop_prediction", tmp_path / "data")
    corpus.media[2].write_bytes(b"")
    for _ in range(2):
        assert len(corpus.load(on_error="skip").problems.skipped) == 1
    soundfile.write(corpus.media[2], np.zeros(2560), 22050)
    count, dataset = headers_read(corpus, monkeypatch)
    assert (count, dataset.size(2)) == (1, 11)


def test_a_damaged_or_unwritable_cache_costs_only_time(miniatures, cache, monkeypatch, caplog):
    corpus = miniatures("stop_prediction")
    sizes = corpus.load().sizes.tolist()
    (stored,) = cache.iterdir()
    stored.write_bytes(stored.read_bytes()[:300])
    assert corpus.load().sizes.tolist() == sizes
    monkeypatch.setenv(CACHE_VARIABLE, str(stored / "below a file"))
    assert corpus.load().sizes.tolist() == sizes
    assert CACHE_VARIABLE in caplog.text


def test_several_ranks_may_build_it_at_once(miniatures, cache, monkeypatch):
    corpus = miniatures("stop_prediction")
    found = dict(map_unordered(lambda rank: corpus.load().sizes.tolist(), range(4), workers=4))
    count, dataset = headers_read(corpus, monkeypatch)
    assert count == 0 and found == dict.fromkeys(range(4), dataset.sizes.tolist())
    assert len(list(cache.iterdir())) == 1
