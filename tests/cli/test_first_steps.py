"""The mistakes of a first day get a message that helps."""

import shutil

import numpy as np
import pytest

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.video.frames import write_grey_video
from tests.miniature import write_miniature

AV = "av_hubert_pretraining"


def said(capsys, *words, status):
    assert main(list(map(str, words))) == status
    return "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "step",
    [f"{AV} manifests", "mel_conversion", "stop_prediction sentences", "vec2wav --encoder mel"],
)
def test_prepare_names_every_bad_file(step, corpus, tmp_path, capsys):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    bad = sorted(copy.glob("audio/*.wav"))[3::20]
    for path in bad:
        path.write_bytes(b"")
    output = said(capsys, "prepare", *step.split(), copy, "--out", tmp_path / "data", status=1)
    assert len(bad) == 2 and all(path.name in output for path in bad)


def test_a_corpus_is_told_from_a_data_folder(corpus, tmp_path, capsys):
    assert "holds no split of this task" in said(capsys, "check", AV, corpus, status=1)
    assert "no such folder" in said(capsys, "check", AV, tmp_path / "none", status=1)
    assert "prepare" in said(capsys, "pack", AV, corpus, "--out", tmp_path, status=1)


def test_a_wrong_split_suggests_the_right_one(miniatures, capsys):
    words = "bench", AV, miniatures(AV).data, "--split", "val"
    assert "Did you mean 'valid'?" in said(capsys, *words, status=1)


def test_check_warns_of_uncropped_video(tmp_path, capsys):
    frames = write_miniature(AV, tmp_path).load().size(0)
    write_grey_video(tmp_path / "video/train00.mp4", np.zeros((frames, 288, 360), np.uint8), 25)
    assert "360x288, so it looks uncropped" in said(capsys, "check", AV, tmp_path, status=1)
