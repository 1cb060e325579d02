import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError, build_dataloader, load_dataset
from fairseq_speech_ext.problems import ConfigError
from tests.support import assert_same, shared

RATE = 22050


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, count).astype(np.float32)


def add_clip(data, samples, labels=([], []), name="a", rate=RATE, subtype="FLOAT"):
    (data / "train").mkdir(parents=True, exist_ok=True)
    soundfile.write(data / "train" / f"{name}.wav", samples, rate, subtype)
    torch.save(labels, data / "train" / f"{name}_se.pth")


def load(data, **config):
    return load_dataset("stop_prediction", data, "train", **config)


def marked(labels):
    return labels.nonzero().flatten().tolist()


def tacotron_mel(samples):
    """The definition, in float64, sharing no code with the package."""
    mels = np.linspace(0, 15 + 27 * math.log(8) / math.log(6.4), 82)
    edges = [200 * mel / 3 if mel < 15 else 1000 * 6.4 ** ((mel - 15) / 27) for mel in mels]
    hertz = np.fft.rfftfreq(1024, 1 / RATE)
    bank = [
        np.interp(hertz, edges[band : band + 3], [0, 2 / (edges[band + 2] - edges[band]), 0])
        for band in range(80)
    ]
    window = torch.hann_window(1024, dtype=torch.float64)
    signal = torch.tensor(samples).double().clamp(-1, 1)
    spectrum = torch.stft(signal, 1024, 256, window=window, return_complex=True).abs().numpy()
    return np.log(np.maximum(np.array(bank) @ spectrum, 1e-5))[:, :2000]


def assert_tacotron(data, samples):
    add_clip(data, samples)
    item, expected = load(data)[0], tacotron_mel(samples)
    assert item["length"] == expected.shape[1]
    np.testing.assert_allclose(item["mels"][:, : item["length"]], expected, atol=1e-2, rtol=0)
    return item


@pytest.mark.parametrize("count", [513, 511743, 512000, 512200, 556100])
def test_mels_match_the_definition_at_any_length(tmp_path, count):
    samples = noise(count)
    samples[100:103] = 3, -3, 1.5
    item = assert_tacotron(tmp_path, samples)
    assert item["mels"].shape == (80, 2000) and item["mels"].dtype == torch.float32


@pytest.mark.parametrize("hertz", [100, 440, 1000, 3000, 7000])
def test_faint_bands_stay_exact_beside_a_full_scale_tone(tmp_path, hertz):
    assert_tacotron(tmp_path, np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE).astype("f4"))


def test_mels_of_real_speech_match_the_definition(tmp_path):
    files = sorted(shared("data/read/ljspeech").glob("*.flac"))[:4]
    assert_tacotron(tmp_path, np.concatenate([soundfile.read(path)[0] for path in files]))


def test_a_sine_has_the_known_peak_and_padding_is_silence(tmp_path):
    add_clip(tmp_path, 0.5 * np.sin(2 * np.pi * 1000 * np.arange(RATE) / RATE))
    item = load(tmp_path)[0]
    assert item["length"] == 87 and item["mels"][:, 40].argmax() == 26
    assert item["mels"][26, 40] == pytest.approx(1.428, abs=1e-3)
    np.testing.assert_allclose(item["mels"][:, 87:], -11.513, atol=1e-3)


@pytest.mark.parametrize(
    ("config", "slots", "starts", "ends"),
    [
        ({}, 500, [0, 8], [8, 499]),
        ({"label_compaction": 1}, 2000, [0, 35], [35, 1999]),
        ({"label_compaction": 3}, 667, [0, 11], [11, 666]),
        (
            {"label_compaction": 4, "hop_length": 128, "max_mel_frames": 4002},
            1001,
            [0, 17],
            [17, 999, 1000],
        ),
    ],
)
def test_offsets_mark_slots_at_any_compaction(tmp_path, config, slots, starts, ends):
    add_clip(tmp_path, noise(540000), ([9000, 0, 9001], [9000, 511999, 512000, 530000]))
    item = load(tmp_path, **config)[0]
    assert item["labels_start"].shape == (slots,) and item["labels_end"].dtype == torch.int64
    assert (marked(item["labels_start"]), marked(item["labels_end"])) == (starts, ends)


