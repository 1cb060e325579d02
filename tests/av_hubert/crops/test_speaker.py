"""Who speaks: on made-up movements of the lips, and on videos through the command."""

import cv2
import numpy as np
import pytest

from fairseq_speech_ext.av_hubert.crops.alignment import NO_SPEAKER
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo
from fairseq_speech_ext.av_hubert.crops.speaker import choose_face
from fairseq_speech_ext.av_hubert.crops.speech import measure_speech
from fairseq_speech_ext.av_hubert.crops.tracking import Faces, track_faces
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from tests.av_hubert.commands import prepare
from tests.av_hubert.crops.faces import (
    crops_of,
    landmarks,
    save_pickle,
    save_video,
    syllables,
    table,
    talking,
    voice,
)
from tests.support import shared

FIRST, SECOND, THIRD = (syllables(seed, 75) for seed in range(3))
STILL = np.zeros(75)


def chosen(mouths, sound):
    """The number of the face that is taken in each frame."""
    openings = 0.1 + 0.08 * np.array(mouths).T
    openings += np.random.default_rng(0).normal(0, 0.001, shape := openings.shape)
    tracks, points = np.broadcast_to(np.arange(shape[1]), shape), np.zeros((*shape, 6), complex)
    faces = Faces(tracks, points, tracks >= 0, openings, np.zeros(shape[0], int), 1 + 1j)
    samples = None if sound is None else sound / 32768
    return choose_face(faces, measure_speech(samples, shape[0])).stretches


def test_faces_take_turns_in_the_pause_and_a_pause_ends_no_stretch():
    mouths = [np.r_[FIRST, STILL, SECOND, STILL], np.r_[STILL, STILL, STILL, THIRD]]
    taken = chosen(mouths, voice(sum(mouths)))
    assert set(taken[:220]) == {0} and set(taken[230:]) == {1}


@pytest.mark.parametrize("heard", [0, 1, 2])
def test_of_three_moving_mouths_the_one_that_is_heard_is_taken(heard):
    mouths = [FIRST, SECOND, THIRD]
    assert set(chosen(mouths, voice(mouths[heard]))) == {heard}


@pytest.mark.parametrize("late_frames", [-8, -3, 3, 8])
def test_a_talker_whose_sound_is_out_of_step_and_noisy_is_kept(late_frames):
    sound = np.roll(voice(FIRST), 640 * late_frames)
    noise = np.random.default_rng(1).normal(0, sound.std(), len(sound))
    assert set(chosen([FIRST], sound)) == set(chosen([FIRST], sound + noise)) == {0}


def test_a_listener_is_left_out_while_someone_else_is_heard():
    taken = chosen([np.r_[FIRST, STILL, THIRD]], voice(np.r_[FIRST, SECOND, THIRD]))
    assert set(taken[:70]) == set(taken[155:]) == {0} and set(taken[80:145]) == {NO_SPEAKER}


def test_a_dubbed_talk_is_left_out():
    assert set(chosen([syllables(0, 500)], voice(syllables(1, 500)))) == {NO_SPEAKER}


@pytest.mark.parametrize("sound", [None, np.zeros(48000), voice(np.ones(75))])
def test_with_no_speech_to_hear_only_doubt_between_faces_leaves_out(sound):
    assert set(chosen([STILL], sound)) == {0} and set(chosen([STILL, FIRST], sound)) == {1}
    assert set(chosen([FIRST, SECOND], sound)) == {NO_SPEAKER}


@pytest.mark.slow
def test_a_short_clip_is_kept_or_left_out_whole(networks, tmp_path, capsys):
    raw, out, heard = tmp_path / "raw", tmp_path / "out", syllables(0, 40, pause=3)
    pictures = [np.hstack([talking(0), talking(each)]) for each in heard]
    save_video(raw / "seen.mp4", pictures, voice(heard))
    save_video(
        raw / "slide.mp4", pictures + [0 * pictures[0]] * 20, voice(np.r_[heard, heard[:20]])
    )
    save_video(raw / "unseen.mp4", pictures[:1] * 40, voice(heard[::-1]))
    assert prepare("crops", raw, "--out", out, "--workers", 1) == 0
    assert [row["notes"] for row in table(out / "crops.tsv").values()] == [
        "several faces",
        "no face in a part, left out",
        "no face is clearly the speaker's, left out",
    ]
    assert np.corrcoef(crops_of(out, "seen")[:, 44:54, 40:56].mean((1, 2)), heard)[0, 1] < -0.7
    # The sheet's last row is that of "seen", and ends with a whole frame.
    whole = cv2.imread(str(out / "contact_sheet.png"))[-96:, -170:]
    assert np.argwhere((whole == (0, 0, 255)).all(axis=2))[:, 1].min() > 85
    assert prepare("crops", raw, "--out", out, "--workers", 1, "--keep-faceless") == 0
    assert len(list((out / "video").iterdir())) == 3
    assert prepare("crops", raw, "--out", out, "--face", "lfet") == 2
    assert "'lfet' names no face" in capsys.readouterr().err


@pytest.mark.slow
def test_landmarks_of_a_smaller_copy_are_refused_with_both_sizes(networks, tmp_path, capsys):
    save_video(tmp_path / "raw/a.mp4", [talking(0)] * 3)
    points = (landmarks(0, 0) * 0.66 + (120, 150)).round()
    command = "crops", tmp_path / "raw", "--landmarks", tmp_path, "--out", tmp_path / "out"
    save_pickle(tmp_path / "a.pkl", [points / 2] * 3)
    assert prepare(*command, "--workers", 1) == 1
    assert "240x240: they lie on no face; they would fit about 12" in capsys.readouterr().err
    save_pickle(tmp_path / "a.pkl", [points] * 3)
    assert prepare(*command, "--workers", 1) == 0


@pytest.mark.slow
def test_real_talkers_across_a_cut_and_side_by_side(networks, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    for name in ("shot_cut.mp4", "two_talkers.mp4"):
        (raw / name).symlink_to(shared(f"cases/{name}"))
    found, named = tmp_path / "found", tmp_path / "named"
    assert prepare("crops", raw, "--out", found, "--workers", 1) == 0
    assert prepare("crops", raw, "--out", named, "--workers", 1, "--face", "right") == 0
    assert np.array_equal(crops_of(found, "two_talkers"), crops_of(named, "two_talkers"))
    crops = crops_of(found, "shot_cut").astype(int)
    assert len(crops) == 75 and abs(crops - crops[0]).mean(axis=(1, 2)).max() < 15


def test_a_lone_talker_who_ends_with_nearly_still_lips_is_kept(networks):
    path = shared("data/grid_faces/video/s1_lbiq1s.mp4")
    faces = track_faces(FaceVideo(path), networks)
    speech = measure_speech(read_soundtrack(path, 16000), 75)
    assert set(choose_face(faces, speech).stretches) == {0}
