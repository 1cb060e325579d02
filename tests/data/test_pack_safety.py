"""No changed source, and no damaged or misplaced byte, gets from a pack into a batch."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError, api, load_dataset
from fairseq_speech_ext.data import pack_source
from fairseq_speech_ext.formats.packs import shard as shard_format
from fairseq_speech_ext.tools.pack.job import PackSplit
from tests import miniature as miniatures
from tests.data.test_packs import AV, batches, pack, shards
from tests.formats.test_shards import flip
from tests.miniature import write_miniature
from tests.support import CHECKOUT, assert_close, assert_same

pytestmark = pytest.mark.slow


def edit(path, start=None):
    """Change a few values in the middle, and keep the size, the header and the dates."""
    status, content = os.stat(path), bytearray(path.read_bytes())
    start = start or len(content) - 200
    content[start : start + 100] = bytes(100)
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def flip_a_value(shard):
    flip(shard, 4200 if shard.stat().st_size > 70_000 else 200)


def mel_corpus(folder, seconds):
    corpus = write_miniature("mel_conversion", folder)
    for path, length in zip(corpus.media[5:], seconds):
        soundfile.write(path, np.random.default_rng(length).uniform(-1, 1, 24000 * length), 24000)
    return corpus


def test_any_edited_file_is_named_and_only_its_shard_is_packed_again(miniature, tmp_path):
    corpus = write_miniature(miniature.task, tmp_path / "data")
    if corpus.task == "masked_set":  # past the start of the file, which stands for it in the list
        np.save(corpus.media[5], np.ones((400, 6), np.float32))
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    before = {path: path.stat().st_mtime_ns for path in shards(out)}
    edit(corpus.media[5], 5000)
    with pytest.raises(DataError, match=f"stale: the file {corpus.media[5]} of"):
        corpus.load(pack_dir=out, on_error="skip")
    pack(corpus, out, "--split", "train")
    assert [before.get(path) == path.stat().st_mtime_ns for path in shards(out)].count(False) == 1
    assert_close(batches(corpus.load(pack_dir=out)), batches(corpus.load()))


def test_an_edit_anywhere_in_a_large_file_is_noticed(tmp_path):
    corpus = mel_corpus(tmp_path / "data", [90])
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    edit(corpus.media[5], 2_000_000)
    with pytest.raises(DataError, match="train05"):
        corpus.load(pack_dir=out)


@pytest.mark.parametrize("task", ["masked_set", "mel_conversion", "stop_prediction"])
def test_a_copied_corpus_is_read_once_and_its_changes_still_count(task, tmp_path):
    corpus = write_miniature(task, tmp_path / "data")
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    copy = shutil.copytree(corpus.data, tmp_path / "copy", copy_function=shutil.copyfile)
    counts = []
    for data in (corpus.data, copy, copy):
        with mock.patch.object(pack_source, "_digest", wraps=pack_source._digest) as digest:
            assert len(corpus._replace(data=data).load(pack_dir=out)) == 20
        counts.append(
            len(
                {
                    call.args[0]
                    for call in digest.call_args_list
                    if "wav" in call.args[0] or "npy" in call.args[0]
                }
            )
        )
    assert counts == [0, 20, 3]
    edit(copy / corpus.media[5].relative_to(corpus.data))
    with pytest.raises(DataError, match="stale"):
        corpus._replace(data=copy).load(pack_dir=out)


@pytest.mark.parametrize("when", ["before the run", "after an epoch"])
def test_a_flipped_bit_stops_the_run(miniature, when, tmp_path):
    out = pack(miniature, tmp_path, "--split", "train")
    if when == "before the run":
        flip_a_value(shards(out)[4])
    dataset = miniature.load(pack_dir=out, on_error="skip")
    if when == "after an epoch":
        batches(dataset)
        flip_a_value(shards(out)[4])
    with pytest.raises(DataError, match=f"{shards(out)[4].name}: is damaged"):
        for epoch in (2, 3):  # a crop may miss the bit
            found = batches(dataset, epoch, num_workers=int(miniature.task == AV))
            assert_close(found, batches(miniature.load(), epoch))


@pytest.mark.parametrize("when", ["before the run", "after an epoch"])
def test_swapped_shards_of_one_size_stop_the_run(when, tmp_path):
    corpus = mel_corpus(tmp_path / "data", [2, 2])
    edit(corpus.media[6])
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    first, second = shards(out)[5:7]
    contents, dataset = (first.read_bytes(), second.read_bytes()), corpus.load(pack_dir=out)
    assert len(contents[0]) == len(contents[1])
    if when == "after an epoch":
        batches(dataset)
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    with pytest.raises(DataError, match="or is another shard"):
        batches(dataset)


def test_what_one_worker_has_tested_no_later_one_tests_again(miniatures, tmp_path, monkeypatch):
    corpus = miniatures("stop_prediction")
    dataset = corpus.load(pack_dir=pack(corpus, tmp_path, "--split", "train"))
    expected = batches(dataset, num_workers=1)
    monkeypatch.delattr(shard_format, "google_crc32c")
    assert_same(batches(dataset, num_workers=1), expected)


class Unnamed(api.SpeechDataset):
    """A user's dataset without `source_files`."""

    pack_name = "unnamed"

    def __init__(self, data, read, **keys):
        super().__init__(
            api.SpeechTaskConfig.resolve({"data": data, **keys}), "train", training=True
        )
        self.paths, self.read, self.sizes = sorted(data.glob("*.wav")), read, np.ones(9, np.int64)
        self.source.verify(self.rows, self.utt_id)

    def utt_id(self, index):
        return self.paths[index].name

    def pack_spec(self):
        return api.PackSpec(["samples"], {}, {})

    def read_record(self, row):
        return {"samples": self.read(self.paths[row])}


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_dataset_without_source_files_gets_no_stale_shard(is_seen, tmp_path, caplog):
    def read(path):  # libsndfile opens a file where Python does not see it
        return api.read_audio(path, 8000) if is_seen else soundfile.read(path, dtype="float32")[0]

    (data := tmp_path / "data").mkdir()
    for number in range(9):
        soundfile.write(data / f"{number}.wav", np.full(500, 0.1), 8000)
    PackSplit(Unnamed(data, read), out=tmp_path / "pack", workers=2).run()
    assert ("names no source_files" in caplog.text) != is_seen
    data = data.rename(tmp_path / "moved")
    Unnamed(data, read, pack_dir=tmp_path / "pack")
    edit(data / "2.wav")
    if is_seen:
        with pytest.raises(DataError, match=r"stale: the file .*moved/2\.wav"):
            Unnamed(data, read, pack_dir=tmp_path / "pack")
    PackSplit(Unnamed(data, read), out=tmp_path / "pack", workers=1).run()
    packed = Unnamed(data, read, pack_dir=tmp_path / "pack").record(2)["samples"]
    assert np.array_equal(packed, read(data / "2.wav")) and packed.min() == 0


