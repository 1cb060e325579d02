"""A pack gives the batches that the files give, or says why it cannot."""

import json
import os
import pickle
import shutil
import signal
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError, build_dataloader
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.tools.pack.job import PackSplit
from tests.miniature import write_miniature
from tests.support import USER_DIR, assert_close, assert_same, contents, fairseq_train, run

pytestmark = pytest.mark.slow

AV = "av_hubert_pretraining"


def pack(corpus, out, *arguments, status=0):
    words = [corpus.task, corpus.data, "--out", out, "--workers", 1, *corpus.pairs, *arguments]
    assert main(["pack", *map(str, words)]) == status
    return out


def batches(dataset, epoch=1, **options):
    return list(build_dataloader(dataset, batch_size=3, epoch=epoch, **options))


def shards(out, split="train"):
    return sorted((out / split).glob("0*.npy"))


@pytest.fixture(scope="module")
def packed(miniature, tmp_path_factory):
    return pack(miniature, tmp_path_factory.mktemp("pack") / "my pack: one")


@pytest.fixture
def own(miniature, tmp_path):
    """A corpus that the test may change, and its pack."""
    corpus = write_miniature(miniature.task, tmp_path / "data")
    return corpus, pack(corpus, tmp_path / "pack", "--split", "train")


@pytest.mark.parametrize(("split", "epoch"), [("train", 1), ("train", 2), ("valid", 1)])
def test_batches_equal_those_from_the_files(miniature, packed, split, epoch):
    plain, fast = miniature.load(split), miniature.load(split, pack_dir=packed)
    assert fast.source.pack is not None
    assert_close(batches(fast, epoch), batches(plain, epoch))
    assert_close(*([data.collater([data[0], data[3]])] for data in (fast, plain)))


def test_a_packed_dataset_travels_to_workers(miniature, packed):
    dataset = miniature.load(pack_dir=packed)
    assert_same(batches(pickle.loads(pickle.dumps(dataset)), num_workers=2), batches(dataset))


def test_the_media_are_not_needed(own):
    corpus, out = own
    expected = batches(corpus.load())
    for path in list(corpus.data.rglob("*")):
        if path.suffix in (".wav", ".mp4", ".ark", ".pth", ".npy") and path.stem != "codebook":
            path.unlink()
    assert_close(batches(corpus.load(pack_dir=out)), expected)


@pytest.mark.parametrize(
    ("task", "live"),
    [
        (AV, {"image_crop_size": 80, "stack_order_audio": 2, "normalize": False, "labels": []}),
        (AV, {"modalities": "audio", "min_sample_size": 15, "pad_audio": True}),
        (AV, {"noise_prob": 0.5, "noise_snr": "-5,5", "noise_wav": "noise"}),
        ("masked_set", {"set_size": 30, "mask_type": "complete", "feature_scale": 3}),
        ("masked_set", {"set_size": 4}),
        ("mel_conversion", {"max_mel_length": 24}),
        ("stop_prediction", {"label_compaction": 2}),
        ("vec2wav", {"min_num_frames": 50}),
    ],
)
def test_other_keys_stay_live(task, live, miniatures, tmp_path, monkeypatch):
    corpus = miniatures(task)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noise").mkdir()
    (tmp_path / "noise" / "train.tsv").write_text(f"{corpus.media[0]}\n")
    limits = ["set_size=35"] * (task == "masked_set")  # `pack` lifts this one
    out = pack(corpus, tmp_path / "pack", "--split", "train", *limits)
    assert_close(batches(corpus.load(pack_dir=out, **live)), batches(corpus.load(**live)))


@pytest.mark.parametrize(
    ("task", "when_packed", "when_loaded", "reason"),
    [
        (AV, ["modalities=audio"], {}, "holds no video"),
        (AV, ["max_sample_size=15"], {}, r"lacks \d+ items.*tighter limits"),
        ("mel_conversion", [], {"hop_length": 200}, "hop_length=300, and the task has 200"),
        ("stop_prediction", [], {"n_mel_channels": 40}, "n_mel_channels=80"),
        ("vec2wav", [], {"mel_framing": "centred"}, "mel_framing=unpadded"),
    ],
)
def test_other_features_are_refused(task, when_packed, when_loaded, reason, miniatures, tmp_path):
    out = pack(miniatures(task), tmp_path, "--split", "train", *when_packed)
    with pytest.raises(DataError, match=reason):
        miniatures(task).load(pack_dir=out, **when_loaded)