def test_the_features_are_configurable(tmp_path):
    add_clip(tmp_path, noise(16000), ([8000], []), rate=16000)
    config = {"sample_rate": 16000, "hop_length": 160, "filter_length": 400, "n_mel_channels": 40}
    item = load(tmp_path, **config, max_mel_frames=3000)[0]
    assert (item["mels"].shape, item["length"]) == ((40, 3000), 101)
    assert marked(item["labels_start"]) == [12]
    with pytest.raises(ConfigError, match="mel_fmax <= 4000"):
        load(tmp_path, sample_rate=8000)


@given(st.lists(st.integers(1, 6000), min_size=1, max_size=4), st.integers(1, 7))
def test_a_batch_is_as_long_as_its_longest_clip(tmp_path_factory, counts, compaction):
    data = tmp_path_factory.mktemp("ragged")
    for name, count in enumerate(counts):
        add_clip(data, noise(count), ([0], [count]), name)
    dataset = load(data, max_mel_frames=20, label_compaction=compaction)
    items = [dataset[index] for index in range(len(counts))]
    batch = dataset.collater(items)
    lengths = [min(20, 1 + count // 256) for count in counts]
    slots = math.ceil(max(lengths) / compaction)
    assert batch["net_input"]["lengths"].tolist() == lengths == dataset.sizes.tolist()
    assert batch["net_input"]["mels"].shape == (len(counts), 80, max(lengths))
    assert batch["labels_start"].shape == batch["labels_end"].shape == (len(counts), slots)
    for row, (item, length, count) in enumerate(zip(items, lengths, counts)):
        assert torch.equal(batch["net_input"]["mels"][row], item["mels"][:, : max(lengths)])
        slot = count // (256 * compaction)
        assert marked(batch["labels_end"][row]) == [slot] * (slot * compaction < length)


def test_batches_are_the_same_in_workers_and_after_pickling(tmp_path):
    for name in range(5):
        add_clip(tmp_path, noise(9000 + 700 * name, name), ([name * 1000], [8000]), name)
    dataset = load(tmp_path)
    alone = list(build_dataloader(dataset, batch_size=2))
    copy = pickle.loads(pickle.dumps(dataset))
    assert_same(alone, list(build_dataloader(copy, batch_size=2, num_workers=2)))


def test_the_folder_is_listed_anew_and_left_untouched(tmp_path):
    first, moved = tmp_path / "c.wavs", tmp_path / "moved: a.wav"
    add_clip(first, noise(2000), name="b.wav.2")
    torch.save([Path("gone.wav")], first / "train" / "cache.pth")
    (first / "train" / "._b.wav").write_bytes(b"resource fork")
    add_clip(first / "train", noise(2000))
    before = sorted(first.rglob("*"))
    assert [item["length"] for item in load(first)] == [8]
    assert sorted(first.rglob("*")) == before
    shutil.move(first, moved)
    add_clip(moved, noise(220))
    dataset = load(moved)
    batch = dataset.collater([dataset[0], dataset[1]])
    assert batch["utt_id"] == ["a", "b.wav.2"] and batch["net_input"]["lengths"].tolist() == [1, 8]


def test_another_rate_is_resampled_with_its_offsets(tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(44100) / 44100)
    add_clip(tmp_path, tone, ([18000], [44100]), rate=44100)
    item = load(tmp_path)[0]
    assert item["length"] == 87 and item["mels"][:, 40].argmax() == 26
    assert (marked(item["labels_start"]), marked(item["labels_end"])) == ([8], [21])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "DOUBLE"])
def test_stereo_of_any_width_reads_like_mono_floats(tmp_path, subtype):
    samples = np.rint(noise(3000) * 32768) / 32768
    add_clip(tmp_path, samples)
    add_clip(tmp_path, np.c_[samples, samples], name="b", subtype=subtype)
    dataset = load(tmp_path)
    torch.testing.assert_close(dataset[1]["mels"], dataset[0]["mels"], atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    ("samples", "problem"),
    [(noise(3000) * 32768, "standard deviation.*32768"), ([0, np.nan], "NaN"), ([], "no samples")],
)
def test_unusable_audio_is_named(tmp_path, samples, problem):
    add_clip(tmp_path, np.array(samples))
    with pytest.raises(DataError, match=rf"a\.wav: .*{problem}"):
        load(tmp_path)[0]


