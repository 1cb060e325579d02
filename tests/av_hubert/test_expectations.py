"""All commands agree on frame rate, on uncropped video, and on where a video's sound starts."""

import re
import shlex
import shutil
from fractions import Fraction

import numpy as np
import pytest
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.av_hubert.data.expectations import examine_video
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.video.frames import video_info
from tests.av_hubert.clips import TASK, Clips, whole_batch
from tests.av_hubert.commands import infer, prepare
from tests.av_hubert.published import fine_tuned_state, save
from tests.formats.video.files import flash_and_beep, steady
from tests.support import assert_same, shared

VARIABLE = steady(30, 0.8) + [Fraction(4, 5) + time for time in steady(20, 0.8)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, subword_data):
    return save(fine_tuned_state(subword_data), tmp_path_factory.mktemp("model") / "tuned.pt")


def one_clip(folder, times, side=96):
    """A data folder whose wav is right, and whose manifest counts the video's frames."""
    clips = Clips(folder).write(40)
    flash_and_beep(folder / "0.mp4", times, side=side)
    clips.text("train.tsv", [folder, f"u0\t0.mp4\t0.wav\t{len(times)}\t25600"])
    for name in ("train.km", "dict.km.txt"):
        (folder / name).unlink()
    return clips


def commands(folder, checkpoint):
    (corpus := folder / "corpus").mkdir()
    shutil.copy(folder / "0.mp4", corpus / "a.mp4")
    shutil.copy(folder / "0.mp4", corpus / "b.mp4")
    out, split = f"--out={folder}/out", ("--split", "train")
    yield main(["check", TASK, str(folder), *split])
    yield main(["pack", TASK, str(folder), *split, f"--out={folder}/pack", "--workers=1"])
    yield prepare("manifests", corpus, "--valid-every=2", f"--out={folder}/manifests")
    yield prepare("features", folder, *split, f"--out={folder}/features")
    yield prepare("clusters", folder, *split, "--clusters=3")
    yield infer(folder, checkpoint, *split, out, "--beam=1")
    yield infer(folder / "0.mp4", checkpoint, "--beam=1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "cause"),
    [(steady(30), "has 30 frames a second"), (VARIABLE, "has a variable frame rate .* 0.16 s out")],
)
def test_a_wrong_rate_is_an_error_everywhere(tmp_path, checkpoint, capsys, times, cause):
    clips, message = one_clip(tmp_path, times), rf"\.mp4: {cause}.*`ffmpeg -i .* -vf fps=25 "
    for status in commands(tmp_path, checkpoint):
        text = "".join(capsys.readouterr())
        assert status == 1 and re.search(message, text), text
        assert ".wav" not in text and "skip_verify" not in text
    with pytest.raises(DataError, match=message):
        clips.load_transcripts()[0]
    with pytest.raises(DataError, match=message):
        load_model(checkpoint).embed(video=tmp_path / "0.mp4")


@pytest.mark.slow
def test_whole_faces_get_a_warning_everywhere(tmp_path, checkpoint, capsys):
    clips = one_clip(tmp_path, steady(25), side=144)
    for status in commands(tmp_path, checkpoint):
        text = "".join(capsys.readouterr())
        assert status == 0 and "144x144, so it looks uncropped" in text, text
    dataset = clips.load_transcripts(pack_dir=tmp_path / "pack")
    assert_same(dataset[0], dataset[0])
    assert capsys.readouterr().err.count("looks uncropped") == 1


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([time + Fraction(n % 3, 200) for n, time in enumerate(steady(25))], None),
        (steady(25)[:9] + steady(25)[10:], None),
        (steady(25)[:9] + steady(25)[11:], "variable frame rate"),
        (steady(30)[:3], "has 30 frames"),
        (steady(Fraction(249, 10)), None),
        (steady(Fraction(249, 10), 20), "has 24.9 frames"),
    ],
    ids=["jitter", "one dropped", "two dropped", "short", "slow", "slow and long"],
)
def test_frames_may_be_a_little_out_of_step(tmp_path, times, cause):
    path = flash_and_beep(tmp_path / "it's $a; -b.mp4", times)
    if cause is None:
        assert examine_video(path, video_info(path), 88) == {}
        return
    with pytest.raises(DataError, match=cause) as caught:
        examine_video(path, video_info(path), 88)
    assert shlex.split(caught.value.fix.split("`")[1])[2] == str(path)


@pytest.mark.parametrize(
    ("name", "cause"), [("30_fps", "has 30 frames"), ("variable_frame_rate", "1.20 s out of step")]
)
def test_real_clips_at_wrong_rates_are_named(name, cause):
    path = shared(f"cases/{name}.mp4")
    with pytest.raises(DataError, match=cause):
        examine_video(path, video_info(path), 88)


def test_late_sound_is_in_step_whether_extracted_or_listed(tmp_path, capsys):
    (corpus := tmp_path / "corpus").mkdir()
    for name in "ab":
        flash_and_beep(
            corpus / f"{name}.mkv", codecs=("mpeg4", "pcm_s16le"), sound=[(0.3, 1.6)], side=96
        )
    assert prepare("manifests", corpus, "--valid-every=2", "--out", tmp_path) == 0
    samples = wavfile.read(tmp_path / "audio/a.wav")[1]
    assert len(samples) == 25600 and np.flatnonzero(samples)[0] == 6401
    clips = Clips(tmp_path)
    extracted = whole_batch(clips.load(labels=[]))
    clips.edit("train.tsv", lambda text: re.sub(rb"\t(\S+mkv)\t\S+wav", rb"\t\1\t\1", text))
    assert b".wav" not in (tmp_path / "train.tsv").read_bytes()
    assert_same(whole_batch(clips.load(labels=[])), extracted)
    capsys.readouterr()
    assert main(["check", TASK, str(tmp_path), "--split=train", "--workers=1"]) == 0
    assert "the manifest says" not in capsys.readouterr().out
