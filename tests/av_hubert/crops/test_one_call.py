"""`embed`, `transcribe` and `infer` on a whole face."""

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.formats.video.frames import stream_frames
from tests.av_hubert.commands import infer, prepare
from tests.av_hubert.crops.faces import save_video, scene, syllables, talking, voice
from tests.av_hubert.published import fine_tuned_state, save

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, subword_data, networks):
    path = tmp_path_factory.mktemp("one call") / "tuned.pt"
    save(fine_tuned_state(subword_data), path)
    return path


def test_one_call_gives_what_cropping_first_gives(checkpoint, tmp_path, capsys):
    sound = np.random.default_rng(0).integers(-9000, 9000, 6400, np.int16)
    pictures = [scene(150 + n + 150j) // (1 + n // 6) for n in range(12)]
    face = save_video(tmp_path / "raw/a.mp4", pictures, sound, fps=30)
    assert prepare("crops", face.parent, "--out", tmp_path / "out", "--workers", 1) == 0
    model, mouth = load_model(checkpoint), tmp_path / "out/video/a.mp4"
    lips, expected = model.embed(video=face, crop_mouth=True), model.embed(video=mouth)
    assert (lips - expected).abs().mean() < 0.2 * (lips - expected.flip(0)).abs().mean()

    whole = (face, checkpoint, "--crop-mouth", "--audio", face)
    assert infer(*whole, "--features", tmp_path / "a.npy") == 0
    both = model.embed(video=face, audio=tmp_path / "out/audio/a.wav", crop_mouth=True)
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "a.npy")), both)
    capsys.readouterr()
    assert infer(*whole, "--beam", 2) == 0
    printed = capsys.readouterr()
    assert printed.out.strip() == model.transcribe(video=face, audio=face, crop_mouth=True, beam=2)
    assert "uncropped" not in printed.err
    assert infer(face, checkpoint) == 1 and "with --crop-mouth" in capsys.readouterr().err


def test_arrays_are_cropped_too_and_doubts_are_named(checkpoint, tmp_path, caplog):
    model, face = load_model(checkpoint), save_video(tmp_path / "a.mp4", [scene()] * 3)
    rgb = np.stack([frame.bgr[..., ::-1] for frame in stream_frames(face)])
    assert torch.equal(*model.embed(video=[rgb, face], crop_mouth=True))
    model.embed(
        video=np.concatenate([rgb, np.zeros((13, 240, 320, 3), "u1")])[..., 1], crop_mouth=True
    )
    assert "is not seen at 0.12-0.64 s" in caplog.text and "crop_mouth=True" not in caplog.text
    with pytest.raises(DataError, match="crop_mouth=True"):
        model.embed(video=face)
    with pytest.raises(DataError, match="the video array: no frame shows a face"):
        model.embed(video=0 * rgb, crop_mouth=True)
    with pytest.raises(DataError, match=r"face_detection_short_range\.tflite: cannot be read"):
        model.embed(video=face, crop_mouth=True, face_models=tmp_path)


def test_the_sound_track_chooses_the_face_although_the_model_only_sees(checkpoint, tmp_path):
    heard = syllables(0, 40, pause=3)
    pictures = [np.hstack([talking(0), talking(each)]) for each in heard]
    model, both = load_model(checkpoint), save_video(tmp_path / "a.mp4", pictures, voice(heard))
    found, right = (model.embed(video=both, crop_mouth=face) for face in (True, "right"))
    assert (
        infer(both, checkpoint, "--crop-mouth", "--face=left", "--features", tmp_path / "a.npy")
        == 0
    )
    assert torch.equal(found, right) and not np.allclose(np.load(tmp_path / "a.npy"), right)
    listener = save_video(tmp_path / "b.mp4", [talking(0)] * 40, voice(heard))
    with pytest.raises(DataError, match=r"b\.mp4: no face is clearly the one that speaks"):
        model.embed(video=listener, crop_mouth=True)
