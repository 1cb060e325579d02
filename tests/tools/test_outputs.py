"""Where names can lead the outputs of `prepare` and `infer`, and writing files whole."""

import io
import os
import shutil
from contextlib import redirect_stderr

import pytest

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.atomic import atomic_file, write_lines
from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav

pytestmark = pytest.mark.slow

COMMANDS = {
    "prepare masked_set": "AUDIO --encoder ENCODER --layer 1 --valid-every 3",
    "prepare mel_conversion": "AUDIO --copy-audio --valid-every 4",
    "prepare stop_prediction sentences": "AUDIO --valid-every 3",
    "prepare stop_prediction segments": "AUDIO/lists/kaldi",
    "prepare stop_prediction libritts": "AUDIO --chapters AUDIO",
    "prepare vec2wav": "AUDIO --encoder mel --clusters 2 --valid-every 3",
    "infer masked_set": "DATA/train --checkpoint MODEL",
    "infer mel_conversion": "AUDIO --checkpoint MODEL --speaker 0 --mel-only",
    "infer stop_prediction": "AUDIO/ann/1/1.wav --checkpoint MODEL --threshold 0.01",
    "infer vec2wav resynthesize": "DATA --checkpoint MODEL",
}


@pytest.fixture(scope="module")
def audio(corpus, tmp_path_factory):
    """Six recordings, which are also a LibriTTS subset, and a Kaldi folder that names them."""
    folder = tmp_path_factory.mktemp("audio")
    names = [f"{speaker}/{n}/{n}" for speaker in ("ann", "bob") for n in (1, 2, 3)]
    for name, source in zip(names, sorted(corpus.glob("audio/*.wav"))):
        write_wav(folder / f"{name}.wav", read_audio(source, 16000)[:16000], 16000)
        table = (folder / name).with_name("{}_{}.book.tsv".format(*name.split("/")))
        table.write_text("s\tText.\tText.\ttrue\t0.2\t0.8\t20\n")
    kaldi = folder / "lists/kaldi"
    write_lines(kaldi / "wav.scp", [f"../{name} {folder / name}.wav" for name in names])
    write_lines(kaldi / "segments", [f"../../{name} ../{name} 0.2 0.8" for name in names])
    return folder


@pytest.fixture(scope="module")
def words(audio, fill_command):
    def fill(command, out, **own):
        target = out / "frames.npy" if command == "infer masked_set" else out
        words = fill_command(f"{command} {COMMANDS[command]}", **{"AUDIO": audio, **own})
        return [*words, "--out", str(target)]

    return fill


def visible(folder):
    """The files that a user, or a dataset, would take for results."""
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in names if ".fairseq-speech/" not in name)


def with_stderr(arguments):
    with redirect_stderr(io.StringIO()) as stderr:
        return main(arguments), stderr.getvalue()


@pytest.mark.parametrize(
    "command",
    [
        name
        for name in COMMANDS
        if "AUDIO" in COMMANDS[name] and name.split()[-1] not in ("segments", "libritts")
    ],
)
@pytest.mark.parametrize("odd", ["a\\..\\..\\b\t$(c)", "line\nbreak", "\udcff", "é" * 125])
def test_no_speaker_or_file_name_leads_out_or_to_a_traceback(command, odd, audio, words, tmp_path):
    source = shutil.copytree(audio, tmp_path / "audio")
    speakers = ("../../../escaped", tmp_path / "escaped")
    rows = [f"{name}/{n}/{n}\t{who}" for name, who in zip(("ann", "bob"), speakers) for n in "123"]
    write_lines(source / "transcripts.tsv", ["path\tspeaker", *rows])
    (source / odd).mkdir()
    for name in ("plain", odd):
        shutil.copy(source / "ann/1/1.wav", source / odd / f"{name}.wav")
    before, out = visible(tmp_path), tmp_path / "a/b/c/out"
    arguments = words(command, out, AUDIO=source)
    status, log = with_stderr([word.replace("ann/1/1", f"{odd}/{odd}") for word in arguments])
    assert (status == 0 and visible(out)) or (status and "fairseq-speech: error" in log), log
    assert [name for name in visible(tmp_path) if not name.startswith("a/b/c/out/")] == before


@pytest.mark.parametrize("command", ["prepare stop_prediction segments", "prepare masked_set"])
def test_no_split_leads_out(command, audio, tmp_path):
    flags = ["--out", str(tmp_path / "out"), "--split", "../x"]
    source = audio / "lists/kaldi" if command.endswith("segments") else audio
    assert main([*command.split(), str(source), *flags]) == 2
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("command", [*COMMANDS, "infer vec2wav convert"])
def test_help_has_an_example_and_a_wrong_path_one_line(command, words, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert f"fairseq-speech {command}" in " ".join(
        capsys.readouterr().out.split("example:")[1].split()
    )
    if command in COMMANDS:
        gone = dict.fromkeys(["AUDIO", "DATA"], tmp_path / "gone")
        status, log = with_stderr(words(command, tmp_path / "out", **gone))
        assert status == 1 and len(log.splitlines()) == 1 and "gone" in log


def test_writers_with_one_process_id_do_not_share_a_partial_file(tmp_path):
    target = tmp_path / ("é" * 125)
    with atomic_file(target) as first:
        first.write_text("first")
        write_lines(target, ["second"])
    assert target.read_text() == "first" and list(tmp_path.iterdir()) == [target]


def test_a_failure_that_the_disk_reports_late_keeps_the_old_file(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(28, os.strerror(28))

    write_lines(tmp_path / "a", ["old"])
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match=r"No space.*/a'"):
        write_lines(tmp_path / "a", ["new"])
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old\n"


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_misuse(device, capsys):
    words = ["infer", "masked_set", "a", "--checkpoint", "b", "--out", "c", "--device", device]
    assert main(words) == 2
    assert f"cannot use '{device}'" in capsys.readouterr().err
