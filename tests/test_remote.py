"""Packs and corpora at URLs, against a real S3 server and a real web server."""

import itertools
import os
import pickle
import shutil
import threading
from pathlib import Path

import diskcache
import fsspec
import pytest
import torch
from fairseq import checkpoint_utils, tasks
from omegaconf import OmegaConf

from fairseq_speech_ext import DataError, build_dataloader
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.data import remote_pack
from fairseq_speech_ext.formats import store
from fairseq_speech_ext.formats.packs.header import read_header
from fairseq_speech_ext.formats.urls import hide_credentials
from fairseq_speech_ext.tools.corpus.mirror import Mirror
from fairseq_speech_ext.tools.pack import job
from tests.forked import forked_train
from tests.miniature import write_miniature
from tests.stores import RCLONE, SECRET, s3_store, serving
from tests.support import USER_DIR, assert_same, contents, fairseq_train

pytestmark = pytest.mark.skipif(not RCLONE, reason="needs rclone, which `make test` installs")

AV = "av_hubert_pretraining"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    root = tmp_path_factory.mktemp("store")
    with s3_store(root) as s3, serving("http", root / "bucket", "--dir-cache-time", "0s") as web:
        s3.folder, s3.web = root / "bucket", web
        s3.files = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
        yield s3
    store._connect.cache_clear()


