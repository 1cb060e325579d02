"""`manifests --like` gives a second corpus the vocabulary of a folder or a model."""

import pytest
import sentencepiece

from fairseq_speech_ext import load_dataset
from tests.av_hubert.clips import TASK, TRANSCRIPTS, Clips, random_samples
from tests.av_hubert.commands import prepare
from tests.av_hubert.published import fine_tuned_state, pretrained_state, save


@pytest.fixture
def second(tmp_path, subword_data):
    """Its texts are those of the first corpus, backwards, and one with a new letter."""
    lines = (subword_data / "train.wrd").read_text().splitlines()[:3]
    clips = Clips(tmp_path / "second")
    for number, text in enumerate([*(" ".join(line.split()[::-1]) for line in lines), "ß"]):
        clips.text(f"{number}.txt", [text])
        clips.wav(f"{number}.wav", random_samples(6400, number))
    return clips.folder


def test_a_folder_prepared_like_another_mixes_with_it(second, subword_data, data, tmp_path, capsys):
    out = tmp_path / "out"
    command = "manifests", second, "--out", out, "--split", "train", "--like"
    assert prepare(*command, subword_data) == 0
    assert "train.ltr: the dictionary of --like lacks 1 of" in capsys.readouterr().err
    for name in "dict.wrd.txt", "dict.ltr.txt", "tokenizer.model":
        assert (out / name).read_bytes() == (subword_data / name).read_bytes()
    assert prepare(*command, data) == 0 and not (out / "tokenizer.model").exists()
    assert (out / "dict.wrd.txt").read_bytes() == (data / "dict.wrd.txt").read_bytes()
    options = {**TRANSCRIPTS, "modalities": "audio"}
    alone = load_dataset(TASK, data, "train", **options)
    assert len(load_dataset(TASK, data, f"train,{out}/train", **options)) == len(alone) + 4


def test_a_model_gives_its_dictionary_and_tokenizer(second, subword_data, tmp_path, capsys):
    model = save(fine_tuned_state(subword_data), tmp_path / "model.pt")
    command = "manifests", second, "--out", (out := tmp_path / "out"), "--split", "test", "--like"
    assert prepare(*command, model) == 0
    assert (out / "dict.wrd.txt").read_text() == (subword_data / "dict.wrd.txt").read_text()
    folders = out, subword_data
    ours, theirs = (sentencepiece.SentencePieceProcessor(f"{f}/tokenizer.model") for f in folders)
    assert ours.serialized_model_proto() == theirs.serialized_model_proto()
    assert prepare(*command, save(pretrained_state()[0], model)) == 2
    assert "has no dictionary of words or letters" in capsys.readouterr().err


def test_text_takes_the_case_of_the_dictionary(second, tmp_path):
    Clips(like := tmp_path / "first").text("dict.ltr.txt", ["| 9", "S 5", "E 3"])
    command = "manifests", second, "--out", tmp_path / "out", "--split", "test", "--like", like
    assert prepare(*command) == 0
    assert (tmp_path / "out/test.ltr").read_text().splitlines()[-1] == "S S |"


@pytest.mark.parametrize("first_flags", [(), ("--split", "train")])
def test_a_test_set_joins_a_folder_and_takes_nothing_from_it(second, tmp_path, capsys, first_flags):
    first, out = Clips(tmp_path / "first"), tmp_path / "out"
    for number in range(3):
        first.text(f"{number}.txt", ["a b"])
        first.wav(f"{number}.wav", random_samples(6400, 10 + number))
    assert prepare("manifests", first.folder, "--out", out, *first_flags) == 0
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}
    for like in (), ("--like", out):
        assert prepare("manifests", second, "--out", out, "--split", "test", *like) == 0
        assert all(path.read_bytes() == content for path, content in before.items())
    assert prepare("manifests", first.folder, "--out", out, *first_flags) == 0
    assert len((out / "test.wrd").read_text().splitlines()) == 4
    assert prepare("manifests", first.folder, "--out", out, "--split", "test") == 2
    assert "would be in test, and is in train" in capsys.readouterr().err
