import json
import os
import shutil

import numpy as np
import pytest
import torch

from fairseq_speech_ext import load_dataset, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.pretrained.speech_encoder import SpeechEncoder
from recipes.masked_set.demo import write_random_wavlm
from tests.support import CHECKOUT, logged, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wavlm(tmp_path_factory):
    pytest.importorskip("transformers", reason="needs the extra 'encoder'")
    return write_random_wavlm(tmp_path_factory.mktemp("wavlm"))


@pytest.fixture
def prepare(corpus, wavlm, tmp_path):
    """Runs the command on four recordings in tmp_path/audio."""
    (tmp_path / "audio").mkdir()
    for name, source in zip("bcde", sorted(corpus.glob("audio/*.wav"))):
        shutil.copy(source, tmp_path / "audio" / f"{name}.wav")
    fixed = ["--out", tmp_path / "data", "--encoder", wavlm, "--layer", 2]

    def command(*flags, source=tmp_path / "audio"):
        return main(["prepare", "masked_set", *map(str, [source, *fixed, *flags])])

    return command


@pytest.fixture
def more(corpus, tmp_path):
    """Four other recordings with the same names."""
    (tmp_path / "more").mkdir()
    for name, source in zip("bcde", sorted(corpus.glob("audio/*.wav"))[4:]):
        shutil.copy(source, tmp_path / "more" / f"{name}.wav")
    return tmp_path / "more"