@pytest.fixture
def s3(servers, monkeypatch):
    monkeypatch.setattr(store, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(job, "_FEWEST_SHARDS", 3)
    servers.reset()
    servers.web.reset()
    return servers


@pytest.fixture
def packed(s3, miniatures):
    """A function that gives a task's corpus and the URL of its pack, which must not be changed."""

    def find(task):
        corpus, url = miniatures(task), f"s3://bucket/my packs/{task}"
        if not (s3.folder / "my packs" / task).exists():
            pack(corpus, url, "--split", "train")
        return corpus, url

    return find


def pack(corpus, out, *more, status=0):
    words = [corpus.task, corpus.data, "--out", out, "--workers", 1, *corpus.pairs, *more]
    assert main(["pack", *map(str, words)]) == status


def batches(corpus, pack_dir, **options):
    return list(build_dataloader(corpus.load(pack_dir=pack_dir), batch_size=4, **options))


def on_disk(s3, url):
    return s3.folder / url.removeprefix("s3://bucket/")


def visible(folder):
    return {name: data for name, data in contents(folder).items() if "/." not in f"/{name}"}


def is_record(method, path):
    return method == "GET" and path.rpartition("/")[2].startswith("0")


def first_tries_fail(*faults):
    """Return a proxy's `fault` that spoils one request in three, but no file's twice in a row."""
    turns, spoiled, kinds = itertools.count(), set(), itertools.cycle(faults)

    def fault(method, path):
        if path in spoiled or next(turns) % 3:
            return spoiled.discard(path)
        spoiled.add(path)
        return next(kinds) if method == "GET" and "?" not in path and path[-1] != "/" else 503

    return fault


def test_each_task_gets_the_local_packs_batches(s3, packed, miniature, monkeypatch):
    corpus, url = packed(miniature.task)
    expected = batches(corpus, on_disk(s3, url))
    s3.reset()
    assert_same(batches(corpus, url), expected)
    assert not [path for _, path in s3.requests if "?" in path]  # nothing is listed
    monkeypatch.setattr(remote_pack, "WHOLE_RECORD_BYTES", 0)
    assert_same(batches(corpus, f"{s3.web.url}/my packs/{corpus.task}/"), expected)


@pytest.mark.parametrize("task", [AV, "mel_conversion"])
def test_a_batchs_records_are_asked_for_together(s3, packed, task):
    corpus, url = packed(task)
    dataset = pickle.loads(pickle.dumps(corpus.load(pack_dir=url)))
    s3.reset()
    dataset.collater(dataset.__getitems__([1, 7, 12, 18]))
    assert 4 <= len(s3.requests) <= (4 if task == AV else 12)  # a mel has two references
    all_here = threading.Barrier(len(s3.requests), timeout=20)
    s3.fault = lambda method, path: None if all_here.wait() >= 0 else 503
    dataset.collater(dataset.__getitems__([1, 7, 12, 18]))
    assert not all_here.broken and len(s3.requests) == 2 * all_here.parties


def test_http_serves_workers_through_faults(s3, packed):
    corpus, url = packed(AV)
    s3.web.fault = first_tries_fail(503, "cut", "short")
    found = batches(corpus, f"{s3.web.url}/my packs/{AV}", num_workers=2, epoch=2)
    assert_same(found, batches(corpus, on_disk(s3, url), epoch=2))
    assert set(s3.web.faults) == {503, "cut", "short"}


@pytest.mark.parametrize(
    ("fault", "message", "most"),
    [
        (503, "failed 8 times", 8),
        ("cut", "failed 8 times", 8),
        ("short", r"failed 8 times \(EOFError: found \d+ bytes", 8),
        (403, "cannot be used", 1),
        (404, "was deleted while in use", 3),
        ("flip", "fails its checksum", 9),
        ("whole", "sends whole files", 1),
    ],
)
def test_a_lasting_fault_stops_even_a_run_that_skips(s3, packed, fault, message, most):
    corpus, _ = packed(AV)
    dataset = corpus.load(pack_dir=f"{s3.web.url}/my packs/{AV}", on_error="skip")
    s3.web.fault = lambda method, path: fault
    with pytest.raises((OSError, DataError), match=rf"train/00000-\w+.npy: .*{message}"):
        dataset[1]
    assert len(s3.web.faults) == most


def test_an_incomplete_or_old_pack_is_refused_at_the_start(s3, packed):
    corpus, url = packed(AV)
    copy = shutil.copytree(on_disk(s3, url), s3.folder / "copy")
    shard = min(copy.glob("train/0*"))
    os.truncate(shard, 100)
    with pytest.raises(DataError, match="cut short"):
        corpus.load(pack_dir=f"{s3.web.url}/copy")
    shard.unlink()
    with pytest.raises(DataError, match="this shard is missing"):
        corpus.load(pack_dir=f"{s3.web.url}/copy")
    with pytest.raises(DataError, match="s3://bucket/absent: has no split 'train'"):
        corpus.load(pack_dir="s3://bucket/absent")
    old = min((Path(__file__).parent / "stored/pack3").rglob("pack.json")).parent
    shutil.copytree(old, s3.folder / "old")
    with pytest.raises(DataError, match="has format 3, and a URL needs format 4"):
        remote_pack.RemotePack(f"{s3.web.url}/old", read_header(f"{s3.web.url}/old"), [])


def test_check_reads_a_remote_pack_whole(s3, packed):
    corpus, url = packed("masked_set")
    words = ["check", corpus.task, str(corpus.data), *corpus.pairs, f"pack_dir={url}", "--deep"]
    assert main([*words, "--workers", "1"]) == 0
    s3.fault = lambda method, path: "flip" if is_record(method, path) and "00001" in path else None
    assert main([*words, "--workers", "1"]) == 1


def test_the_cache_spares_requests_and_keeps_to_its_size(s3, packed, monkeypatch, tmp_path):
    corpus, url = packed(AV)
    expected = batches(corpus, on_disk(s3, url))
    size = sum(path.stat().st_size for path in on_disk(s3, url).glob("train/0*"))
    for limit in (2 * size, size // 2):
        monkeypatch.setenv("FAIRSEQ_SPEECH_EXT_CACHE", str(cache := tmp_path / str(limit)))
        monkeypatch.setenv(remote_pack.CACHE_SIZE_VARIABLE, str(limit / 1e9))
        batches(corpus, url)
        with diskcache.Cache(cache / "records") as kept:
            assert 0 < kept.volume() <= limit
            key = next(iter(kept))
            kept[key] = bytes(len(kept[key]))  # damage
        s3.reset()
        assert_same(batches(corpus, url), expected)
        assert (sum(is_record(*each) for each in s3.requests) == 1) == (limit > size)


def test_packing_to_a_store_keeps_the_guarantees_of_a_job(s3, tmp_path, capsys):
    corpus, url = write_miniature("masked_set", tmp_path / "data"), "s3://bucket/job"
    folder, train = on_disk(s3, url), ("--split", "train")

    def assert_as_local():
        pack(corpus, tmp_path / "local", *train)
        assert visible(folder) == visible(tmp_path / "local")

    def uploads():
        sent = [path for method, path in s3.requests if method == "PUT" and "/." not in path]
        s3.reset()
        return sorted(path.rpartition("/")[2][:5] for path in sent)

    s3.fault = first_tries_fail(503)
    for part in ("2/2", "1/2"):
        assert not (folder / "train/pack.json").exists()
        pack(corpus, url, *train, "--shard", part)
    assert f"train with pack_dir={url}" in capsys.readouterr().out
    assert_as_local()
    s3.reset()
    pack(corpus, url, *train)
    assert uploads() == []

    shards = sorted(path.name for path in folder.glob("train/0*"))
    s3.files.rm_file(f"{url}/train/{shards[0]}")
    s3.files.pipe_file(f"{url}/train/{shards[1]}", b"mine")
    s3.files.pipe_file(f"{url}/train/notes.txt", b"mine")
    before = contents(folder)
    pack(corpus, url, *train, status=2)
    assert f"{shards[1]}: is in the way" in capsys.readouterr().err
    assert contents(folder) == before
    s3.reset()
    pack(corpus, url, *train, "--overwrite")
    assert uploads() == ["00000", "00001"]
    s3.files.rm_file(f"{url}/train/notes.txt")
    assert_as_local()

    before = visible(folder)
    corpus.media[-1].unlink()
    s3.fault = lambda method, path: 503 if method == "PUT" and "/train/00002" in path else None
    pack(corpus, url, *train, status=1)
    assert before.items() <= visible(folder).items()
    s3.reset()
    pack(corpus, url, *train)
    assert_as_local()
    earlier = contents(folder / "train/.fairseq-speech/earlier")
    assert earlier == {Path(shards[2]): before[Path("train", shards[2])]}


@pytest.mark.slow
def test_two_ranks_train_and_resume_through_faults(s3, packed, tmp_path):
    corpus, url = packed(AV)

    def train(name, pack_dir, updates, workers):
        flags = [corpus.data, "--user-dir", USER_DIR, *corpus.flags, "--pack-dir", pack_dir]
        flags += ["--save-dir", tmp_path / name, "--no-epoch-checkpoints", "--num-workers", workers]
        flags += ["--max-update", updates, "--ddp-backend", "no_c10d", "--disable-validation"]
        return forked_train(*flags, ranks=2)

    s3.fault = first_tries_fail(503, "cut", "short")
    log = train("remote", url, 2, workers=1) + train("remote", url, 5, workers=0)
    assert set(s3.faults) == {503, "cut", "short"}
    train("local", on_disk(s3, url), 5, workers=0)
    remote, local = (tmp_path / name / "checkpoint_last.pt" for name in ("remote", "local"))
    assert_same(dict(torch.load(remote)["model"]), dict(torch.load(local)["model"]))
    assert SECRET not in log and SECRET.encode() not in remote.read_bytes()

    s3.reset()  # Whoever opens the checkpoint does not follow its URL.
    checkpoint_utils.load_model_ensemble_and_task([str(remote)])[2].load_dataset("train")
    by_hand = tasks.setup_task(OmegaConf.create(torch.load(remote)["cfg"]).task)
    with pytest.raises(DataError, match=r"assign it to task\.cfg\.pack_dir"):
        by_hand.load_dataset("train")
    assert not s3.requests


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/pack", "s3://***@bucket/pack"),
        ("https://token@host/pack", "https://***@host/pack"),
        ("https://host/a.tar?X-Amz-Signature=1&b=2", "https://host/a.tar?***"),
        ("hf://datasets/name/corpus@main/data", None),
        ("http://host:9000/a@b", None),
        ("what? a@b:c", None),
    ],
)
def test_only_credentials_are_hidden(url, shown):
    assert hide_credentials(url) == (shown or url)


