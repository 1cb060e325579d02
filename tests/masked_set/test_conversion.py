"""kNN-VC, from files to files."""

import os
import re
import shutil

import numpy as np
import pyloudnorm
import pytest
import soundfile
import torch
from scipy.spatial.distance import cdist

from fairseq_speech_ext import load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.masked_set.model import matching
from fairseq_speech_ext.masked_set.tools import convert
from fairseq_speech_ext.pretrained.hifi_gan import HifiGan, load_hifi_gan
from fairseq_speech_ext.pretrained.speech_encoder import SpeechEncoder
from recipes.masked_set.demo import write_random_wavlm
from tests.golden import Golden, weights
from tests.support import CHECKOUT

pytestmark = pytest.mark.slow

pytest.importorskip("transformers", reason="needs the extra 'encoder'")
STORED = CHECKOUT / "tests/stored/checkpoint1-pack1/masked_set/set_expander/checkpoint_last.pt"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An encoder and a vocoder as wide as the first release's stored expander."""
    folder, width = tmp_path_factory.mktemp("models"), load_model(STORED).width
    sizes = {"hidden_size": width, "num_attention_heads": 1, "num_conv_pos_embedding_groups": 1}
    write_random_wavlm(folder / "wavlm", feat_extract_norm="layer", **sizes)
    for name, taken in ("vocoder.pt", width), ("wide.pt", width + 1):
        stored = HifiGan(taken, 8, 16, [10, 8, 2, 2], [3]).state_dict()
        shapes = {key: values.shape for key, values in stored.items()}
        torch.save({"generator": weights(shapes)}, folder / name)
    return folder


@pytest.fixture
def infer(models, corpus, tmp_path, monkeypatch):
    """Runs the command in a folder with voice.wav, speech/a.wav and speech/deep/b.wav."""
    monkeypatch.chdir(tmp_path)
    os.makedirs("speech/deep")
    names = "voice.wav", "speech/a.wav", "speech/deep/b.wav"
    for name, source in zip(names, sorted(corpus.glob("audio/*.wav"))):
        shutil.copy(source, name)
    fixed = ["--encoder", models / "wavlm", "--layer", 2, "--vocoder", models / "vocoder.pt"]
    return lambda words: main(["infer", "masked_set", *map(str, fixed), *words.split()])


def read(path):
    samples, rate = soundfile.read(path)
    assert rate == 16000
    return samples


def by_hand(models, source, pool, neighbours=4):
    rows = cdist(source, pool, "cosine").argsort(axis=1)[:, :neighbours]
    return load_hifi_gan(models / "vocoder.pt")(torch.tensor(pool[rows].mean(axis=1))).numpy()


@pytest.mark.parametrize("block, count", [(3, 4), (7, 1), (100, 4), (16, 50)])
def test_blocks_find_what_one_table_of_distances_finds(monkeypatch, block, count):
    monkeypatch.setattr(matching, "_BLOCK_FRAMES", block)
    rng = np.random.default_rng(1)
    frames, pool = rng.normal(size=(20, 5)), rng.normal(size=(50, 5)) * rng.random((50, 1))
    found = matching.nearest_neighbours(torch.tensor(frames), torch.tensor(pool), count)
    assert np.array_equal(found, cdist(frames, pool, "cosine").argsort(axis=1)[:, :count])


