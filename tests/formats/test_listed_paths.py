"""Every list of paths finds names in either Unicode form, and says where its paths start."""

import pytest

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.formats.kaldi.table import KaldiTable
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from tests.av_hubert.clips import Clips, random_samples


def mel_list(files, name):
    files.text("Data/train_list.txt", [f"{name}|0"])
    return load_dataset("mel_conversion", files.folder / "Data", "train")[0]


def manifest(files, name):
    files.text("Data/train.tsv", [".", f"a\t\t{name}\t10\t6400"])
    return Clips(files.folder / "Data").load(labels=[], modalities="audio")[0]


def noise_list(files, name):
    files.text("Data/train.tsv", [name])
    return files.write(10).load(noise_wav=files.folder / "Data", noise_prob=1)[0]


def wav_scp(files, name):
    files.text("Data/wav.scp", [f"a {name}"])
    return WavScp(files.folder / "Data/wav.scp").read(0, 16000)


@pytest.mark.parametrize("read", [mel_list, manifest, noise_list, wav_scp])
def test_a_relative_path(read, tmp_path, monkeypatch):
    files, name = Clips(tmp_path), "./Data/zo\xeb/caf\xe9.wav"
    (tmp_path / "Data/zo\xeb").mkdir(parents=True)
    files.wav("Data/zo\xeb/cafe\u0301.wav", random_samples(6400))
    monkeypatch.chdir(tmp_path)
    assert len(read(files, name))
    monkeypatch.chdir(elsewhere := tmp_path / "Data/zo\xeb")
    with pytest.raises(DataError) as caught:
        read(files, name)
    assert f"start at the working directory, {elsewhere}" in caught.value.fix
    assert caught.value.line


def test_kaldi_keys_match_in_either_form(tmp_path):
    Clips(tmp_path).text("a", ["b 1", "e\u0301 2", "\xe8 3"])
    Clips(tmp_path).text("b", ["\xe9 2", "b 1"])
    assert KaldiTable(tmp_path / "b").find(KaldiTable(tmp_path / "a").keys).tolist() == [1, 0, -1]