def test_a_changed_manifest_makes_it_stale_until_it_is_packed_again(own):
    corpus, out = own
    if corpus.task == "masked_set":
        np.save(corpus.media[5], np.load(corpus.media[5]) + 1)
    elif corpus.task == "stop_prediction":
        torch.save(([700], [7000]), corpus.media[5].with_name("train05_se.pth"))
    else:
        name = {AV: "train.tsv", "mel_conversion": "train_list.txt", "vec2wav": "train/wav.scp"}
        manifest = corpus.data / name[corpus.task]
        manifest.write_text(manifest.read_text().replace("train05.wav", "train06.wav"))
    with pytest.raises(DataError, match=r"stale: .* changed after it was packed"):
        corpus.load(pack_dir=out)
    pack(corpus, out, "--split", "train", "on_error=skip")
    both = [batches(corpus.load(pack_dir=folder, on_error="skip")) for folder in (out, None)]
    assert_close(*([{**batch, "skipped": {}} for batch in each] for each in both))


def test_a_row_that_was_left_out_is_never_served_by_its_neighbour(miniatures, tmp_path):
    out = pack(miniatures(AV), tmp_path, "--split", "train", "max_sample_size=15")
    stored = miniatures(AV).load(pack_dir=out, max_sample_size=15).source.pack
    for row in {*range(20)} - {*stored.rows.tolist()}:
        with pytest.raises(DataError, match="left out"):
            stored[row]
    assert len(stored.rows) < 20


def test_a_new_root_line_keeps_the_pack(tmp_path):
    corpus = write_miniature(AV, tmp_path / "data")
    out, manifest = pack(corpus, tmp_path / "pack", "--split", "train"), corpus.data / "train.tsv"
    manifest.write_text("/elsewhere\n" + manifest.read_text().partition("\n")[2])
    assert len(corpus.load(pack_dir=out)) == 20


def test_changed_labels_are_noticed_without_their_clips(tmp_path):
    corpus = write_miniature("stop_prediction", tmp_path / "data")
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    for path in corpus.media:
        path.unlink()
    assert len(corpus.load(pack_dir=out)) == 20
    torch.save(([700], [7000]), corpus.data / "train/train05_se.pth")
    with pytest.raises(DataError, match="the labels changed"):
        corpus.load(pack_dir=out)


def test_packing_again_takes_in_a_mended_file(tmp_path):
    corpus = write_miniature("mel_conversion", tmp_path / "data")
    lost = corpus.media[5].rename(tmp_path / "lost.wav")
    out = pack(corpus, tmp_path / "pack", "on_error=skip")
    written = [path.stat().st_mtime_ns for path in shards(out)]
    pack(corpus, out, "on_error=skip")
    assert written == [path.stat().st_mtime_ns for path in shards(out)]
    pack(corpus, out, status=1)
    lost.rename(corpus.media[5])
    assert_close(batches(corpus.load(pack_dir=out)), batches(corpus.load()))
    assert_close(batches(corpus.load(pack_dir=pack(corpus, out))), batches(corpus.load()))


def test_training_on_a_pack_equals_training_on_files_and_binds_no_later_command(tmp_path):
    corpus = write_miniature("masked_set", tmp_path / "data")
    out, flags = pack(corpus, tmp_path / "pack"), (*corpus.flags, "--max-epoch", 1)
    fairseq_train(corpus.data, tmp_path / "a", *flags)
    fairseq_train(corpus.data, tmp_path / "b", *flags, "--pack-dir", out, "--num-workers", 1)
    assert_same(*(torch.load(tmp_path / name / "checkpoint_last.pt")["model"] for name in "ab"))
    shutil.rmtree(out)
    words = corpus.data, "--user-dir", USER_DIR, "--task", corpus.task, "--batch-size", 3, "--cpu"
    validate = "fairseq-validate", *words, "--path", tmp_path / "b/checkpoint_last.pt"
    assert "elbo" in run(*validate)
    assert "is no pack" in run(*validate, "--pack-dir", out, status=1)


