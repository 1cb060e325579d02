"""Public corpora as they unpack, and as people rearrange them."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.tools.corpus.layouts import tables
from fairseq_speech_ext.tools.corpus.splits.names import split_named
from tests.tools.corpus.trees import LRS2, librispeech, lrs_clips, read, touch, warnings, write


@pytest.fixture
def root(tmp_path, caplog):
    """Below a name that says nothing, since pytest's own start with `test`."""
    caplog.set_level(logging.INFO)
    return tmp_path / "data" / "corpus"


def splits(found):
    return {name: split for name, (split, _, _) in found.items()}


def test_librispeech(root, caplog):
    assert read(librispeech(root)) == {
        "train-clean-100/19/7/19-7-0000": ("train", "19", "SAID BY 19"),
        "train-clean-100/26/7/26-7-0000": ("train", "26", "SAID BY 26"),
        "dev-clean/84/7/84-7-0000": ("valid", "84", "SAID BY 84"),
        "test-other/367/7/367-7-0000": ("test", "367", "SAID BY 367"),
    }
    assert caplog.messages == [
        f"layout of {root}: LibriSpeech",
        "used 4 recordings: train (2), valid (1), test (1)",
        "passed over 1 other files, such as SPEAKERS.TXT: .txt (1)",
    ]


def test_a_subset_that_is_named_itself_is_the_whole_corpus_unless_it_is_a_test_set(root):
    librispeech(root, clips=2)
    assert list(Corpus(root / "dev-clean").split()) == ["train", "valid"]
    assert list(Corpus(root / "test-other").split(needs_training=False)) == ["test"]
    with pytest.raises(DataError, match=r"only test recordings.*--allow-test-in-train"):
        Corpus(root / "test-other").split()
    assert list(Corpus(root / "test-other", allow_test_in_train=True).split()) == ["train", "valid"]


def test_without_a_training_part_dev_is_trained_on_and_test_is_not(root, caplog):
    with Corpus(librispeech(root, clips=2), subsets=["dev-clean", "test-other"]) as corpus:
        found = {name: {e.speaker for e in members} for name, members in corpus.split(2).items()}
    assert found == {"train": {"84"}, "valid": {"84"}, "test": {"367"}}
    assert warnings(caplog) == ["the corpus has no training part, so its valid part is split anew"]


def test_one_split_takes_its_own_part(root):
    def speakers(name, **options):
        return [each.speaker for each in Corpus(root, **options).as_split(name)[name]]

    librispeech(root)
    assert (speakers("train"), speakers("valid")) == (["19", "26"], ["84"])
    assert speakers("unseen", subsets=["test-other"]) == ["367"]
    with pytest.raises(DataError, match="1 test recordings would be in all"):
        speakers("all")
    assert speakers("all", allow_test_in_train=True) == ["84", "367", "19", "26"]


def test_libritts(root):
    parts = {"train-clean-100/19/7/19_7": "train", "dev-clean/84/2/84_2": "valid"}
    for stem in parts:
        stem += "_000001_000002"
        texts = {f"{stem}.normalized.txt": "Mister X.", f"{stem}.original.txt": "Mr. X."}
        write(root, {f"{stem}.wav": "", **texts})
    assert sorted(read(root).values()) == [
        ("train", "19", "Mister X."),
        ("valid", "84", "Mister X."),
    ]


@pytest.mark.parametrize("top", ["", "wav48_silence_trimmed"])
def test_vctk_takes_one_microphone_and_names_the_speaker_without_text(root, caplog, top):
    ids = "p225/p225_001", "p225/p225_002", "p315/p315_001"
    touch(root, *(f"wav48_silence_trimmed/{name}_mic{n}.flac" for name in ids for n in "12"))
    write(root, {f"txt/{name}.txt": "Please call.\n" for name in ids[:2]})
    found = read(root / top)
    assert list(found.values()) == [("train", "p225", "Please call.")] * 2
    assert all(name.endswith("mic1") for name in found)
    (warning,) = warnings(caplog)
    assert "1 recordings that have no text" in warning and "p315_001" in warning
    other = Corpus(root / top, subsets=["mic2"]).recordings
    assert [each.name[-13:] for each in other] == [f"{name[5:]}_mic2" for name in ids]


def test_lj_speech(root):
    rows = 'LJ001-0001|"In 1, he said|"In one, he said\n"LJ001-0002"| Plain\u00a0||remark\n'
    write(touch(root, "wavs/LJ001-0001.wav", "wavs/LJ001-0002.wav"), {"metadata.csv": rows})
    assert list(read(root).values()) == [
        ("train", "LJ", '"In one, he said'),
        ("train", "LJ", "Plain"),
    ]


