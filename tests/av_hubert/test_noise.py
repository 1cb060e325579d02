import random

import numpy as np
import pytest
import torch
from python_speech_features import logfbank

from fairseq_speech_ext import DataError
from fairseq_speech_ext.dsp.noise import add_noise, average_noises
from tests.av_hubert.clips import random_samples
from tests.support import assert_same

SPEECH = random_samples(3200).astype(np.float32)
NOISE = random_samples(1000, seed=5)


def mixed_by_the_spec(noise, snr):
    noise = np.tile(noise.astype(float), 4)[: len(SPEECH)]
    gain = np.sqrt(np.mean(SPEECH.astype(float) ** 2) / np.mean(noise**2)) / 10 ** (snr / 20)
    return np.trunc(SPEECH + gain * noise)


def matches(dataset, samples):
    return np.allclose(dataset[0]["audio_source"], logfbank(samples), atol=5e-3)


def load(clips, **config):
    return clips.load(modalities="audio", stack_order_audio=1, **config)


@pytest.mark.parametrize("snr", [5, "5", 5.0, np.int64(5), [5], "(5, 5)", "[5,5]", (5, 5)])
def test_short_noise_is_repeated_and_mixed_at_the_snr(clips, snr):
    assert matches(
        load(clips.write(5), **clips.noise(NOISE), noise_snr=snr), mixed_by_the_spec(NOISE, 5)
    )


def test_a_range_gives_each_whole_snr_with_each_file(clips):
    noises = [NOISE, random_samples(5000, seed=6)]
    dataset = load(clips.write(5), **clips.noise(*noises), noise_snr="-1,1")
    candidates = [mixed_by_the_spec(noise, snr) for noise in noises for snr in (-1, 0, 1)]
    hits = np.array([[matches(dataset.at_epoch(e), c) for c in candidates] for e in range(40)])
    assert (hits.sum(1) == 1).all() and hits.any(0).all()


def test_noise_num_averages_files_drawn_with_replacement(clips):
    other = random_samples(1500, seed=6)
    dataset = load(clips.write(5), **clips.noise(NOISE, other), noise_num=2)
    babble = np.floor((NOISE.astype(float) + other[:1000]) / 2)
    np.testing.assert_array_equal(average_noises([NOISE.astype("f"), other.astype("f")]), babble)
    candidates = [mixed_by_the_spec(noise, 0) for noise in (NOISE, other, babble)]
    hits = np.array([[matches(dataset.at_epoch(e), c) for c in candidates] for e in range(30)])
    assert (hits.sum(1) == 1).all() and hits.any(0).all()


@pytest.mark.slow
def test_noise_prob_is_the_share_of_noisy_items(clips):
    dataset = load(clips.write(5), **{**clips.noise(NOISE), "noise_prob": 0.25})
    assert 265 < sum(matches(dataset.at_epoch(epoch), SPEECH) for epoch in range(400)) < 335


@pytest.mark.parametrize(("sign", "extreme"), [(1, 32767), (-1, -32768)])
def test_a_loud_mix_is_scaled_into_int16(sign, extreme):
    speech = sign * np.array([30000, 15000, -3000], np.float32)
    np.testing.assert_allclose(
        add_noise(speech, speech, 0), np.trunc([extreme, extreme / 2, -extreme / 10]), atol=1
    )


def test_silent_noise_leaves_the_speech_clean(clips):
    assert_same(load(clips.write(5), **clips.noise(0 * NOISE))[0], load(clips)[0])


@pytest.mark.parametrize(
    "snr", ["__import__('os').mkdir('ran')", "5,0", "1,2,3", "0.5,3", "nan", ""]
)
def test_an_snr_that_is_no_number_or_pair_is_refused_and_not_run(clips, monkeypatch, snr):
    monkeypatch.chdir(clips.write(5).folder)
    with pytest.raises(DataError, match="noise_snr"):
        load(clips, noise_snr=snr)
    assert not (clips.folder / "ran").exists()


def test_the_list_is_checked_at_set_up(clips):
    with pytest.raises(DataError, match="Set noise_wav"):
        load(clips.write(5), noise_prob=0.5)
    config = clips.noise(NOISE)
    clips.text("noise/train.tsv", ["", "../noise0.wav", " "])
    assert matches(load(clips, **config), mixed_by_the_spec(NOISE, 0))
    clips.text("noise/train.tsv", ["../noise0.wav", "gone.wav"])
    with pytest.raises(DataError, match=r"train.tsv:2: no such noise file: 'gone.wav'"):
        load(clips, **config)
    clips.text("noise/train.tsv", [""])
    with pytest.raises(DataError, match="lists no noise files"):
        load(clips, **config)


def test_noise_files_are_checked_and_converted_on_reading(clips):
    config = clips.write(5).noise(NOISE[:0])
    with pytest.raises(DataError, match=r"train.tsv:1: .*noise0.wav: holds no samples"):
        load(clips, **config)[0]
    tone = (9000 * np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)).astype(np.int16)
    clips.wav("noise0.wav", np.stack([tone, tone], 1), 8000)
    features = load(clips, **config, noise_snr=-20)[0]["audio_source"]
    at_16k = logfbank(np.sin(2 * np.pi * 1000 * np.arange(3200) / 16000))
    assert features.mean(0).argmax() == at_16k.mean(0).argmax()


def test_draws_ignore_read_order_and_leave_global_generators_alone(clips):
    config = {**clips.write(5, 6, 7).noise(NOISE), "noise_snr": "-5,5", "image_aug": True}
    first, second = clips.load(**config), clips.load(**config)
    forwards = [first[index] for index in range(3)]
    random.seed(9), np.random.seed(9), torch.manual_seed(9)
    backwards = [second[index] for index in (2, 1, 0)]
    after = random.random(), np.random.rand(), torch.rand(1)
    assert_same(forwards, backwards[::-1])
    random.seed(9), np.random.seed(9), torch.manual_seed(9)
    assert after == (random.random(), np.random.rand(), torch.rand(1))
    assert not torch.equal(
        clips.load(**config, seed=2)[0]["video_source"], first[0]["video_source"]
    )
