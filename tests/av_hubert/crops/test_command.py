"""`prepare av_hubert_pretraining crops`, from landmarks, so that no face model is needed."""

import os

import cv2
import numpy as np
import pytest
import soundfile

from fairseq_speech_ext.av_hubert.crops import face_video
from tests.av_hubert.commands import prepare, visible
from tests.av_hubert.crops.faces import (
    crops_of,
    dot,
    landmarks,
    save_pickle,
    save_video,
    syllables,
    table,
    voice,
)

NOISE = np.random.default_rng(0).integers(-9000, 9000, 16 * 16000, np.int16)
STILL = [landmarks()] * 5


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def crop(raw, out, tmp_path):
    (tmp_path / "points").mkdir()
    fixed = (raw, "--landmarks", tmp_path / "points", "--landmarks-size", 160, 160, "--workers", 1)
    return lambda *options, out=out: prepare("crops", *fixed, "--out", out, *options)


@pytest.fixture
def add(raw, tmp_path):
    def add(utt_id, shapes=STILL, text="Say it"):
        sound = NOISE[sum(utt_id.encode()) :]
        save_video(raw / f"{utt_id}.mp4", [dot()] * len(shapes), sound[: 640 * len(shapes)])
        save_pickle(tmp_path / f"points/{utt_id}.pkl", list(shapes))
        (raw / f"{utt_id}.txt").write_text(text)

    return add


def centres(crops):
    return np.array([np.argwhere(crop > 128).mean(axis=0) for crop in crops])


def test_the_crop_follows_the_mouth_also_across_a_gap(crop, raw, out, tmp_path, capsys):
    xs = range(50, 110, 3)
    save_video(raw / "a.mp4", [dot(x) for x in xs])
    save_pickle(tmp_path / "points/a.pkl", [None if 55 < x < 90 else landmarks(x) for x in xs])
    assert crop() == 0
    assert abs(centres(crops_of(out, "a")) - 48).max() < 1
    row = table(out / "crops.tsv")["a"]
    assert (row["frames"], row["frames_with_face"], row["longest_gap"]) == ("20", "8", "12")
    assert row["notes"] == "no face for over 0.4 s; no sound"
    assert "no face for over 0.4 s: 1 of 1 clips, such as a" in capsys.readouterr().err
    assert cv2.imread(str(out / "contact_sheet.png"))[-48, 48:960:96].min() > 200


