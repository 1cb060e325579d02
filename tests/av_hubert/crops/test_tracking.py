"""The real face models, on a portrait that we move about."""

import shutil
import zipfile

import numpy as np
import pytest

from fairseq_speech_ext.av_hubert.crops.alignment import align
from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo, track_face
from fairseq_speech_ext.av_hubert.crops.tracking import FaceTracker
from fairseq_speech_ext.data.index_cache import cache_folder
from fairseq_speech_ext.problems import ConfigError
from tests.av_hubert.commands import prepare
from tests.av_hubert.crops.faces import crops_of, save_video, scene
from tests.support import shared

pytestmark = pytest.mark.slow


def follow(networks, pictures, every=1):
    return FaceTracker(networks).track(pictures, every)


def test_a_moved_turned_and_enlarged_face_gives_the_same_crop(networks):
    pictures = scene(), scene(300 + 280j, 1.1, 25, (500, 480))
    first, second = (align(follow(networks, [each])).crop(each, 0) for each in pictures)
    assert (
        abs(first.astype(int) - second).mean()
        < 8
        < abs(first.astype(int) - second[::-1]).mean() / 3
    )


def test_the_face_is_found_again_after_a_cut_and_after_a_gap(networks):
    mouths = [160 + 150j, 160 + 150j, 195 + 165j, 0, 0, 90 + 140j]
    track = follow(networks, [scene(mouth) * bool(mouth) for mouth in mouths])
    assert track.has_face.tolist() == list(map(bool, mouths)) and track.longest_gap_frames == 2
    assert abs(track.points[:, -1] - mouths)[track.has_face].max() < 4


def test_a_small_face_in_a_large_frame_is_found(networks):
    picture = scene(1000 + 200j, 0.3, size=(1280, 720))
    assert not networks.detect(picture)
    assert abs(follow(networks, [picture]).points[0, -1] - (1000 + 200j)) < 4


@pytest.mark.parametrize("side", [0, 1])
def test_of_two_faces_the_one_seen_before_is_kept(networks, side):
    alone = np.hstack([scene(120 + 150j, size=(240, 240)) * (side == each) for each in (0, 1)])
    tracker = FaceTracker(networks)
    track = tracker.track(
        [alone, 0 * alone, np.tile(scene(120 + 150j, size=(240, 240)), (1, 2, 1))]
    )
    assert abs(track.points[2, -1] - (120 + 240 * side + 150j)) < 4 and tracker.saw_several


def test_frames_that_are_skipped_are_no_gap(networks):
    track = follow(networks, [scene()] * 6, every=4)
    assert np.isfinite(track.points[:, 0]).tolist() == [True, False, False, False, True, True]
    assert track.longest_gap_frames == 0


def test_the_command_reports_what_has_no_face_and_refuses_a_crop(networks, tmp_path, capsys):
    raw, out = tmp_path / "raw", tmp_path / "out"
    save_video(raw / "face.mp4", [scene()] * 3)
    save_video(raw / "empty.mp4", [0 * scene()] * 3)
    save_video(raw / "mouth.mp4", [scene(48 + 48j, size=(96, 96))] * 3)
    assert prepare("crops", raw, "--out", out, "--workers", 2) == 1
    printed = capsys.readouterr().err
    assert "no face, left out: 1 of 2 clips, such as empty" in printed
    assert "mouth.mp4: its frames are 96x96, so it looks like a mouth crop already" in printed
    assert [path.name for path in (out / "video").iterdir()] == ["face.mp4"]
    assert crops_of(out, "face").shape == (3, 96, 96)


def test_a_phones_turned_video_is_tracked_upright(networks):
    track, _ = track_face(FaceVideo(shared("cases/rotated.mp4")), networks, every=15)
    assert track.has_face.all() and abs(np.angle(align(track).scale, deg=True)).max() < 10


def test_models_come_from_a_folder_or_a_wheel_and_are_checked(networks, tmp_path):
    folder = shutil.copytree(cache_folder() / "face_models", tmp_path / "models")
    models = load_face_models(folder)
    with zipfile.ZipFile(tmp_path / "mediapipe-0.10.21-any.whl", "w") as wheel:
        for path, module in zip(sorted(folder.iterdir()), ("face_detection", "face_landmark")):
            wheel.write(path, f"mediapipe/modules/{module}/{path.name}")
    assert load_face_models(tmp_path) == models
    (folder / "face_landmark.tflite").write_bytes(models.mesh[:-1] + b"?")
    with pytest.raises(ConfigError, match=r"face_landmark\.tflite: its SHA-256 is not"):
        load_face_models(folder)


def test_without_an_index_the_cache_serves_or_the_error_says_what_to_do(
    networks, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    assert len(load_face_models().detector) == 229_714
    monkeypatch.setenv("FAIRSEQ_SPEECH_EXT_CACHE", str(tmp_path))
    with pytest.raises(ConfigError, match=r"pip could not fetch .*mediapipe.* --face-models"):
        load_face_models()