def test_common_voice(root, caplog):
    def table(*numbers):
        rows = (f'c{n}\tcv_{n}.mp3\t"Well," said {n}\t2\t\n' for n in numbers)
        return "client_id\tpath\tsentence\tup_votes\tage\n" + "".join(rows)

    lists = {"train": [1], "dev": [2], "test": [3], "validated": [1, 2, 3, 4], "invalidated": [5]}
    write(root / "en", {f"{name}.tsv": table(*numbers) for name, numbers in lists.items()})
    touch(root, *(f"en/clips/cv_{n}.mp3" for n in range(1, 6)))
    assert read(root) == {
        f"en/clips/cv_{n}": (split, f"c{n}", f'"Well," said {n}')
        for n, split in enumerate(["train", "valid", "test"], 1)
    }
    assert not warnings(caplog) and "1 recordings of validated" in caplog.text
    more = splits(read(root / "en", subsets=["train", "validated", "dev"]))
    assert more == {"clips/cv_1": "train", "clips/cv_4": "train", "clips/cv_2": "valid"}


@pytest.mark.parametrize("top", ["", "mvlrs_v1", "mvlrs_v1/main"])
def test_lrs2_from_any_of_its_folders(root, caplog, top):
    found = read(write(root, LRS2) / top, find="clips")
    expected = {f"mvlrs_v1/main/55/0000{n}": s for n, s in enumerate(["train", "valid", "test"], 1)}
    if top != "mvlrs_v1/main":
        expected["mvlrs_v1/pretrain/55/00003"] = "train"
    assert found == {
        name[len(top) :].lstrip("/"): (split, "55", f"CLIP {name[-1]}")
        for name, split in expected.items()
    }
    assert not warnings(caplog)


def test_a_subset_of_transcripts_alone_is_counted_and_named(root, caplog):
    write(root, lrs_clips("trainval/A/50001", "trainval/A/50002", "test/Z/00001"))
    touch(root, "pretrain/B/00001.txt", "pretrain/C/00001.txt")
    assert sorted(splits(read(root, find="clips")).values()) == ["test", "train", "train"]
    assert f"{root}: LRS3" in caplog.text
    expected = "passed over 2 .txt files in folders that hold no recording: pretrain/ (2)"
    assert warnings(caplog) == [expected]


def test_voxceleb_trains_on_its_dev(root):
    names = "dev/mp4/id1/v/00001", "dev/mp4/id2/w/00001", "test/mp4/id3/x/00001"
    found = read(touch(root, *(f"{name}.mp4" for name in names)), find="clips")
    assert list(found.values()) == [
        ("train", "id1", None),
        ("train", "id2", None),
        ("test", "id3", None),
    ]


@pytest.mark.parametrize(("kind", "find"), [("aac/{}.m4a", "audio"), ("mp4/{}.mp4", "clips")])
def test_voxcelebs_test_archive_unpacks_without_a_folder_of_its_own(root, kind, find):
    touch(root, kind.format("id3/x/00001"))
    assert list(read(root, find=find).values()) == [("train", "id3", None)]
    touch(root, "dev/" + kind.format("id1/v/00001"))
    assert list(read(root, find=find).values()) == [("train", "id1", None), ("test", "id3", None)]


def test_auto_avsr(root, caplog):
    clips = {
        "lrs3": {
            "trainval/A/50001": "train",
            "pretrain/B/00001_00": "train",
            "test/Z/00001": "test",
        },
        "lrs2": {"main/5/00001": "train", "main/5/00002": "valid", "main/5/00003": "test"},
    }
    expected = {}
    for corpus, own in clips.items():
        for clip, split in own.items():
            stem = f"{corpus}/{corpus}_video_seg16s/{clip}"
            write(root, {f"{stem.replace('video', 'text')}.txt": clip.upper()})
            touch(root, f"{stem}.mp4", f"{stem}.wav")
            expected[stem] = split, clip.split("/")[1], clip.upper()
            listing = f"labels/{corpus}_{split.removesuffix('id')}_transcript_lengths_seg16s.csv"
            write(root, {listing: f"{corpus},{stem[5:]}.mp4,50,3 4\n"})
    assert read(root, find="clips") == expected and not warnings(caplog)
    assert {each.path.suffix for each in Corpus(root, find="clips").recordings} == {".wav"}


@pytest.mark.parametrize("top", ["", "de"])
def test_muavic(root, caplog, top):
    for split in ("train", "valid", "test"):
        clip = f"{split}/talk/talk_0000"
        row = f"talk/talk_0000\t/old/de/video/{clip}.mp4\t/old/de/audio/{clip}.wav\t5\t3200\n"
        files = {f"{split}.tsv": f"/\n{row}", f"{split}.de": f"{split} grüßt\n"}
        touch(write(root / "de", files), f"video/{clip}.mp4", f"audio/{clip}.wav")
    found = read(root / top, find="clips")
    assert list(found.values()) == [(s, "talk", f"{s} grüßt") for s in ("train", "valid", "test")]
    assert {each.path.suffix for each in Corpus(root / top, find="clips").recordings} == {".wav"}
    assert not warnings(caplog)


def test_folders_side_by_side_are_splits_and_one_alone_is_a_speaker(root):
    touch(root / "a", "TRAIN/ann/1.wav", "dev/bob/1.wav", "eval/1.wav")
    expected = [("train", "ann", None), ("valid", "bob", None), ("test", "a", None)]
    assert list(read(root / "a").values()) == expected
    touch(root / "b", "val/1.wav", "val/2.wav", "zoe/1.wav", "zoe/2.wav")
    assert read(root / "b")["val/1"] == ("train", "val", None)


