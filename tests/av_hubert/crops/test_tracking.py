"""The real face models, on a portrait that we move about."""

import shutil
import zipfile

import cv2
import numpy as np
import pytest

from fairseq_speech_ext.av_hubert.crops.alignment import align
from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo
from fairseq_speech_ext.av_hubert.crops.tracking import track_faces
from fairseq_speech_ext.formats.cache import cache_folder
from fairseq_speech_ext.problems import ConfigError
from tests.av_hubert.commands import prepare
from tests.av_hubert.crops.faces import crops_of, follow, save_video, scene, talking
from tests.support import shared

pytestmark = pytest.mark.slow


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
    assert track.has_face.tolist() == list(map(bool, mouths))
    assert abs(track.points[:, -1] - mouths)[track.has_face].max() < 4


def test_a_small_face_in_a_large_frame_is_found(networks):
    picture = scene(1000 + 200j, 0.3, size=(1280, 720))
    assert not networks.detect(picture)
    assert abs(follow(networks, [picture]).points[0, -1] - (1000 + 200j)) < 4


def test_no_smoothing_crosses_a_cut(networks):
    first, second = [scene(90 + 140j, 0.4)] * 6, [scene(200 + 170j, 0.6)] * 6
    joined, alone = (align(follow(networks, each)) for each in (first + second, first))
    assert abs(joined.scale[:6] - alone.scale).max() < 1e-6 < abs(joined.scale[6] - alone.scale[0])


def test_a_face_that_comes_in_is_followed_too(networks):
    alone = np.hstack([talking(0), 0 * talking(0)])
    both = np.tile(talking(0), (1, 2, 1))
    fading_in = [cv2.addWeighted(alone, 1 - share, both, share, 0) for share in np.arange(20) / 20]
    faces = track_faces(fading_in + [both] * 10, networks)
    assert faces.shots.max() == 1 and (faces.tracks[0] >= 0).tolist() == [True, False]
    assert abs(faces.points[-1, :, -1] - [120 + 150j, 360 + 150j]).max() < 4


@pytest.mark.parametrize(
    ("name", "x"), [("left", 120), ("right", 340), ("largest", 120), ("70,55", 340), ("50,5", None)]
)
def test_a_face_can_be_named(networks, name, x):
    picture = np.hstack([talking(0), scene(100 + 150j, 0.35, size=(240, 240))])
    track = follow(networks, [picture] * 2, name=name)
    assert track.is_empty if x is None else abs(track.points[:, -1] - complex(x, 150)).max() < 4


def test_a_track_ends_where_its_face_gives_way_to_lettering(networks):
    slide = np.full((240, 320, 3), 255, np.uint8)
    for y, text in ((100, "O_O"), (170, "Agenda")):
        cv2.putText(slide, text, (60, y), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 5)
    assert follow(networks, [scene()] * 2 + [slide] * 2).has_face.tolist() == [1, 1, 0, 0]


def test_frames_that_are_skipped_are_no_gap(networks):
    faces = track_faces([scene()] * 6, networks, every=4)
    assert np.isfinite(faces.openings[:, 0]).tolist() == [True, False, False, False, True, True]
    assert faces.is_seen.all()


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
    track = follow(networks, FaceVideo(shared("cases/rotated.mp4")), every=15)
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
