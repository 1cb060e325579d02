"""A pack is read by the part that is used, with few descriptors, while others may change it."""

import gc
import os
import pickle
import resource
import shutil

import pytest

from benchmarks import cold
from fairseq_speech_ext import DataError, build_dataloader, load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.tools.pack.job import PackSplit
from tests.data.test_packs import AV, pack, shards
from tests.support import assert_same


def descriptors():
    return len(os.listdir("/dev/fd"))


def test_a_copy_over_the_shards_in_mid_run_gives_a_message(miniature, tmp_path):
    out = pack(miniature, tmp_path / "pack", "--split", "train")
    spare = shutil.copytree(out, tmp_path / "spare")
    dataset, wanted = miniature.load(pack_dir=out), [3, 8]
    expected, items = dataset.collater(dataset.__getitems__(wanted)), dataset.__getitems__(wanted)
    for shard in shards(out):
        os.truncate(shard, 300)  # `cp` empties the file, and then fills it
    for read in (lambda: dataset.collater(items), lambda: dataset[3]):
        with pytest.raises(DataError, match=r"\.npy: is cut short or overwritten.*rename"):
            read()
    for copy, shard in zip(shards(spare), shards(out)):
        shutil.copyfile(copy, shard)
    assert_same(dataset.collater(items), expected)


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["cut short", "deleted"])
def test_the_items_of_a_pack_that_changed_are_not_skipped(harm, miniatures, tmp_path):
    corpus = miniatures("mel_conversion")
    out = pack(corpus, tmp_path, "--split", "train")
    unopened = pickle.loads(pickle.dumps(corpus.load(pack_dir=out, on_error="skip")))
    shard = shards(out)[3]
    os.remove(shard) if harm == "deleted" else os.truncate(shard, 300)
    with pytest.raises(DataError, match=f"{shard.name}: .*{harm}"):
        list(build_dataloader(unopened, batch_size=4, num_workers=1))


@pytest.mark.slow
def test_descriptors_do_not_grow_with_the_batch_and_go_with_the_dataset(miniatures, tmp_path):
    media, limits = miniatures("mel_conversion").media, resource.getrlimit(resource.RLIMIT_NOFILE)
    (tmp_path / "train_list.txt").write_text("".join(f"{media[n % 20]}|0\n" for n in range(175)))
    PackSplit(
        load_dataset("mel_conversion", tmp_path, "train"), out=tmp_path / "pack", workers=1
    ).run()
    gc.collect()
    before = descriptors()
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 40, limits[1]))  # there are 64 shards
    try:
        dataset = load_dataset("mel_conversion", tmp_path, "train", pack_dir=tmp_path / "pack")
        counts = []
        for size in (2, 175):
            items = dataset.__getitems__(range(size))
            assert len(dataset.collater(items)["id"]) == size
            counts.append(descriptors())
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == before + 40
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert counts[0] == counts[1]
    del dataset, items
    gc.collect()
    assert descriptors() <= before


def test_audio_alone_leaves_the_video_on_the_disk(corpus, tmp_path):
    assert main(["prepare", AV, "manifests", str(corpus), "--out", str(tmp_path / "data")]) == 0
    config = {"labels": [], "stack_order_audio": 4, "pad_audio": True, "max_sample_size": None}
    PackSplit(
        load_dataset(AV, tmp_path / "data", "train", **config), out=tmp_path / "pack", workers=1
    ).run()
    config.update(modalities="audio", pack_dir=tmp_path / "pack")
    loader = build_dataloader(load_dataset(AV, tmp_path / "data", "train", **config), batch_size=4)
    if (epoch := cold.measure(loader, "av_hubert")) is None:
        pytest.skip("this system does not count what is read from a disk")
    pages = 3 * 4096 * len(loader.dataset)  # both ends of a record's rows, and one to spare
    assert epoch["used"] <= epoch["read"] <= epoch["used"] + pages