@pytest.mark.parametrize(
    "labels",
    [
        ([9000.0], (2048,)),
        [torch.tensor([9000]), torch.tensor([2048.0])],
        torch.tensor([[9000], [2048]]),
        ([torch.tensor(9000)], [2048]),
    ],
)
def test_whole_numbers_of_any_type_are_offsets(tmp_path, labels):
    add_clip(tmp_path, noise(10000), labels)
    item = load(tmp_path)[0]
    assert (marked(item["labels_start"]), marked(item["labels_end"])) == ([8], [2])


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (([-1], []), "start -1, which lies outside"),
        (([], [-600000]), "end -600000, which lies outside"),
        (([], [10**30]), "lies outside"),
        (([1.5], []), "1.5, expected a whole number"),
        (([math.nan], []), "nan, expected a whole number"),
        (([math.inf], []), "inf, expected a whole number"),
        ((["7"], []), "expected a whole number"),
        (([1], [2], [3]), "expected the pair"),
        ((1, 2), "expected the pair"),
        ({"starts": [], "ends": []}, "expected the pair"),
    ],
)
def test_bad_labels_are_named(tmp_path, labels, problem):
    add_clip(tmp_path, noise(3000), labels)
    with pytest.raises(DataError, match=rf"a_se\.pth: .*{problem}"):
        load(tmp_path)[0]


def test_labels_never_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    add_clip(tmp_path, noise(3000), Touch())
    with pytest.raises(DataError, match=r"a_se\.pth: .*could run code"):
        load(tmp_path)[0]
    assert not (tmp_path / "ran").exists()


def test_offsets_at_another_rate_are_refused(tmp_path):
    add_clip(tmp_path, noise(9000), ([0], [20000]))
    with pytest.raises(DataError, match=r"a_se\.pth: offset 20000 lies past the clip's 9000"):
        load(tmp_path)[0]


def test_what_goes_unused_is_reported(tmp_path, caplog):
    add_clip(tmp_path, noise(9000), ([0], [9000]))
    torch.save(([], []), tmp_path / "train" / "lost_se.pth")
    assert not load(tmp_path, max_mel_frames=20)[0]["labels_end"].any()
    assert "only the first 20 frames" in caplog.text and "a.wav has 36" in caplog.text
    assert "no clip, such as lost_se.pth" in caplog.text


def test_a_chapter_in_place_of_clips_is_refused(tmp_path):
    add_clip(tmp_path, noise(50 * RATE))
    with pytest.raises(DataError, match="would lose most of its audio"):
        load(tmp_path)
    assert len(load(tmp_path, max_mel_frames=4400)) == 1


def test_a_folder_that_cannot_serve_is_refused_at_once(tmp_path):
    with pytest.raises(DataError, match=r"train: cannot be listed.*prepare stop_prediction"):
        load(tmp_path)
    (tmp_path / "train").mkdir()
    with pytest.raises(DataError, match=r"holds no \.wav"):
        load(tmp_path)
    soundfile.write(tmp_path / "train" / "a.flac", noise(100), RATE)
    with pytest.raises(DataError, match=r"a\.flac: has no a_se\.pth"):
        load(tmp_path)
    add_clip(tmp_path, noise(100))
    with pytest.raises(DataError, match=r"a\.flac and a\.wav share labels"):
        load(tmp_path)


def test_any_audio_with_labels_is_a_clip_and_a_copy_or_a_source_is_not(tmp_path):
    add_clip(tmp_path, noise(9000))
    folder = tmp_path / "train"
    for name in ("a.mp3", "b.mp3", "chapter.mp3"):
        soundfile.write(folder / name, noise(9000), RATE)
    (folder / "b_se.pth").write_bytes((folder / "a_se.pth").read_bytes())
    assert len(load(tmp_path)) == 2