@pytest.fixture(params=["checkpoint1-pack1", "pack2", "pack3"])
def old(request, tmp_path):
    """A pack that a release wrote, beside the files that it was made from."""
    with mock.patch.dict(miniatures.COUNTS, train=2, clear=True):
        corpus = write_miniature("mel_conversion", tmp_path / "data")
    stored = CHECKOUT / "tests/stored" / request.param / corpus.task
    shutil.copy(stored / "train_list.txt", corpus.data)
    out = shutil.copytree(stored / "pack", tmp_path / "pack")
    for shard in shards(out):
        os.utime(shard, (1e9, 1e9))
    return corpus, Path(out)


def test_an_old_pack_fits_its_files_until_one_changes_and_can_be_upgraded(old, caplog):
    corpus, out = old
    assert_close(batches(corpus.load(pack_dir=out)), batches(corpus.load()))
    assert "To upgrade it" in caplog.text
    source = corpus.load(pack_dir=out).source
    edit(corpus.media[1], 3000), edit(corpus.media[1], 3100)
    assert len(source.find_changed_files(np.arange(2), str)) == 1
    pack(corpus, out, status=2)
    assert (
        corpus.load(pack_dir=pack(corpus, out, "--overwrite")).source.pack.header.format_version
        == 4
    )
    assert len(shards(out)) == 2


def test_damage_to_an_old_pack_is_found_as_far_as_it_can_be(old):
    corpus, out = old
    (first, second), shelf = shards(out), corpus.data / "shelf"
    running = corpus.load(pack_dir=out)
    batches(running)
    for pair in ((first, shelf), (second, first), (shelf, second)):
        shutil.copyfile(*pair)
    with pytest.raises(DataError, match="overwritten"):
        batches(running)
    with pytest.raises(DataError, match="stale"):
        corpus.load(pack_dir=out)
    shutil.rmtree(corpus.data / "audio")
    running = load_dataset(corpus.task, corpus.data, "train", pack_dir=out, **corpus.config)
    batches(running)
    flip(first, 1000)
    if running.source.pack.header.format_version > 1:
        with pytest.raises(DataError, match="fails its checksum"):
            batches(running)