def test_the_command_gives_knn_vcs_audio_from_its_files(tmp_path, monkeypatch):
    golden = Golden("knn_vc")
    monkeypatch.chdir(tmp_path)
    wavlm, hifigan = golden.spec["wavlm"], golden.spec["hifigan"]
    torch.save({"cfg": wavlm["cfg"], "model": weights(wavlm["shapes"], wavlm["G"])}, "WavLM.pt")
    torch.save({"generator": weights(hifigan["shapes"], hifigan["G"])}, "g.pt")
    soundfile.write("source.wav", golden["source"].numpy(), 16000)
    for number in "01":  # trimmed as the original trims them
        start, stop = golden.spec["trimming"]["cases"][f"reference.{number}"]["kept"]
        soundfile.write(f"{number}.wav", golden[f"reference.{number}"][start:stop].numpy(), 16000)
    words = "infer masked_set 0.wav 1.wav --source source.wav --encoder WavLM.pt --vocoder g.pt"
    for name, flags in ("audio", []), ("audio_raw", ["--loudness", "none"]):
        assert main([*words.split(), "--out", "out.wav", *flags]) == 0
        tolerance = golden.spec["tolerance"]["audio_atol"]
        np.testing.assert_allclose(read("out.wav"), golden[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_checkpoint_adds_frames_and_keeps_its_normalisation(infer, models, capsys, normalize):
    state = torch.load(STORED)
    state["task_state"]["extraction"] = {"encoder": "wavlm", "layer": 2, "normalize": normalize}
    torch.save(state, "c.pt")
    options = "--checkpoint c.pt --seed 3 --neighbours 2 --loudness none"
    words = f"voice.wav --source speech/a.wav --out a.wav {options}"
    if normalize:
        assert infer(words) == 2 and "add --allow-normalized" in capsys.readouterr().err
    assert infer(words + " --allow-normalized" * normalize) == 0
    encode = SpeechEncoder(models / "wavlm", 2, normalize=normalize).encode_file
    real = encode("voice.wav")
    pool = np.concatenate([real, load_model(STORED).expand(real, 15000, seed=3)])
    expected = by_hand(models, encode("speech/a.wav"), pool, 2)
    np.testing.assert_allclose(read("a.wav"), expected, atol=1e-5)


def test_prepared_features_stand_in_for_audio_with_their_own_settings(infer, models, capsys):
    for out, flag in ("old", "--normalize"), ("new", "--no-normalize"):
        words = f"prepare masked_set speech --split x --layer 2 {flag} --out {out} --encoder"
        assert main([*words.split(), str(models / "wavlm")]) == 0
    assert (
        infer("old/x/a.npy --source voice.wav --out a.wav --loudness none --allow-normalized") == 0
    )
    source = SpeechEncoder(models / "wavlm", 2, normalize=True).encode_file("voice.wav")
    expected = by_hand(models, source, np.load("old/x/a.npy").astype(np.float32))
    np.testing.assert_allclose(read("a.wav"), expected, atol=1e-5)
    assert infer("old/x new/x --source voice.wav --out b.wav") == 1
    assert "does not have the normalize of" in capsys.readouterr().err


def test_chunks_lose_and_shift_nothing(infer, monkeypatch):
    """With attention off, the encoder sees no further than its context."""
    attention = pytest.importorskip("transformers.models.wavlm.modeling_wavlm").WavLMAttention
    monkeypatch.setattr(attention, "forward", lambda self, x, **_: (0 * x, None, None))
    soundfile.write("long.flac", np.tile(read("speech/a.wav"), 9)[:250_001], 22050)
    assert infer("voice.wav --source long.flac --out whole.wav") == 0
    monkeypatch.setattr(convert, "_CHUNK_FRAMES", 60)
    monkeypatch.setattr(convert, "_ENCODER_CONTEXT", 10)
    assert infer("voice.wav --source long.flac --out chunks.wav") == 0
    assert len(read("whole.wav")) > 3 * 60 * 320
    np.testing.assert_allclose(read("chunks.wav"), read("whole.wav"), atol=1e-5)


def test_folders_and_lists_give_what_single_files_give(infer, tmp_path, capsys):
    assert infer("voice.wav --source speech/deep/b.wav --out b.wav") == 0
    assert infer("speech --source voice.wav --out back.wav") == 0
    (tmp_path / "pairs.tsv").write_text(
        "source\treference\tname\nspeech/deep/b.wav\tvoice.wav\tb\nvoice.wav\tspeech\tback\n"
    )
    assert infer("--source pairs.tsv --out listed") == 0
    write_wav("speech/short.wav", np.zeros(399), 16000)
    assert infer("voice.wav --source speech --out all") == 1
    error = capsys.readouterr().err
    assert "1 of 3 recordings failed" in error and "short.wav: has 399 samples" in error
    for many, single in ("all/deep/b", "b"), ("listed/b", "b"), ("listed/back", "back"):
        assert np.array_equal(read(f"{many}.wav"), read(f"{single}.wav"))


def test_the_options_of_expansion_say_that_they_need_a_checkpoint(infer, capsys):
    assert infer("voice.wav --source speech/a.wav --out a.wav --count 100 --seed 2") == 0
    assert re.findall(r"(\S+) has no effect", capsys.readouterr().err) == ["--count", "--seed"]


def test_the_loudness_is_set_and_no_peak_is_cut(infer, capsys):
    assert infer("voice.wav --source speech/a.wav --out soft.wav --loudness -40") == 0
    soft = read("soft.wav")
    whole_blocks = soft[: len(soft) // 1600 * 1600]
    assert pyloudnorm.Meter(16000).integrated_loudness(whole_blocks) == pytest.approx(-40, abs=0.01)
    assert infer("voice.wav --source speech/a.wav --out loud.wav --loudness 0") == 0
    np.testing.assert_allclose(read("loud.wav"), 100 * soft, rtol=1e-5)
    (advised,) = re.findall(r"--loudness (-\d+) avoids", capsys.readouterr().err)
    assert infer(f"voice.wav --source speech/a.wav --out safe.wav --loudness {advised}") == 0
    assert 0.89 < np.abs(read("safe.wav")).max() <= 1
    write_wav("frame.wav", read("voice.wav")[:400], 16000)
    assert infer("voice.wav --source frame.wav --out out.wav") == 0 and len(read("out.wav")) == 320


def test_errors_name_their_cause_and_write_nothing(infer, models, capsys):
    write_wav("frame.wav", np.zeros(400), 16000)
    before = sorted(os.listdir())
    for words, status, message in [
        ("voice.wav --out a.wav", 2, "--source and --vocoder go together"),
        ("--source speech --out all", 2, "has no reference"),
        ("speech --source voice.wav --out speech/a.wav", 2, "is an input of this command"),
        ("voice.wav --source absent.wav --out a.wav", 1, "absent.wav: no such audio file"),
        ("frame.wav --source speech --out all", 1, "error: frame.wav: gives 1 frames, too few"),
        (f"voice.wav --source speech --out all --vocoder {models}/wide.pt", 2, "wide.pt: takes"),
        ("voice.wav --source speech --out all --checkpoint speech", 1, "is a folder, and no"),
    ]:
        assert infer(words) == status and message in capsys.readouterr().err, words
    assert main(["infer", "masked_set", "voice.wav", "--out", "new.npy"]) == 2
    assert sorted(os.listdir()) == before
