"""An option that has no effect says so, and one that has an effect does not."""

import re
import shlex
import shutil
from argparse import Namespace

import numpy as np
import pytest

from fairseq_speech_ext import load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.training.checkpoint import load_task_and_model
from tests.av_hubert.clips import Clips
from tests.continuing import continuing
from tests.support import CHECKOUT

STORED = CHECKOUT / "tests/stored/checkpoint1-pack1"
CTC = "infer av_hubert_pretraining --checkpoint av_hubert_ctc.pt"
SEQ2SEQ = "infer av_hubert_pretraining --checkpoint av_hubert_seq2seq.pt"
MEL = "infer mel_conversion a.wav --checkpoint stargan_v2_vc.pt --speaker 0 --out mels --mel-only"
SETS = "infer masked_set frames.npy --checkpoint set_expander.pt --out new.npy --count 1"


def unused(log):
    return " ".join(re.findall(r"(\S+) ha(?:s|ve) no effect", log))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    for path in STORED.glob("*/*/checkpoint_last.pt"):
        shutil.copy(path, folder / f"{path.parent.name}.pt")
    noise = np.random.default_rng(0).normal(0, 0.1, 3200)
    write_wav(folder / "a.wav", noise, 16000)
    np.save(folder / "frames.npy", np.ones((3, load_model(folder / "set_expander.pt").width), "f4"))
    (folder / "clips").mkdir()
    Clips(folder / "clips").write(9, 9)
    (folder / "clips/train.wrd").unlink()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{CTC} a.wav --split test --max-tokens 9 --bleu", "--split --max-tokens --bleu"),
        (f"{CTC} a.wav --lenpen 2", "--lenpen"),
        (f"{SEQ2SEQ} a.wav --beam 1", ""),
        (f"{SEQ2SEQ} a.wav --beam 1 --features a.npy", "--beam"),
        (f"{CTC} clips --split train --out decoded --bleu", "--bleu"),
        (f"{MEL} --seed 2", ""),
        (f"{MEL} --seed 2 --reference a.wav --vocoder absent", "--vocoder --seed"),
        (f"{SETS} --seed 2", ""),
        (f"{SETS} --neighbours 2 --loudness none --layer 2", "--neighbours --loudness --layer"),
    ],
)
def test_in_infer(folder, command, expected, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    assert main(shlex.split(command)) == 0
    assert unused(capsys.readouterr().err) == expected


def test_before_any_work(tmp_path, capsys):
    def warned(command, status):
        assert main(shlex.split(command)) == status
        return unused(capsys.readouterr().err)

    # They stop at the missing input, after they have looked at their options.
    absent = tmp_path / "absent"
    clusters = f"prepare av_hubert_pretraining clusters {absent} --centroids {absent}"
    assert warned(f"{clusters} --clusters 3 --seed 2", 1) == "--clusters --seed"
    resynthesis = f"infer vec2wav resynthesize {absent} --checkpoint {absent} --out {absent}"
    assert warned(f"{resynthesis} shuffle=false", 1) == "shuffle"
    assert warned("prepare stop_prediction sentences a --out b on_error=skip", 2) == "on_error"


@pytest.mark.parametrize(("path", "weight"), [("lm.pt", 0), (None, 0.5)])
def test_half_a_language_model(folder, path, weight):
    task, model = load_task_and_model(folder / "av_hubert_seq2seq.pt")
    with pytest.raises(ValueError, match="--lm-path and --lm-weight"):
        task.build_generator([model], Namespace(lm_path=path, lm_weight=weight))


@pytest.mark.slow
def test_in_training(tmp_path, caplog):
    flags = "--task av_hubert_pretraining --arch av_hubert_tiny --noise-wav noise --noise-num 2"
    continuing(flags, tmp_path, tmp_path / "checkpoint_last.pt")
    assert sorted(set(unused(caplog.text).split())) == ["noise_num", "noise_wav"]