@pytest.mark.parametrize("fps", [15, 30, 60])
def test_any_rate_becomes_25_fps_with_the_sound_in_step(crop, raw, out, tmp_path, fps):
    """The dot moves all the time. It and the sound both come on at 0.4 s."""
    xs, tone = [50 + 60 * n // fps for n in range(fps)], 9000 * np.sin(np.arange(44100) / 9)
    tone[:17640] = 0
    pictures = [dot(x, level=255 if n >= 0.4 * fps else 60) for n, x in enumerate(xs)]
    save_video(raw / "a.mp4", pictures, np.int16([tone, tone]), fps, 44100)
    np.save(tmp_path / "points/a.npy", np.float32([landmarks(x) for x in xs]))
    assert crop() == 0
    crops, (sound, rate) = crops_of(out, "a"), soundfile.read(out / "audio/a.wav")
    assert (crops[:, 48, 48] > 128).tolist() == [False] * 10 + [True] * 15
    assert abs(centres(crops[10:]) - 48).max() < 1
    assert (rate, sound.shape) == (16000, (16000,)) and abs(np.argmax(sound > 0.05) - 6400) < 4


@pytest.mark.parametrize("stored", ["whole", "pieces", "talk"])
def test_a_long_talk_is_cut_with_its_sound(crop, raw, out, tmp_path, monkeypatch, stored):
    monkeypatch.setattr(face_video, "_KEPT_BYTES", 200_000)  # so that it is decoded twice
    name, spans = "pretrain/T/a_1", [(0, 10), (10, 25), (25, 40)]
    save_video(raw / f"{name}.mp4", [dot(level=12 + 6 * n) for n in range(40)], NOISE[: 640 * 40])
    rows = "WORD START END ASDSCORE\nA 0 0.1 1\nB 0.7 0.75 1\nC 1.25 1.5 1\n"
    (raw / f"{name}.txt").write_text(f"Text: A B C\nConf: 4\n\n{rows}")
    shapes = [None if 10 <= n < 25 else landmarks() for n in range(40)]
    pieces = {f"a_1_{n}": shapes[first:end] for n, (first, end) in enumerate(spans)}
    files = {
        "whole": {name: shapes},
        "pieces": {f"short-pretrain/T/{key}": value for key, value in pieces.items()},
        "talk": {"pretrain/T": {**pieces, "a_1_1": []}},
    }
    for key, value in files[stored].items():
        save_pickle(tmp_path / f"points/{key}.pkl", value)
    assert crop("--max-seconds", 1) == 0
    texts = {key: row["text"] for key, row in table(out / "transcripts.tsv").items()}
    assert texts == {f"{name}_0": "a", f"{name}_2": "c"}
    for utt_id, (first, end) in zip(texts, spans[::2]):
        assert abs(crops_of(out, utt_id)[:, 48, 48] - 12 - 6 * np.arange(first, end)).max() < 6
        sound, _ = soundfile.read(out / f"audio/{utt_id}.wav", dtype="int16")
        assert np.array_equal(sound, NOISE[640 * first : 640 * end])


def test_manifests_takes_the_result_and_keeps_lrs3s_test_set_apart(add, crop, out, tmp_path):
    for utt_id in ("test/T/1", "trainval/U/1", "trainval/U/2"):
        add(utt_id, text='Text:  "SO" IT IS\nConf: 4')
    assert crop() == 0
    (held_out := tmp_path / "valid.id").write_text("trainval/U/2")
    assert prepare("manifests", out, "--out", tmp_path / "data", "--valid-ids", held_out) == 0
    for split, utt_id in {"test": "test/T/1", "train": "trainval/U/1"}.items():
        rows = (tmp_path / f"data/{split}.tsv").read_text().splitlines()[1:]
        assert rows == [f"{utt_id}\tvideo/{utt_id}.mp4\taudio/{utt_id}.wav\t5\t3200"]
    assert (tmp_path / "data/test.wrd").read_text() == '"so" it is\n'


def test_new_landmarks_and_options_are_noticed(add, crop, out, tmp_path, capsys):
    for utt_id in "abc":
        add(utt_id)
    assert crop() == 0
    save_pickle(tmp_path / "points/c.pkl", [None] * 5)
    assert crop() == 0 and "1 done now, 2 done earlier" in capsys.readouterr().err
    assert not (out / "video/c.mp4").exists() and list(table(out / "transcripts.tsv")) == ["a", "b"]
    assert crop("--keep-faceless") == 0
    assert abs(centres(crops_of(out, "c")) - (66, 48)).max() < 1  # 160 pixels shrunk to 96


def test_crops_outlive_wrong_landmarks_and_their_raw_video(add, crop, raw, out, tmp_path):
    for utt_id in "ab":
        add(utt_id)
    assert crop() == 0
    before = visible(out)
    assert crop("--landmarks", raw) == 1 and visible(out) == before
    (raw / "a.mp4").unlink()
    assert crop() == 0 and list(table(out / "transcripts.tsv")) == ["b"]
    assert all(visible(out)[name] == data for name, data in before.items() if name.stem in "ab")


def test_a_corrected_transcript_stays(add, crop, out, capsys):
    add("a")
    assert crop() == 0
    corrected = (out / "transcripts.tsv").read_text().replace("Say", "Sing")
    (out / "transcripts.tsv").write_text(corrected)
    assert crop() == 2 and "transcripts.tsv: was changed" in capsys.readouterr().err
    assert (out / "transcripts.tsv").read_text() == corrected


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_landmarks_load_from_every_pickle_protocol(add, crop, out, tmp_path, protocol):
    add("a")
    shapes = [landmarks(), np.zeros((68, 2)), np.full((68, 2), np.nan), landmarks().tolist()]
    save_pickle(tmp_path / "points/a.pkl", shapes, protocol)
    assert crop() == 0 and table(out / "crops.tsv")["a"]["frames_with_face"] == "2"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (os.getcwd, "getcwd, which could run code"),
        (np.array(["a"] * 5), "an array of <U1"),
        ([landmarks()] * 9, "has landmarks for 9 frames, but the video has 5"),
        ([landmarks()[:5]] * 5, "frame 0 has the shape [5, 2]"),
        (["left"] * 5, "frame 0 holds no numbers"),
        (7, "holds one int"),
        ({"b": []}, "item 'a': has no landmarks"),
    ],
)
def test_bad_landmarks_are_named(add, crop, tmp_path, capsys, value, message):
    add("a")
    save_pickle(tmp_path / "points/a.pkl", value)
    assert crop() == 1
    assert message in (printed := capsys.readouterr().err) and "a.pkl" in printed


