import kaldiio
import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import Corpus
from tests.tools.corpus.trees import read, tone, touch, warnings, write


def samples(recording):
    return np.rint(recording.read(16000) * 32768)


def test_segments_speakers_and_text_with_paths_from_the_recipes_folder(tmp_path):
    whole = tone(tmp_path / "downloads/long one.wav", 2)
    files = {
        "wav.scp": "rec downloads/long one.wav\n",
        "segments": "b rec 1.0 -1\na rec 0.25 0.5\n",
        "utt2spk": "a ann\nb bob\n",
        "text": "a Grüß  dich\nb\n",
    }
    a, b = Corpus(write(tmp_path / "data/all", files), with_text=True).recordings
    assert [(*each[:2], each.text) for each in (a, b)] == [
        ("a", "ann", "Grüß dich"),
        ("b", "bob", ""),
    ]
    assert np.array_equal(samples(a), whole[4000:8000]) and np.array_equal(
        samples(b), whole[16000:]
    )


def test_audio_in_an_ark_and_from_a_command(tmp_path):
    whole, scp = tone(tmp_path / "a.wav"), tmp_path / "data/wav.scp"
    scp.parent.mkdir()
    kaldiio.save_ark(str(tmp_path / "wav.ark"), {"a": (16000, whole)}, scp=str(scp))
    scp.write_text(f"{scp.read_text()}b touch '{tmp_path}/ran'; cat '{tmp_path}/a.wav' |\n")
    with pytest.raises(DataError, match=r"wav\.scp:2: item 'b': .* set --allow-pipes"):
        Corpus(scp.parent)
    recordings = Corpus(scp.parent, allow_pipes=True).recordings
    assert not (tmp_path / "ran").exists()
    assert [np.array_equal(samples(each), whole) for each in recordings] == [True, True]


@pytest.fixture
def espnet(tmp_path):
    subsets = {"train": "abcd", "train_dev": "c", "test": "d"}
    files = {
        f"{name}/wav.scp": "".join(f"{k} /{k}.wav\n" for k in ks) for name, ks in subsets.items()
    }
    return write(tmp_path / "dump/raw", {**files, "train/split2/1/wav.scp": "a /a.wav\n"})


def test_what_one_subset_holds_out_is_not_trained_on_through_another(espnet):
    found = {name: split for name, (split, _, _) in read(espnet).items()}
    assert found == {"a": "train", "b": "train", "c": "valid", "d": "test"}
    assert list(read(espnet, subsets=["train"])) == ["a", "b", "c"]


def test_subsets_may_each_count_from_one(tmp_path):
    write(tmp_path, {"train/wav.scp": "1 /a.wav\n", "dev/wav.scp": "1 /b.wav\n"})
    assert list(read(tmp_path)) == ["train/1", "dev/1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt2spk", "b bob\n", r"utt2spk: lacks 1 of the keys"),
        ("segments", "../u a 0 1\n", r"segments:1: item '\.\./u': this id cannot name a file"),
        ("segments", "u a 0 0.2\nv a 0.4 3\n", r"segments:2: item 'v': .*runs from 0.4 to 3 s"),
        ("wav.scp", "a /absent.wav\n", r"wav\.scp:1: item 'a': /absent\.wav: no such audio"),
        ("text", "a one\na two\n", r"text:2: item 'a'"),
    ],
)
def test_a_bad_line_is_cited(tmp_path, name, text, message):
    tone(tmp_path / "a.wav")
    write(tmp_path / "data", {"wav.scp": f"a {tmp_path}/a.wav\n", name: text})
    with pytest.raises(DataError, match=message):
        list(map(samples, Corpus(tmp_path / "data", with_text=True).recordings))


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"wav.scp": "u /moved/1.wav\n"}, "names only files that are not there"),
        ({"wav.scp": "u cat ann/1.wav |\n"}, "need --allow-pipes"),
        ({"prepared/train/wav.scp": "u ann/1.wav\n"}, "did not read"),
        ({"wav.scp": "u ann/1.wav\n", "transcripts.tsv": "id\tspeaker\n1\tann\n"}, "did not read"),
    ],
)
def test_a_folder_of_recordings_stays_one_beside_lists_that_do_not_fit(
    tmp_path, caplog, files, warning
):
    corpus = Corpus(write(touch(tmp_path, "ann/1.wav"), files))
    corpus.summary.log()
    assert [each[:2] for each in corpus.recordings] == [("ann/1", "ann")]
    assert [warning in text for text in warnings(caplog)] == [True]


def test_recordings_that_the_list_lacks_are_named(tmp_path, caplog):
    (tmp_path / "link").symlink_to(root := touch(tmp_path / "dump", "1.wav", "2.wav"))
    Corpus(write(root, {"wav.scp": f"u {tmp_path}/link/1.wav\n"})).summary.log()
    assert "passed over 1 other audio or video files, such as 2.wav" in warnings(caplog)
