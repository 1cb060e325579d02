"""Parquet, tar shards, Shar and NeMo's manifests give what was put into them."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats import digests
from tests.av_hubert.clips import TRANSCRIPTS
from tests.av_hubert.crops.faces import save_video
from tests.tools.corpus import shards
from tests.tools.corpus.shards import CLIPS, RATE, columns_of, samples_of, write_parquet, write_tar
from tests.tools.corpus.trees import read, tone, warnings, write

AV = "av_hubert_pretraining"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def manifests(root, out, capsys):
    def manifests(*flags):
        words = ["prepare", AV, "manifests", root, "--out", out, "--workers", 1, *flags]
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().err

    return manifests


def listed(out, split, column=2):
    return [row.split("\t")[column] for row in (out / f"{split}.tsv").read_text().splitlines()[1:]]


def content(member):
    archive, offset, size = member.rsplit(":", 2)
    return Path(archive).read_bytes()[int(offset) :][: int(size)]


@pytest.mark.parametrize("write_corpus", shards.FORMATS)
def test_sound_text_speakers_and_splits(root, write_corpus, caplog):
    write_corpus(root, CLIPS)
    with Corpus(root, with_text=True) as corpus:
        found = {each.text: each for each in corpus.recordings}
    assert len(corpus.recordings) == len(CLIPS) and not warnings(caplog)
    for clip in CLIPS:
        each = found[clip.text]
        assert (each.speaker, each.split) == (clip.speaker, clip.split)
        assert np.array_equal(each.read(RATE) * 32768, clip.samples)
        assert each.name.endswith(clip.id) or write_corpus is shards.nemo


@pytest.mark.parametrize("write_corpus", [*shards.IN_PLACE, *shards.UNPACKED])
@pytest.mark.parametrize("subsets", [[], ["train"]])
def test_a_copy_of_a_test_clip_is_not_trained_on(root, write_corpus, subsets):
    write_corpus(root, [CLIPS[-1]._replace(id="copy", split="train", text="copy"), *CLIPS])
    splits = Corpus(root, with_text=True, subsets=subsets).split()
    trained = {each.text for each in (*splits["train"], *splits["valid"])}
    assert trained == {each.text for each in CLIPS if each.split == "train"}


@pytest.mark.parametrize(
    "write_corpus", [shards.parquet, shards.webdataset, shards.shar, shards.nemo]
)
def test_a_lone_test_set_is_not_split_for_training(root, write_corpus):
    write_corpus(root, CLIPS[-2:])
    with pytest.raises(DataError, match="has only test recordings"):
        Corpus(root).split()


def test_members_are_listed_in_place_and_read_once(root, out, manifests, monkeypatch):
    shards.webdataset(root, CLIPS)
    hashed, file_digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda p: hashed.append(p) or file_digest(p))
    monkeypatch.setattr(digests, "is_settled", lambda status: True)
    manifests()
    assert not list(out.glob("*/*.wav")) and not (out / ".unpacked").exists()
    assert [content(f"{root}/{m}") for m in listed(out, "test")] == [
        each.encoded("FLAC") for each in CLIPS[-2:]
    ]
    inputs = [path for path in hashed if path.startswith(str(root))]
    assert len(inputs) == len(set(inputs)) == len(CLIPS)
    hashed.clear()
    assert "up to date" in manifests() and not hashed


@pytest.mark.parametrize("write_corpus", [shards.webdataset, shards.parquet])
def test_only_a_changed_member_is_done_again_and_splits_stay(root, out, manifests, write_corpus):
    write_corpus(root, CLIPS)
    manifests("--valid-every", 3)
    held_out = (out / "valid.wrd").read_text()
    renamed = [each._replace(id=f"new{each.id}") for each in CLIPS]
    write_corpus(root, [CLIPS[0]._replace(seed=999), *CLIPS[1:]])
    assert "1 done now, 7 done earlier" in manifests()
    assert "8999" in listed(out, "train", 4) + listed(out, "valid", 4)
    write_corpus(root, [renamed[0]._replace(seed=999), *renamed[1:]])
    manifests()
    assert (out / "valid.wrd").read_text() == held_out
    assert len(list(load_dataset(AV, out, "train", **TRANSCRIPTS, modalities="audio"))) > 1


def test_embedded_audio_is_written_once_as_it_is(root, out, manifests):
    shards.parquet(root, CLIPS)
    manifests()
    assert list(map(content, listed(out, "test"))) == [each.encoded() for each in CLIPS[-2:]]
    written = {path: path.stat().st_ctime_ns for path in (out / ".unpacked").iterdir()}
    assert "up to date" in manifests()
    assert {path: path.stat().st_ctime_ns for path in (out / ".unpacked").iterdir()} == written
    shards.parquet(root, CLIPS[:-1])
    manifests()
    (aside,) = (out / ".fairseq-speech/earlier").iterdir()
    assert CLIPS[-1].encoded() in aside.read_bytes() and len(list(out.glob(".unpacked/*"))) == 2


def test_shards_outside_the_subsets_are_not_unpacked(root, out):
    for language in ("de", "en"):
        shards.parquet(root / language, CLIPS[:6])
    assert {each.subset for each in Corpus(root, out=out, subsets=["de"]).recordings} == {
        "de/train"
    }
    assert len(list(out.glob(".unpacked/*"))) == 1


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_video_is_listed_with_its_audio(root, out, manifests, tmp_path, kind):
    frames = np.random.default_rng(0).integers(0, 255, (13, 96, 96, 3), np.uint8)
    save_video(tmp_path / "a.mp4", frames)
    video, sound = (tmp_path / "a.mp4").read_bytes(), CLIPS[0].encoded()
    if kind == "tar":
        write_tar(root / "train-000000.tar", {"a.mp4": video, "a.wav": sound, "a.txt": b"Hi"})
    else:
        columns = columns_of(CLIPS[:1], video=[{"bytes": video, "path": None}])
        write_parquet(root / "train.parquet", columns)
    manifests("--split", "train")
    assert content(str(root / listed(out, "train", 1)[0])) == video
    assert content(str(root / listed(out, "train", 2)[0])) == sound
    (item,) = load_dataset(AV, out, "train", **TRANSCRIPTS)
    assert len(item["video_source"]) == len(item["audio_source"]) == 13


def test_a_pack_notices_a_changed_member(root, out, manifests, tmp_path):
    shards.stored_zip(root, CLIPS[:6])
    manifests("--split", "train")
    config = {**TRANSCRIPTS, "modalities": "audio"}
    words = ["pack", AV, out, "--out", tmp_path / "pack", *(f"{k}={v}" for k, v in config.items())]
    assert main([*map(str, words), "--workers", "1"]) == 0
    packed = (root / "corpus.zip").read_bytes()
    (root / "corpus.zip").write_bytes(packed.replace(CLIPS[1].samples[:9].tobytes(), bytes(18)))
    with pytest.raises(DataError, match="pack is stale"):
        list(load_dataset(AV, out, "train", pack_dir=tmp_path / "pack", **config))


_TWO = CLIPS[:2]
_TEXTS = [each.text for each in _TWO]


@pytest.mark.parametrize(
    ("changes", "message", "columns"),
    [
        (
            {"sentence": ["a", "b"]},
            "hold the text: text, sentence. Its columns are id,",
            "text=text",
        ),
        ({"clean": columns_of(_TWO)["audio"]}, "hold the audio: audio, clean", "audio=clean"),
        ({"text": None, "line": ["So it", "was not"]}, "may have its text in 'line'", "text=line"),
        ({"speaker_id": [1, 2]}, "hold the speaker", "speaker=Speaker"),
        ({"fold": ["train", "test"]}, "'fold' looks like a split", "split=fold"),
        ({"split": ["train", "hidden"]}, "parquet:2: has the split 'hidden'", "split="),
        ({"audio": None, "x": [e.encoded() for e in _TWO]}, "no column of audio", "audio=x"),
    ],
)
def test_an_unclear_table_is_refused_until_its_column_is_named(root, changes, message, columns):
    write_parquet(root / "train-00000-of-00001.parquet", columns_of(_TWO, **changes))
    with pytest.raises(DataError, match=message):
        read(root)
    found = read(root, columns=[columns])
    texts = changes.get("line", _TEXTS)
    assert [facts[1:] for facts in found.values()] == list(zip(("ann", "bob"), texts))
    assert found["u1"][0] == ("test" if "fold" in changes else "train")
    with pytest.raises(DataError, match="has no column 'nothing'"):
        read(root, columns=["audio=nothing"])


def test_other_shapes_of_a_table(root):
    pa = pytest.importorskip("pyarrow")
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    tone(root / "a/clip.wav")
    unnamed = [{"bytes": each.encoded(), "path": None} for each in _TWO]
    tables = {
        "u0 u1": columns_of(_TWO, id=[7, 7], text=None, normalized_text=_TEXTS, raw=[[1], [2]]),
        "t-000001 t-000002": columns_of(_TWO, id=None, audio=unnamed),
        "u0": columns_of(_TWO[:1], audio=pa.array([{"path": "a/clip.wav"}], kind)),
        "a/clip": {"file_name": ["a/clip.wav"], "text": _TEXTS[:1]},
    }
    for names, columns in tables.items():
        found = Corpus(write_parquet(root / "t.parquet", columns), with_text=True).recordings
        assert [(each.name, each.text) for each in found] == list(zip(names.split(), _TEXTS))
        assert all(len(each.read(RATE)) >= 8000 for each in found)


def test_the_card_of_a_dataset_gives_the_splits(root):
    for part, clip in enumerate(_TWO):
        write_parquet(root / f"part{part}/rows.parquet", columns_of([clip]))
    files = [{"split": "train", "path": "part*/*"}, {"split": "test", "path": ["part1/*.parquet"]}]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": files}]})
    found = read(write(root, {"README.md": f"---\n{card}\n---\n# Ours\n"}))
    assert [facts[0] for facts in found.values()] == ["train", "test"]


def test_a_table_beside_an_archive_describes_its_members(root):
    write_tar(root / "audio_0.tar", {f"_data_{each.id}.wav": each.encoded() for each in _TWO})
    rows = [{"audio_filepath": f"_data_{e.id}.wav", "text": e.text, "shard_id": 0} for e in _TWO]
    write(root, {"tarred_audio_manifest.json": "\n".join(map(json.dumps, rows))})
    assert [facts[2] for facts in read(root).values()] == _TEXTS


def test_an_archive_with_a_list_inside_is_refused_and_a_download_is_passed_over(root):
    write_tar(root / "all.tar.gz", {"a.wav": CLIPS[0].encoded(), "testing_list.txt": b"a.wav"})
    with pytest.raises(DataError, match=r"holds 'testing_list\.txt'.* Unpack the archive"):
        Corpus(root)
    tone(root / "b.wav")
    assert list(read(root)) == ["b"]


def test_nemo_rows_of_whole_files_and_of_their_starts(root):
    tone(root / "a.wav", 1), tone(root / "b.wav", 1, 700)
    rows = [
        {"audio_filepath": "a.wav", "duration": 0.98, "offset": 0, "text": "all"},
        {"audio_filepath": str(root / "b.wav"), "duration": 0.5, "text": "half"},
    ]
    write(root, {"manifest.json": "\n".join(map(json.dumps, rows))})
    whole, half = Corpus(root).recordings
    assert whole.is_file and len(half.read(RATE)) == RATE // 2
    for bad, message in [
        ({**rows[0], "offset": "soon"}, "json:3: .* has the offset 'soon'"),
        ({**rows[0], "text": "other"}, "json:3: .* another text"),
        ({"text": "lost"}, "json:3: has a row that names no audio"),
    ]:
        with pytest.raises(DataError, match=message):
            Corpus(write(root, {"manifest.json": "\n".join(map(json.dumps, [*rows, bad]))}))


@pytest.mark.parametrize("write_corpus", [shards.webdataset, shards.stored_zip, *shards.UNPACKED])
def test_a_shard_that_is_cut_is_named(root, tmp_path, write_corpus):
    write_corpus(tmp_path / "whole", CLIPS[:2])
    shutil.copytree(tmp_path / "whole", root)
    path = max(each for each in root.rglob("*") if each.is_file())
    whole, rng = path.read_bytes(), random.Random(0)
    last = len(whole.rstrip(b"\0")) - 20
    for size in [
        0,
        512,
        1024 + len(samples_of(_TWO)["u0.flac"]) // 512 * 512,
        *rng.sample(range(last), 8),
    ]:
        path.write_bytes(whole[:size])
        with pytest.raises(DataError) as caught:
            Corpus(root)
        assert caught.value.path == str(path)