def test_numpys_file_of_a_list_with_none_is_read_but_runs_no_code(add, crop, out, tmp_path, capsys):
    add("a")
    (tmp_path / "points/a.pkl").unlink()
    np.save(tmp_path / "points/a.npy", np.array([None, *STILL[1:]], object))
    assert crop() == 0 and table(out / "crops.tsv")["a"]["frames_with_face"] == "4"
    np.save(tmp_path / "points/a.npy", np.array([os.getcwd] * 5, object))
    assert crop() == 1 and "getcwd, which could run code" in capsys.readouterr().err


def test_landmarks_of_a_larger_copy_need_its_size(add, crop, out, capsys):
    add("a", [3 * landmarks() + 1] * 5)
    assert crop() == 1
    assert "do not fit frames of 160x160: the mouth reaches 241,331" in capsys.readouterr().err
    assert crop("--landmarks-size", 480, 480) == 0
    assert abs(centres(crops_of(out, "a")) - 48).max() < 1


def test_a_blank_crop_is_never_written(crop, raw, out, tmp_path):
    for name, blank in {"brief": 3, "long": 13}.items():
        save_video(raw / f"{name}.mp4", [dot(level=0)] * blank + [dot()] * 20)
        save_pickle(tmp_path / f"points/{name}.pkl", [landmarks()] * (blank + 20))
    assert crop() == 0
    assert crops_of(out, "brief")[:, 48, 48].min() > 200 and not (out / "video/long.mp4").exists()
    notes = [row["notes"] for row in table(out / "crops.tsv").values()]
    assert "repeat a neighbour's crop" in notes[0] and "blank" in notes[1]


@pytest.fixture
def edited(crop, raw, tmp_path):
    """Four sentences of 2 s. The third is in a shot of its own, and the last has a cut in it."""
    shots = [(100, 0), (50, 80), (25, 0), (25, 80)]
    pictures = [dot() | np.uint8(ground) for count, ground in shots for _ in range(count)]
    save_video(raw / "a.mp4", pictures, voice(np.concatenate([syllables(n, 50) for n in range(4)])))
    save_pickle(tmp_path / "points/a.pkl", [landmarks()] * 200)


def spans(out):
    rows = table(out / "crops.tsv").values()
    return [
        (int(row["first_frame"]), int(row["frames"]), "left out" in row["notes"]) for row in rows
    ]


def test_without_text_a_video_is_cut_at_shots_and_pauses(edited, crop, raw, out):
    assert crop() == 0 and spans(out) == [(0, 200, False)]
    assert crop("--max-seconds", 3) == 0
    starts, lengths, left_out = zip(*spans(out))
    assert abs(starts[1] - 50) < 4 and starts[2:] == (100, 150, 175) and sum(lengths) == 200
    assert not any(left_out)
    (raw / "a.txt").write_text("text without times")
    assert crop("--max-seconds", 3) == 0 and spans(out) == [(0, 200, False)]


def test_subtitles_give_clips_with_text_within_shots(edited, crop, raw, out, tmp_path):
    cues = [(0, 2, "one"), (2, 4.3, "<i>two</i>"), (4.3, 6, "three"), (6, 8, "four")]
    lines = (f"00:0{start:.3f} --> 00:0{end:.3f}\n{text}\n\n" for start, end, text in cues)
    (raw / "a.en.vtt").write_text("WEBVTT\n\n" + "".join(lines))

    def texts():
        return [row["text"] for row in table(out / "transcripts.tsv").values()]

    assert crop() == 0 and texts() == ["one two three four"]
    assert crop("--max-seconds", 5) == 0 and texts() == ["one two", "three"]
    assert spans(out) == [(0, 100, False), (108, 42, False), (150, 50, True)]
    assert crop("--max-seconds", 2) == 0 and texts() == ["one", "two", "three"]
    assert prepare("manifests", out, "--out", tmp_path / "data", "--split", "train") == 0
    assert (tmp_path / "data/train.wrd").read_text() == "one\ntwo\nthree\n"