def test_the_users_table_outranks_the_layout(root, caplog):
    write(root, {name: text for name, text in LRS2.items() if "/" in name})
    rows = [f"main/55/0000{n}\t{s}\n" for n, s in enumerate(["Test", "dev", "train"], 1)]
    write(root / "mvlrs_v1", {"transcripts.tsv": "id\tsplit\n" + "".join(rows)})
    found = read(root / "mvlrs_v1", find="clips")
    assert found["main/55/00001"] == ("test", "55", "CLIP 1") and "missing" not in caplog.text


def _renamed(old, new):
    return {name.replace(old, new): text for name, text in LRS2.items()}


_LRS3 = "trainval/A/50001", "trainval/A/50002"
_KALDI = {
    f"{name}/wav.scp": f"{name}1 /{name}1.wav\n{name}2 /{name}2.wav\n" for name in ("train", "rt03")
}


_PLAIN = lrs_clips("a/1", "a/2", "b/3")


@pytest.mark.parametrize(
    ("files", "clip", "error"),
    [
        (_renamed("train.txt", "tr.txt"), "main/55/00003", None),
        (_renamed("test.txt", "held.txt"), "main/55/00003", None),
        ({n: text for n, text in LRS2.items() if "/" in n}, "main/55/00003", "test.txt is missing"),
        ({**_renamed("train.txt", "tr.txt"), "test.txt": ""}, "main/55/00003", "names none of"),
        (_renamed("main", "lrs2_main"), "main/55/00003", "stands beside 'pretrain'"),
        (lrs_clips(*_LRS3, "test/Z/00001"), "Z/00001", None),
        (lrs_clips(*_LRS3, "lrs3_test_v0.4/Z/00001"), "Z/00001", None),
        (lrs_clips(*_LRS3, "Test/Z/a"), "Z/a", None),
        (lrs_clips("a/1", "a/2", "test-set/3"), "test-set/3", "named like a test set"),
        (lrs_clips("train/1", "train/2", "unseen/3"), "unseen/3", "a split that we do not know"),
        (_KALDI, "rt031", "'rt03' stands beside 'train'"),
        ({**_PLAIN, "testing_list.txt": "b/3.mp4\n"}, "b/3", "marks '3' as test"),
        ({**_PLAIN, "meta.csv": "who,Set\na,dev\nb ,test\n"}, "b/3", "marks 'b' as test"),
        ({**_PLAIN, "train.txt": "x\n", "test.txt": "y\n"}, "b/3", "may list test recordings"),
        ({**_PLAIN, "x/y/test/wav.scp": "u /old/b/3.mp4\n"}, "b/3", "marks '3' as test"),
    ],
)
def test_a_test_clip_of_a_nearly_known_layout_is_kept_out_or_refused(root, files, clip, error):
    def is_trained_on(**options):
        splits = Corpus(write(root, files), find="clips", **options).own_splits()
        return any(each.name.endswith(clip) for each in splits["train"])

    if error:
        with pytest.raises(DataError, match=f"{error}.*--allow-test-in-train"):
            is_trained_on()
    assert is_trained_on(allow_test_in_train=bool(error)) == bool(error)


@pytest.mark.parametrize(
    ("top", "clip"),
    [("test_run0", "19/7/19-7-0000.flac"), ("test", "b/1.wav"), ("data", "test_data/b/1.wav")],
)
def test_a_scratch_folder_is_no_test_set(tmp_path, top, clip):
    files = {clip: "", clip.replace(".", "1."): "", "test_notes.txt": "All is well\n"}
    touch(tmp_path, "train_logs/log.txt" if top != "test" else "log.txt")
    assert list(Corpus(write(tmp_path / top, files)).split()) == ["train", "valid"]


def test_names_of_splits():
    names = {
        "train": "train-clean-100 trainval pretrain train_nodev tr_no_dev tr05_real TRAIN",
        "valid": "dev-other val validation train_dev dt05_simu",
        "test": "test_dev93 eval92 et05_real tst-COMMON vox2_test_mp4",
        None: "validated contest Valerie devon main",
    }
    for split, listed in names.items():
        assert {split_named(name) for name in listed.split()} == {split}


PARSERS = [tables.keys_and_texts, tables.first_fields, tables.auto_avsr]
PIECES = ["a", "main/b/c.mp4", " ", "\t", "|", ",", '"', "\n", "é", "/", "\u2028"]


@given(
    st.sampled_from([*PARSERS, tables.common_voice]),
    st.lists(st.sampled_from(PIECES)),
    st.booleans(),
)
def test_any_list_gives_rows_or_an_error_with_its_line(
    tmp_path_factory, parser, pieces, has_header
):
    path = tmp_path_factory.getbasetemp() / "any list"
    path.write_text("client_id\tpath\tsentence\n" * has_header + "".join(pieces), "utf-8")
    try:
        assert all(row.key for row in parser(path))
    except DataError as error:
        assert error.path == str(path) and error.line
