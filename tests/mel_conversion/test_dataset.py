import pickle

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError, build_dataloader, load_dataset
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig
from fairseq_speech_ext.mel_conversion.data.lists import ClipList
from tests.mel_conversion.helpers import RATE, TASK, noise, plain_mel, sine, write_data
from tests.support import assert_same, shared


def only_mel(folder, samples, rate=RATE, **config):
    return load_dataset(TASK, write_data(folder, [samples], rate=rate), "valid", **config)[0]["mel"]


def start_of(crop, whole):
    width = crop.shape[1]
    starts = range(whole.shape[1] - width + 1)
    errors = [np.abs(whole[:, start : start + width] - crop.numpy()).max() for start in starts]
    assert min(errors) < 1e-3
    return int(np.argmin(errors))


def test_the_default_filters_are_those_of_16_khz():
    filters = MelConversionConfig().analysis().filters()
    assert filters.sum() == pytest.approx(1005.502, abs=1e-3)
    assert filters[0, 1:6] == pytest.approx([0.35319, 0.70637, 0.94227, 0.5999, 0.25753], abs=1e-5)


@pytest.mark.parametrize(("rate", "band", "peak"), [(16000, 21, 3.568), (24000, 24, 3.674)])
def test_a_sine_peaks_where_the_filterbank_rate_puts_it(tmp_path, rate, band, peak):
    mel = only_mel(tmp_path, sine(), filterbank_rate=rate)
    assert mel.shape == (80, 81) and mel[:, 40].argmax() == band
    assert float(mel[band, 40]) == pytest.approx(peak, abs=1e-3)


@pytest.mark.parametrize("samples", [sine(), noise(1025), noise(30000), np.zeros(RATE)])
def test_features_follow_their_definition(tmp_path, samples):
    np.testing.assert_allclose(only_mel(tmp_path, samples), plain_mel(samples), atol=1e-3)


def test_real_speech_follows_the_definition(tmp_path):
    path = min(shared("data/read/vctk").rglob("*.flac"))
    (tmp_path / "valid_list.txt").write_text(f"{path}|0")
    start_of(load_dataset(TASK, tmp_path, "valid")[0]["mel"], plain_mel(read_audio(path, RATE)))


def test_every_start_is_drawn_and_equals_cropping_afterwards(tmp_path):
    samples = noise(193 * 300 + 7)
    write_data(tmp_path, [samples] * 12)
    dataset, whole = load_dataset(TASK, tmp_path, "valid"), plain_mel(samples)
    keys = "mel", "ref_mel", "ref2_mel"
    starts = [
        [start_of(item[key], whole) for key in keys] for item in map(dataset.__getitem__, range(12))
    ]
    assert set(np.ravel(starts)) == {0, 1, 2}
    assert any(len(set(three)) > 1 for three in starts)


def test_only_the_samples_under_the_crop_are_read(tmp_path):
    samples = noise(5 * RATE)
    before = only_mel(tmp_path, samples, max_mel_length=40)
    first = start_of(before, plain_mel(samples))
    under = slice(max(first * 300 - 600, 0), (first + 39) * 300 + 600)
    poisoned = np.full_like(samples, np.nan)  # reading one of these is an error
    poisoned[under] = samples[under]
    dataset = load_dataset(TASK, write_data(tmp_path, [poisoned]), "valid", max_mel_length=40)
    crop = dataset._crop(0, (first + 0.5) / (401 - 40 + 1), 0)
    assert torch.equal(torch.from_numpy(np.asarray(crop)), before)


def test_training_scales_each_waveform_by_a_half_to_one(tmp_path):
    samples = noise(3000)
    dataset = load_dataset(TASK, write_data(tmp_path, [samples] * 20), "train")
    gains = []
    for index in range(20):
        for key in ("mel", "ref_mel", "ref2_mel"):
            mel = dataset[index][key].numpy()
            gains.append(np.exp(2 * (mel - plain_mel(samples)).mean()))
            np.testing.assert_allclose(mel, plain_mel(samples * gains[-1]), atol=1e-3)
    assert 0.5 <= min(gains) < 0.55 and 0.95 < max(gains) < 1 and len(set(gains)) == 60


def test_references_are_drawn_over_lines_and_share_a_speaker(tmp_path):
    speakers = [0, 0, 0, 7]
    write_data(tmp_path, [noise(300 * (4 + row)) for row in range(4)], speakers)
    dataset, pairs = load_dataset(TASK, tmp_path, "train"), []
    for epoch in range(1, 161):
        item = dataset.at_epoch(epoch)[3]
        pairs.append(tuple(item[key].shape[1] - 5 for key in ("ref_mel", "ref2_mel")))
        assert item["label"] == 7 and {speakers[row] for row in pairs[-1]} == {item["ref_label"]}
    assert len(set(pairs)) == 10
    assert 25 < pairs.count((3, 3)) < 55  # a quarter; drawing speakers first would give half


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4), st.integers(1, 60), st.booleans())
def test_a_batch_holds_its_items_padded_and_with_their_lengths(data, rows, frames, as_original):
    padding = {"pad_value": 0} if as_original else {}
    dataset = load_dataset(TASK, data, "train", max_mel_length=frames, latent_dim=3, **padding)
    items = [dataset[row] for row in rows]
    batch = dataset.collater(items)["net_input"]
    assert batch["mel_lengths"].tolist() == [min(frames, 9 + 8 * row) for row in rows]
    assert batch["label"].tolist() == [row % 3 for row in rows]
    assert batch["ref_label"].dtype == torch.int64 and batch["z_trg2"].shape == (len(rows), 3)
    for key in ("mel", "ref_mel", "ref2_mel"):
        assert batch[key].shape == (len(rows), 1, 80, frames)
        for mel, length, item in zip(batch[key], batch[f"{key}_lengths"], items):
            assert torch.equal(mel[0, :, :length], item[key])
            assert np.allclose(mel[..., length:], 0 if as_original else -1.8782, atol=1e-4)