def test_parts_and_workers_write_the_same_bytes(miniature, packed, tmp_path):
    pack(miniature, tmp_path, "--shard", "2/2", "--workers", 2)
    with pytest.raises(DataError, match="is no pack"):
        miniature.load(pack_dir=tmp_path)
    pack(miniature, tmp_path, "--shard", "1/2")
    for split in ("train", "valid"):
        assert contents(tmp_path / split) == contents(packed / split)


def test_a_killed_worker_gives_a_message(miniatures, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(PackSplit, "work", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    pack(miniatures("masked_set"), tmp_path, "--workers", 2, status=1)
    assert "error: a worker was killed" in capsys.readouterr().err


def test_a_cut_shard_is_refused_and_written_again(miniatures, tmp_path):
    corpus = miniatures("masked_set")
    shard = shards(pack(corpus, tmp_path))[4]
    whole, running = shard.read_bytes(), corpus.load(pack_dir=tmp_path)
    shard.write_bytes(whole[:200])
    with pytest.raises(DataError, match=f"{shard.name}: is cut short"):
        corpus.load(pack_dir=tmp_path)
    with pytest.raises(DataError, match=f"{shard.name}: is cut short"):
        running[4]
    pack(corpus, tmp_path, "--overwrite")
    assert shard.read_bytes() == whole


def test_the_size_comes_first_and_a_full_disk_is_refused(miniatures, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10**6))
    pack(miniatures(AV), tmp_path / "pack", status=1)
    said = capsys.readouterr().err
    assert "20 items, about 3." in said and "1.00MB are free" in said
    assert not (tmp_path / "pack").exists()


def test_a_missing_split_is_an_error_only_in_training(miniatures, tmp_path):
    corpus = miniatures("masked_set")
    with pytest.raises(DataError, match="is no pack"):
        corpus.load("valid", pack_dir=tmp_path)
    with pytest.raises(DataError, match="has no split 'train', only valid"):
        corpus.load(pack_dir=pack(corpus, tmp_path / "valid", "--split", "valid"))
    out = pack(corpus, tmp_path / "train", "--split", "train")
    assert corpus.load("valid", pack_dir=out).source.pack is None


def test_the_corpus_itself_is_not_packed_into(miniatures, capsys):
    corpus = miniatures("masked_set")
    before = contents(corpus.data)
    pack(corpus, corpus.data, status=2)
    assert "holds other files" in capsys.readouterr().err
    assert contents(corpus.data) == before


def test_bad_items_stop_packing_or_stay_bad_in_the_pack(miniature, tmp_path, capsys):
    corpus = write_miniature(miniature.task, tmp_path / "data")
    corpus.media[5].write_bytes(b"")
    pack(corpus, tmp_path / "strict", status=1)
    assert "train05" in capsys.readouterr().err
    out = pack(corpus, tmp_path / "pack", "on_error=skip")
    with pytest.raises(DataError, match="train05"):
        batches(corpus.load(pack_dir=out))
    dataset = corpus.load(pack_dir=out, on_error="skip")
    names = [name for batch in batches(dataset) for name in batch["utt_id"]]
    assert len(set(names)) == 19 and not any("train05" in name for name in names)
    assert len(dataset.problems.skipped) == 1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def small_pack(miniatures, tmp_path_factory):
    return pack(miniatures("masked_set"), tmp_path_factory.mktemp("small"), "--split", "train")


@given(st.data())
def test_a_changed_header_gives_a_data_error(miniatures, small_pack, data):
    path = small_pack / "train" / "pack.json"
    original = path.read_bytes()
    header = json.loads(original)
    key = data.draw(st.sampled_from(sorted(header)))
    header[key] = data.draw(JSON.filter(lambda value: value != header[key]))
    cut = original[: data.draw(st.integers(0, len(original) - 3))]
    try:
        for content in (json.dumps(header).encode(), cut):
            path.write_bytes(content)
            with pytest.raises(DataError):
                miniatures("masked_set").load(pack_dir=small_pack)
    finally:
        path.write_bytes(original)


def test_a_later_format_asks_for_an_upgrade(miniatures, tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "pack.json").write_text('{"format_version": 99}')
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        miniatures("masked_set").load(pack_dir=tmp_path)
