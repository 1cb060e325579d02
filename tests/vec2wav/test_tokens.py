"""A conversion gives a model the tokens that it was trained on, or stops."""

import shutil

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.vec2wav.data.vq_wav2vec import VqWav2Vec
from fairseq_speech_ext.vec2wav.model.vec2wav import Vec2WavModel
from tests.support import hydra_train
from tests.vec2wav.folders import write_features
from tests.vec2wav.published import save_quantiser

pytestmark = pytest.mark.slow


def convert(checkpoint, source, out):
    words = source, source, "--checkpoint", checkpoint, "--out", out
    return main(["infer", "vec2wav", "convert", *map(str, words)])


def swelling_noise(seconds):
    """Its parts differ in level, so statistics of a part are not those of the whole."""
    count = int(16000 * seconds)
    return (np.random.default_rng(0).normal(0, 0.2, count) * np.linspace(0, 1, count)).astype("f4")


@pytest.mark.parametrize("are_ours", [True, False])
def test_own_tokens_at_50_a_second(prepared, recordings, tmp_path, capsys, are_ours):
    data = shutil.copytree(prepared, tmp_path / "data")
    dataset = load_dataset("vec2wav", prepared, "train")
    items = {item["utt_id"]: item for item in map(dataset.__getitem__, range(len(dataset)))}
    for kind, step in ("vqidx", 2), ("mel", 2), ("prompt", 1):
        matrices = {key: item[kind][::step].float().numpy() for key, item in items.items()}
        if kind == "vqidx" and not are_ours:
            matrices = {key: 15 - tokens for key, tokens in matrices.items()}
        write_features(data / "train", kind, matrices)
    (data / "train/utt2num_frames").unlink()
    keys = "task.sampling_rate=16000", "task.hop_size=320", "task.win_length=465"
    keys += "task.prompt_fold_by_2=false", "+model.upsample_scales=[8,5,4,2]"
    keys += "optimization.max_update=1", "dataset.disable_validation=true"
    hydra_train("vec2wav_tiny", data, tmp_path, *keys, "criterion.crop_max_frames=8")
    source, out = min(recordings.rglob("*.wav")), tmp_path / "out.wav"
    status = convert(tmp_path / "checkpoint_last.pt", source, out)
    if are_ours:
        seconds = soundfile.info(source).duration
        assert status == 0 and soundfile.info(out).duration == pytest.approx(seconds, abs=0.03)
    else:
        assert status == 2 and "resynthesize" in capsys.readouterr().err and not out.exists()


def test_a_long_source_gets_the_tokens_that_prepare_gives_it(trained, tmp_path, monkeypatch):
    write_wav(source := tmp_path / "audio/long.wav", swelling_noise(30.2), 16000)
    flags = source.parent, "--out", tmp_path / "data", "--like", trained[0], "--split", "test"
    assert main(["prepare", "vec2wav", *map(str, flags)]) == 0
    expected, seen = load_dataset("vec2wav", tmp_path / "data", "test")[0]["vqidx"], []
    monkeypatch.setattr(Vec2WavModel, "stream", lambda _, tokens, prompt: seen.append(tokens) or [])
    assert convert(trained[0], source, tmp_path / "out.wav") == 0
    assert len(expected) > 3000 and torch.equal(seen[0][: len(expected)], expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"vq_type": "gumbel", "skip_connections_feat": True, "non_affine_group_norm": True}],
)
@torch.no_grad()
def test_a_quantiser_gives_a_long_recording_the_tokens_of_one_run(tmp_path, settings):
    torch.manual_seed(0)
    model, audio = save_quantiser(tmp_path / "vq.pt", **settings), swelling_noise(30.2)
    features = model.feature_extractor(torch.tensor(audio)[None])
    expected = model.vector_quantizer.forward_idx(features)[1][0].numpy()
    quantiser = VqWav2Vec(tmp_path / "vq.pt")
    assert np.mean(quantiser.tokens(audio) != expected) < 0.001  # rounding may decide a tie
    assert np.mean(quantiser.tokens(audio[:160000]) != expected[:998]) > 0.05