def test_latents_are_standard_normal_and_differ(data):
    item = load_dataset(TASK, data, "train", latent_dim=4000)[0]
    latents = torch.stack([item["z_trg"], item["z_trg2"]])
    torch.testing.assert_close(latents @ latents.T / 4000, torch.eye(2), atol=0.08, rtol=0)


def test_validation_is_fixed_and_whole_while_training_draws_anew(data):
    def batches(split, **options):
        dataset = pickle.loads(pickle.dumps(load_dataset(TASK, data, split, max_mel_length=16)))
        return list(build_dataloader(dataset, batch_size=5, **options))

    assert [len(batch["id"]) for batch in batches("valid")] == [5, 1]
    assert_same(batches("valid"), batches("valid", epoch=2))
    assert_same(batches("train"), batches("train", num_workers=2))
    with pytest.raises(AssertionError):
        assert_same(batches("train"), batches("train", epoch=2))


def test_other_rates_and_stereo_are_converted(tmp_path):
    stereo = np.stack([2 * sine(rate=48000), np.zeros(48000)], 1)
    mel = only_mel(tmp_path, stereo, rate=48000)
    assert mel.shape == (80, 81) and float(mel[21, 40]) == pytest.approx(3.568, abs=2e-3)


@pytest.mark.parametrize("length", [1, 220, 1024])
def test_a_very_short_file_gives_frames(tmp_path, length):
    mel = only_mel(tmp_path, noise(length))
    assert mel.shape == (80, 1 + length // 300) and mel.isfinite().all()


def test_the_feature_settings_take_effect(tmp_path):
    settings = {"sr": 16000, "n_mels": 40, "n_fft": 512, "win_length": 400, "hop_length": 160}
    assert only_mel(tmp_path, sine(), **settings).shape == (40, 101)
    with pytest.raises(DataError, match="win_length <= n_fft"):
        only_mel(tmp_path, sine(), n_fft=512)


@pytest.mark.parametrize("content", [None, b"", b"not audio"])
def test_a_bad_file_is_named_with_its_line(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    (tmp_path / "train_list.txt").write_text("\nbad.wav|0\n")
    with pytest.raises(DataError, match=r"train_list.txt:2: item 'bad.wav': .*/bad.wav: "):
        load_dataset(TASK, tmp_path, "train")[0]


def test_relative_paths_start_at_the_working_directory_then_at_the_list(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    for path, length in (("a.wav", 300), ("data/a.wav", 600), ("data/b.wav", 900)):
        soundfile.write(tmp_path / path, noise(length), RATE)
    (tmp_path / "data/val_list.txt").write_text("a.wav|0\nb.wav|0\n")
    monkeypatch.chdir(tmp_path)
    dataset = load_dataset(TASK, "data", "valid")
    monkeypatch.chdir("/")
    assert [dataset[row]["mel"].shape[1] for row in (0, 1)] == [2, 4]


_NAMES = st.text("aé|: /.\"'", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(_NAMES, st.integers(0, 19)), min_size=1, max_size=6),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n", "|\n||\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_lists_read_the_same_however_they_were_saved(tmp_path_factory, rows, line_end, encoding):
    path = tmp_path_factory.mktemp("list") / "train_list.txt"
    path.write_bytes(line_end.join(f"{name}|{who}" for name, who in rows).encode(encoding))
    clips = ClipList(path, 20)
    assert [(clips.name(row), clips.speakers[row]) for row in range(len(clips))] == rows
    for _, who in rows:
        assert clips.rows_of(who).tolist() == [i for i, row in enumerate(rows) if row[1] == who]


@pytest.mark.parametrize("line", ["a.wav|12", '"a.wav"|"12"'])
def test_the_last_speaker_keeps_its_last_digit(tmp_path, line):
    soundfile.write(tmp_path / "a.wav", noise(300), RATE)
    (tmp_path / "train_list.txt").write_text(line)
    assert load_dataset(TASK, tmp_path, "train")[0]["label"] == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a|0\nb|1\nc|31", ":3: item 'c': found speaker 31, expected 0 to 19"),
        ("a|20", ":1: item 'a': found speaker 20"),
        ("a|-1", ":1: item 'a': found speaker -1"),
        ("a|0\n\nb", r":3: found 'b', expected path\|speaker"),
        ("a|p225", r":1: found 'a\|p225'"),
        ("|3", ":1: found"),
        ("\n", ": lists no clips"),
    ],
)
def test_a_bad_list_is_refused_on_loading(tmp_path, text, message):
    (tmp_path / "train_list.txt").write_text(text)
    with pytest.raises(DataError, match=f"train_list.txt{message}"):
        load_dataset(TASK, tmp_path, "train")


def test_a_list_with_a_column_of_text_is_told_so(tmp_path):
    (tmp_path / "train_list.txt").write_text("a.wav|Hello|0\nb.wav|World|1\n")
    with pytest.raises(DataError, match=r"has 3 columns, expected the two path\|speaker"):
        load_dataset(TASK, tmp_path, "train")[0]
