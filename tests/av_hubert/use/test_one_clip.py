"""From one clip's files to features or text."""

import errno
import re

import av
import numpy as np
import pytest
import torch
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from tests.av_hubert.clips import Clips, write_video
from tests.av_hubert.commands import infer, write_video_with_sound
from tests.av_hubert.models import build
from tests.av_hubert.published import (
    pretrained_state,
    save,
)
from tests.av_hubert.use.helpers import UNUSUAL, files_of, hypotheses
from tests.support import assert_same, run, shared

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("modalities", [["audio"], ["video"], ["audio", "video"]])
def test_files_give_the_features_that_the_dataset_gives_at_any_layer(folder, modalities):
    model = load_model(folder / "base.pt")
    dataset = Clips(folder).load(modalities=modalities, **UNUSUAL)
    net_input = dataset.collater([dataset[0]])["net_input"]
    found = [model.embed(**files_of(folder, 0, modalities), layer=n) for n in (0, 1, 2, None)]
    for features, layer in zip(found, (0, 1, 2, None)):
        assert features.shape == (11, 64) and not features.requires_grad
        expected = model.extract_features(**net_input, output_layer=layer)[0][0]
        torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)
    assert len({features.sum().item() for features in found}) == 4


def test_a_model_in_training_is_evaluated_and_left_as_it_was(folder):
    model, files = load_model(folder / "seq2seq.pt"), files_of(folder, 0)
    expected = model.embed(**files), model.transcribe(**files, beam=2)
    model.train().decoder.eval()
    assert_same((model.embed(**files), model.transcribe(**files, beam=2)), expected)
    assert model.encoder.training and not model.decoder.training


def test_a_read_that_fails_once_still_gives_the_item(folder, monkeypatch):
    dataset, real, failures = Clips(folder).load(), av.open, [OSError(errno.ESTALE, "stale")]
    expected = dataset[0]

    def open_or_fail(*arguments, **options):
        if failures:
            raise failures.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(av, "open", open_or_fail)
    assert_same(dataset[0], expected)
    assert not failures


@pytest.mark.parametrize("head", ["ctc", "seq2seq"])
def test_the_call_the_command_and_a_split_give_the_same_text(folder, tmp_path, capsys, head):
    path, files = folder / f"{head}.pt", files_of(folder, 1)
    text = load_model(path).transcribe(**files, beam=3)
    assert infer(files["video"], path, "--audio", files["audio"], "--beam", 3) == 0
    assert text and capsys.readouterr().out == f"{text}\n"
    assert infer(folder, path, "--split", "train", "--out", tmp_path, "--beam", 3) == 0
    assert hypotheses(tmp_path)["hypo"][1] == text


def test_the_command_writes_features_in_a_new_process(folder, tmp_path):
    command = ("fairseq-speech", "infer", "av_hubert_pretraining", folder / "2.wav", "--layer", 1)
    run(*command, "--checkpoint", folder / "seq2seq.pt", "--features", tmp_path / "a.npy")
    expected = load_model(folder / "seq2seq.pt").embed(audio=folder / "2.wav", layer=1)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-5)


def test_a_videos_own_sound_serves_as_the_audio(folder, tmp_path):
    model = load_model(folder / "base.pt")
    video = write_video_with_sound(tmp_path / "a: b.mp4", wavfile.read(folder / "1.wav")[1])
    assert_same(model.embed(audio=video), model.embed(audio=folder / "1.wav"))
    with pytest.raises(DataError, match=r"0.mp4: has no sound track"):
        model.embed(audio=folder / "0.mp4")
    video.write_bytes(video.read_bytes()[:9000])
    with pytest.raises(DataError, match=r"b.mp4: is cut short"):
        model.embed(audio=video)


def test_a_real_recording_gives_its_sound_but_is_no_mouth_crop(folder):
    raw = shared("data/grid/raw/s1_bbaf2n.mpg")
    expected = wavfile.read(shared("data/grid/audio/s1_bbaf2n.wav"))[1] / 32768
    np.testing.assert_allclose(read_soundtrack(raw, 16000), expected, atol=0.01)
    with pytest.raises(DataError, match=r"360x288, so it looks uncropped.* crops'"):
        load_model(folder / "base.pt").embed(audio=raw, video=raw)


def test_clips_that_the_model_does_not_expect_are_refused(folder, tmp_path):
    model = load_model(folder / "base.pt")
    write_video(tmp_path / "face.mp4", 3, side=224)
    lip_reader = load_model(save(pretrained_state(modalities=["video"])[0], tmp_path / "lips.pt"))
    for reader, files, cause in [
        (model, {"video": tmp_path / "face.mp4"}, "224x224, so it looks uncropped"),
        (
            model,
            {"video": folder / "0.mp4", "audio": folder / "1.wav"},
            "0.44 s and its audio 1.20",
        ),
        (lip_reader, files_of(folder, 0), "trained without audio"),
    ]:
        with pytest.raises(DataError, match=cause):
            reader.embed(**files)
    features = ("--features", tmp_path / "a.npy")
    assert infer(folder / "0.wav", tmp_path / "lips.pt", *features, "allow_new_modality=true") == 0
    assert (
        infer(tmp_path / "face.mp4", tmp_path / "lips.pt", *features, "allow_uncropped=true") == 0
    )
    assert np.load(tmp_path / "a.npy").shape == (3, 64)


@pytest.mark.parametrize(
    ("source", "arguments", "status", "message"),
    [
        ("gone.wav", "", 1, "no such file or folder"),
        ("0.wav", "", 2, "a pre-trained model cannot transcribe"),
        ("0.wav", "--layer 1", 2, "--layer has no effect without --features"),
        ("0.wav", "--features a.npy --layer 3", 2, "expected 0 to 2"),
        ("0.wav", "--features 0.wav", 2, "ends in .npy"),
        ("0.mp4", "0.wav", 2, "with --audio"),
        ("train.tsv", "--features a.npy", 1, "cannot be read as audio"),
        (".", "", 2, "needs --out"),
        (".", "--features a.npy", 2, "no effect for a data folder"),
    ],
)
def test_misuse_is_explained(folder, monkeypatch, capsys, source, arguments, status, message):
    monkeypatch.chdir(folder)
    assert infer(source, "base.pt", *arguments.split()) == status
    assert message in capsys.readouterr().err


def test_model_keys_without_effect_say_so_in_training_only(folder, caplog):
    load_model(folder / "base.pt")
    assert "no effect" not in caplog.text
    build({"_name": "av_hubert_tiny", "skip_masked": True, "decoder_layers": 2}, label_rate=25)
    assert sorted(re.findall(r"(\S+) has no effect", caplog.text)) == [
        "decoder_layers",
        "skip_masked",
    ]
