"""All commands agree on frame rate, on uncropped video, and on where a video's sound starts."""

import re
import shlex
import shutil
from fractions import Fraction

import numpy as np
import pytest
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.av_hubert.config import AVHubertTaskConfig
from fairseq_speech_ext.av_hubert.data.expectations import require_usable_video
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.video.frames import video_info
from tests.av_hubert.clips import TASK, Clips, random_samples, whole_batch, write_video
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
    write_video(corpus / "b.mp4", 5)
    out, split = f"--out={folder}/out", ("--split", "train")
    yield main(["check", TASK, str(folder), *split])
    yield main(["pack", TASK, str(folder), *split, f"--out={folder}/pack", "--workers=1"])
    yield prepare("manifests", corpus, "--valid-every=2", f"--out={folder}/manifests")
    yield prepare("features", folder, *split, out, "--checkpoint", checkpoint, "--layer=1")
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
def test_whole_faces_are_an_error_everywhere_unless_allowed(tmp_path, checkpoint, capsys):
    clips, message = (
        one_clip(tmp_path, steady(25), side=144),
        "144x144, so it looks uncropped.*crops'",
    )
    for status in commands(tmp_path, checkpoint):
        text = "".join(capsys.readouterr())
        assert status == 1 and re.search(message, text), text
    with pytest.raises(DataError, match=message):
        clips.load_transcripts()[0]
    assert len(clips.load_transcripts(allow_uncropped=True)[0]["video_source"]) == 40
    assert (
        prepare("manifests", tmp_path / "corpus", "--out", tmp_path / "m", "--allow-uncropped") == 0
    )


def test_a_wav_half_a_second_shorter_than_its_video_is_a_bad_row(clips, tmp_path_factory, capsys):
    clips.write(75, 9).wav("0.wav", random_samples(640 * 75 - 8000))
    with pytest.raises(DataError, match=r"train.tsv:2: .*0.wav: lasts 62 frames"):
        clips.load()[0]
    assert len(clips.load(skip_verify=True)[0]["audio_source"]) == 75
    command = "manifests", clips.folder, "--out", tmp_path_factory.mktemp("out")
    assert prepare(*command) == 1 and "3.00 s and its audio 2.50 s" in capsys.readouterr().err
    assert prepare(*command, "--skip-verify") == 0


def test_labels_at_another_rate_are_an_error_that_names_it(clips):
    clips.write(*[10] * 8).frame_labels("km", [10] + [20] * 7)
    with pytest.raises(DataError, match=r"train.km:2: .*7 of 8 lines .* 50 labels a second"):
        clips.load()


def test_labels_of_more_clusters_than_the_dictionary_has_are_an_error(clips):
    clips.write(5).text("dict.km.txt", ["0 1", "1 1", "2 1"])
    with pytest.raises(DataError, match=r"train.km:1: '3' is not in the dictionary"):
        clips.load()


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
    path = flash_and_beep(tmp_path / "it's $a; -b.mp4", times, side=96)
    if cause is None:
        require_usable_video(path, video_info(path), AVHubertTaskConfig())
        return
    with pytest.raises(DataError, match=cause) as caught:
        require_usable_video(path, video_info(path), AVHubertTaskConfig())
    assert shlex.split(caught.value.fix.split("`")[1])[2] == str(path)


@pytest.mark.parametrize(
    ("name", "cause"), [("30_fps", "has 30 frames"), ("variable_frame_rate", "1.20 s out of step")]
)
def test_real_clips_at_wrong_rates_are_named(name, cause):
    path = shared(f"cases/{name}.mp4")
    with pytest.raises(DataError, match=cause):
        require_usable_video(path, video_info(path), AVHubertTaskConfig())


def test_late_sound_is_in_step_whether_extracted_or_listed(tmp_path, capsys):
    (corpus := tmp_path / "corpus").mkdir()
    for name, side in {"a": 96, "b": 100}.items():
        flash_and_beep(
            corpus / f"{name}.mkv", codecs=("mpeg4", "pcm_s16le"), sound=[(0.3, 1.6)], side=side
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
