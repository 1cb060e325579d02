import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig
from fairseq_speech_ext.mel_conversion.tools.vocoders import load_vocoder
from fairseq_speech_ext.pretrained.parallel_wavegan import VocoderFiles
from tests.golden import Golden, weights
from tests.mel_conversion.helpers import save_vocoder, write_vocoder


def test_the_audio_is_the_originals(tmp_path):
    golden = Golden("parallel_wavegan")
    save_vocoder(tmp_path, golden.spec["config"], weights(golden.spec["shapes"]))
    vocoder, mel, noise = VocoderFiles.at(tmp_path).load(), golden["mel"].T, golden["noise"]
    golden.check("audio", vocoder(mel, noise))
    golden.check("audio_one_frame", vocoder(mel[:, :1], noise[:300]))


def test_the_published_layout_loads(tmp_path):
    published = Golden("parallel_wavegan").read_json("published_shapes.json")
    save_vocoder(tmp_path, published["config"], weights(published["shapes"]))
    vocoder = load_vocoder(VocoderFiles.at(tmp_path), MelConversionConfig())
    count = sum(each.numel() for each in vocoder.parameters())
    assert count == published["parameters_weight_norm_folded"]
    assert vocoder.context * vocoder.hop > 6138


def test_chunks_give_the_audio_of_one_run_and_the_seed_picks_the_noise(tmp_path, monkeypatch):
    vocoder = VocoderFiles.at(write_vocoder(tmp_path)).load()
    mel = np.random.default_rng(0).normal(size=(80, 230)).astype(np.float32)
    (whole,), (other,) = vocoder.synthesise(mel, 1), vocoder.synthesise(mel, 2)
    monkeypatch.setattr(vocoder, "chunk_frames", 50)
    np.testing.assert_allclose(np.concatenate([*vocoder.synthesise(mel, 1)]), whole, atol=1e-5)
    assert whole.shape == (69000,) and np.abs(other - whole).max() > 0.01


def test_a_folder_stands_for_its_last_checkpoint(tmp_path):
    last = write_vocoder(tmp_path) / "checkpoint-400000steps.pkl"
    (earlier := tmp_path / "checkpoint-50000steps.pkl").touch()
    found = [VocoderFiles.at(path).weights for path in (tmp_path, tmp_path / "config.yml", earlier)]
    assert found == [last, last, earlier]
    (tmp_path / "config.yml").unlink()
    with pytest.raises(DataError, match=r"without the vocoder's config\.yml"):
        VocoderFiles.at(last)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"generator_type": "MelGANGenerator"}, "config.yml: generator_type is 'MelGAN"),
        ({"hop_size": 256}, "config.yml: upsample_scales .* hop_size 256"),
        ({"generator_params": {"use_causal_conv": True}}, "config.yml: .*use_causal_conv is True"),
        ({"generator_params": {"upsample_params": {"mode": "x"}}}, "upsample_params has mode"),
        ({"generator_params": {"stacks": 4}}, "6 layers make no 4 stacks"),
        ({"generator_params": {"layers": 30}}, "pkl: has 6 layers"),
        ({"generator_params": {"kernel_size": 3}}, "pkl: the weights do not fit"),
    ],
)
def test_other_maths_are_refused_by_name(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        VocoderFiles.at(write_vocoder(tmp_path, **change)).load()


def test_another_kind_of_file_is_refused(tmp_path):
    torch.save({"generator": {"lin_pre.weight": torch.ones(1)}}, tmp_path / "other.pt")
    with pytest.raises(DataError, match=r"other\.pt: is not a Parallel WaveGAN"):
        VocoderFiles.at(write_vocoder(tmp_path) / "other.pt").load()