@pytest.fixture(scope="module")
def work(corpus, wavlm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe") / "my work"
    run(
        *(CHECKOUT / "recipes/masked_set/run.sh", corpus, folder, "--encoder", wavlm),
        *("--layer", 1, "--frames", 77, "optimization.max_update=12", "task.set_size=32"),
        *("dataset.validate_interval=1", "common.cpu=true"),
    )
    return folder


def features(data):
    paths = data.glob("[!.]*/*.npy")
    return {str(path.relative_to(data)): path.read_bytes() for path in paths}


def infer(checkpoint, out, *arguments):
    words = [*arguments, "--checkpoint", checkpoint, "--out", out]
    return main(["infer", "masked_set", *map(str, words)])


def test_prepare_writes_the_encoders_features(prepare, wavlm, tmp_path):
    assert prepare("--split", "test") == 0
    dataset = load_dataset("masked_set", tmp_path / "data", "test", set_size=8)
    expected = SpeechEncoder(wavlm, 2, normalize=False).encode_file(tmp_path / "audio" / "c.wav")
    assert len(dataset) == 4
    assert np.array_equal(dataset.read_utterance(1), expected.astype(np.float16))
    assert len(os.listdir(tmp_path / "audio")) == 4


def test_a_folder_keeps_the_normalisation_of_its_splits(prepare, wavlm, more, tmp_path):
    assert prepare("--split", "train", "--normalize") == 0
    assert prepare("--split", "test", "--no-normalize", source=more) == 2
    assert prepare("--split", "test", source=more) == 0
    expected = SpeechEncoder(wavlm, 2, normalize=True).encode_file(more / "c.wav")
    assert np.array_equal(np.load(tmp_path / "data/test/c.npy"), expected.astype(np.float16))
    assert prepare("--split", "train") == 0 and (tmp_path / "data/features.json").exists()


def test_an_encoder_other_than_wavlm_is_normalised_if_it_asks(prepare, tmp_path):
    transformers, folder = pytest.importorskip("transformers"), tmp_path / "hubert"
    sizes = {"hidden_size": 48, "intermediate_size": 8, "conv_dim": [8] * 7, "num_hidden_layers": 2}
    transformers.HubertModel(transformers.HubertConfig(**sizes)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    assert prepare("--split", "train", "--encoder", folder) == 0
    assert json.loads((tmp_path / "data" / "features.json").read_text())["normalize"] is True


def test_a_second_corpus_with_the_same_names_gets_its_own_features(prepare, more, tmp_path):
    assert prepare() == prepare(source=more) == 0
    assert prepare("--out", tmp_path / "fresh", source=more) == 0
    assert features(tmp_path / "data") == features(tmp_path / "fresh")


def test_other_weights_under_the_same_name_give_new_features(prepare, wavlm, tmp_path):
    """The convolutions lie outside the layers by whose digest an encoder is known."""
    encoder = shutil.copytree(wavlm, tmp_path / "encoder")
    assert prepare("--encoder", encoder) == 0
    before = features(tmp_path / "data")
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(wavlm)
    model.feature_extractor.conv_layers[1].conv.weight.data += 0.1
    model.save_pretrained(encoder)
    assert prepare("--encoder", encoder) == 0
    assert not before.items() & features(tmp_path / "data").items()


@pytest.mark.parametrize("has_record", [True, False])
def test_a_split_joins_others_unless_it_repeats_a_recording(
    prepare, more, tmp_path, capsys, has_record
):
    data = tmp_path / "data"
    assert prepare() == 0
    if not has_record:
        shutil.rmtree(data / ".fairseq-speech")
        assert prepare() == 2
    before = features(data)
    shutil.copy(tmp_path / "audio/b.wav", more / "copy.wav")
    assert prepare("--split", "test", source=more) == 2
    assert "its own recordings" in capsys.readouterr().err and features(data) == before
    (more / "copy.wav").unlink()
    assert prepare("--split", "test", source=more) == 0
    assert len(features(data)) == 8 and before.items() < features(data).items()


def test_a_file_that_would_train_with_the_split_stops_prepare(prepare, tmp_path, capsys):
    (tmp_path / "data/train/deep").mkdir(parents=True)
    torch.save(torch.ones(9, 32), tmp_path / "data/train/deep/mine.pt")
    assert prepare() == 2 and "mine.pt: is in the way" in capsys.readouterr().err


def test_prepare_names_every_bad_recording(prepare, tmp_path, capsys):
    (tmp_path / "audio" / "a.wav").write_text("not audio")
    write_wav(tmp_path / "audio" / "short.wav", np.zeros(220), 16000)
    assert prepare("--split", "train") == 1
    error = capsys.readouterr().err
    assert "a.wav: cannot be read" in error and "short.wav: has 220 samples" in error


def test_prepare_does_not_mix_kinds_of_features(prepare, more, tmp_path, capsys):
    prepare("--split", "train")
    assert prepare("--split", "test", "--layer", 1, source=more) == 2
    (tmp_path / "data" / "features.json").write_text("{")
    assert prepare("--split", "test", source=more) == 1
    (tmp_path / "data" / "features.json").unlink()
    assert prepare("--split", "test", source=more) == 2
    assert "no features.json" in capsys.readouterr().err and len(features(tmp_path / "data")) == 4


@pytest.mark.parametrize("flags", [("--split", "../up"), ("--normalize", "--no-normalize")])
def test_misuse_of_prepare_writes_nothing(prepare, tmp_path, flags):
    assert prepare(*flags) == 2 and os.listdir(tmp_path) == ["audio"]


def test_the_recipe_runs_from_audio_to_new_frames(work):
    folder = work / "set_expander_tiny"
    scores = logged((folder / "train.log").read_text(), "valid_elbo")
    assert scores[-1] > scores[0]
    assert np.load(folder / "expanded.npy").shape == (77, 32)
    assert json.loads((work / "data" / "features.json").read_text())["layer"] == 1


def test_infer_encodes_audio_as_in_training_and_joins_inputs(work, corpus, wavlm, tmp_path):
    checkpoint, out = work / "set_expander_tiny" / "checkpoint_best.pt", tmp_path / "new.npy"
    audio, more = min(corpus.glob("audio/*.wav")), torch.ones(1, 5, 32)
    (tmp_path / "more").mkdir()
    torch.save(more, tmp_path / "more" / "a.pt")
    assert infer(checkpoint, out, audio, tmp_path / "more", "--count", 301, "--seed", 4) == 0
    real = np.r_[SpeechEncoder(wavlm, 1, normalize=False).encode_file(audio), more[0]]
    assert np.array_equal(np.load(out), load_model(checkpoint).expand(real, 301, seed=4))


def test_infer_says_what_is_wrong(work, corpus, tmp_path, capsys):
    checkpoint, out = work / "set_expander_tiny" / "checkpoint_best.pt", tmp_path / "new.npy"
    np.save(tmp_path / "narrow.npy", np.ones((4, 5)))
    state = torch.load(checkpoint)
    state["task_state"] |= {"extraction": None, "origin": {}}
    torch.save(state, tmp_path / "foreign.pt")
    for arguments, status, message in [
        ((checkpoint, out, tmp_path / "narrow.npy"), 1, "narrow.npy: gives 4 frames of width 5"),
        ((checkpoint, out, tmp_path / "absent.wav"), 1, "absent.wav: no such file"),
        ((checkpoint, tmp_path / "narrow.npy", tmp_path), 2, "is an input of this command"),
        ((checkpoint, tmp_path / "new.pt", corpus), 2, "is not a .npy file"),
        ((tmp_path / "foreign.pt", out, corpus), 2, "Pass --encoder"),
    ]:
        assert infer(*arguments) == status and message in capsys.readouterr().err
    assert not out.exists()
