"""Against the original's own landmarks and crops."""

import cv2
import numpy as np
import pytest

from fairseq_speech_ext.av_hubert.crops import tracking
from fairseq_speech_ext.av_hubert.crops.alignment import align
from fairseq_speech_ext.av_hubert.crops.cutting.talks import Segment
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo, Mouths
from fairseq_speech_ext.av_hubert.crops.landmarks import Landmarks
from tests.av_hubert.crops.faces import follow
from tests.support import shared


@pytest.fixture(params=["s1_bbaf2n", "s2_swwp2s", "u1_brbk7n"])
def golden(request, tmp_path):
    name, folder = request.param, shared("golden/mouth_crops")
    video = FaceVideo(shared(f"data/grid/raw/{name}.mpg"))
    (tmp_path / "clip.npy").symlink_to(folder / f"{name}.landmarks.npy")
    (track,), _ = Landmarks(tmp_path).tracks(video, "clip", [Segment("clip", None)])
    return video, track, np.load(folder / f"{name}.crops.npz")


def test_the_originals_landmarks_give_its_crops(golden):
    video, track, expected = golden
    crops = list(Mouths(video, track))
    grey = np.array([cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in crops], int)
    assert abs(grey - expected["grey"]).max() <= 2
    assert abs(np.array(crops, int)[expected["rgb_frames"], ..., ::-1] - expected["rgb"]).max() <= 2


@pytest.mark.slow
@pytest.mark.parametrize("every", [1, 5])
def test_the_face_models_align_nearly_as_the_original(golden, networks, every):
    video, track, _ = golden
    ours, theirs = align(follow(networks, video, every)), align(track)
    ratio = theirs.scale / ours.scale
    assert abs(ratio * (ours.mouth - ours.shift) + theirs.shift - theirs.mouth).mean() < 1.5
    assert abs(abs(ratio) - 1).mean() < 0.02
    assert abs(np.angle(ratio, deg=True)).mean() < 1


@pytest.mark.slow
def test_passing_over_still_frames_moves_no_crop_by_over_a_pixel(golden, networks, monkeypatch):
    quick = follow(networks, golden[0])
    monkeypatch.setattr(tracking, "_STILL_CHANGE", -1)
    assert (quick.points[1:] == quick.points[:-1]).all(axis=1).sum() > 10
    assert abs(align(quick).mouth - align(follow(networks, golden[0])).mouth).max() < 1