def test_credentials_in_a_url_are_refused_and_never_shown(s3, miniatures, tmp_path, capsys):
    corpus = miniatures("masked_set")
    for url in (s3.web.url.replace("//", f"//me:{SECRET}@"), f"{s3.web.url}/a?token={SECRET}"):
        with pytest.raises(DataError, match="no user part") as refusal:
            corpus.load(pack_dir=url)
        pack(corpus, url, status=2)
        assert main(["prepare", "mel_conversion", url, "--out", str(tmp_path)]) == 2
        assert main(["train", "set_expander_tiny", ".", "--out", "x", f"pack_dri={url}"]) == 2
        assert SECRET not in f"{refusal.value} {capsys.readouterr()}"
    log = fairseq_train(corpus.data, tmp_path, *corpus.flags, "--pack-dir", url, status=1)
    assert "no user part" in log and SECRET not in log
    assert not s3.web.requests


def test_other_outputs_cannot_be_urls(s3, capsys):
    assert main(["sample", "s3://bucket/sample"]) == 2
    assert "cannot be a URL" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_a_mirror_follows_the_store(s3, kind):
    proxy, root = (s3, "s3://bucket") if kind == "s3" else (s3.web, s3.web.url)
    files = {"a b/é.txt": b"one", "a b/c/d.txt": b"two", "empty": b"", "e.tar": b"three"}
    s3.files.pipe({f"bucket/{kind}/test/{name}": content for name, content in files.items()})

    def mirror():
        proxy.requests.clear()
        (made := Mirror(f"{root}/{kind}/test", workers=1)).run()
        assert made.path.name == "test"
        assert contents(made.path) == contents(s3.folder / kind / "test")
        return [path for method, path in proxy.requests if method == "GET" and ".t" in path]

    proxy.fault = first_tries_fail("short", "cut", 503)
    mirror()
    proxy.reset()
    s3.files.rm_file(f"bucket/{kind}/test/a b/c/d.txt")
    s3.files.pipe_file(f"bucket/{kind}/test/e.tar", b"changed")
    assert [Path(path).name for path in mirror()] == ["e.tar"]
    (single := Mirror(f"{root}/{kind}/test/e.tar")).run()
    assert single.path.read_bytes() == b"changed"
    with pytest.raises(DataError, match="no such file or folder"):
        Mirror(f"{root}/absent").run()


def test_a_listing_goes_on_past_its_first_page(s3):
    (s3.folder / "many").mkdir()
    for number in range(1003):
        (s3.folder / "many" / f"{number}.wav").touch()
    s3.files.pipe_file("bucket/many/last.wav", b"")  # the server then sees the folder
    assert len(store.list_folder("s3://bucket/many")) == 1004
    assert any("continuation-token" in path for _, path in s3.requests)


def test_prepare_takes_a_url(s3, corpus, tmp_path):
    s3.files.put(str(corpus / "audio"), "bucket/speech", recursive=True)
    lists = []
    for name, source in (("remote", "s3://bucket/speech"), ("local", s3.folder / "speech")):
        words = ["prepare", "mel_conversion", source, "--out", tmp_path / name, "--workers", 1]
        assert main(list(map(str, words))) == 0
        lines = (tmp_path / name / "train_list.txt").read_text().splitlines()
        lists.append([line.rpartition("/speech/")[2] for line in lines])
    assert lists[0] == lists[1] and len(lists[0]) > 16
