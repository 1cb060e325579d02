import base64
import io
import os
import shlex
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from python_speech_features import logfbank

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.av_hubert.task import AVHubertTask
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.tools.run_settings import RunSettings
from fairseq_speech_ext.tools.show.plots import plot_items
from fairseq_speech_ext.tools.show.preview import load_preview
from fairseq_speech_ext.tools.show.tracks import Example, Film, Heatmap, Labels, Wave
from tests.av_hubert.clips import FRAME_LABELS, TRANSCRIPTS, Clips, random_samples
from tests.av_hubert.clips import TASK as AV
from tests.masked_set import files as sets
from tests.mel_conversion.helpers import sine, write_data
from tests.miniature import write_miniature
from tests.vec2wav import folders

pytestmark = pytest.mark.slow

HOSTILE = "</h3><script>alert(1)</script>&amp;\"'$\\frac{$ {{ 7*7 }}"
LEFT, RIGHT = 130, 1030  # the pixels between which tracks lie


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def files(self, wanted):
        sources = [attrs["src"] for tag, attrs in self.tags if tag == wanted]
        return [io.BytesIO(base64.b64decode(source.split(",")[1])) for source in sources]

    @property
    def sounds(self):
        return [soundfile.read(file) for file in self.files("audio")]


@pytest.fixture
def show(tmp_path):
    def run(task, data, *words, suffix="html", status=0, **keys):
        out = tmp_path / "out" / f"batch.{suffix}"
        pairs = [f"{key}={value}" for key, value in keys.items()]
        assert main(["show", task, str(data), *map(str, words), *pairs, f"--out={out}"]) == status
        assert out.exists() or status
        return Page(out) if suffix == "html" and not status else out

    return run


def pixels(file):
    return np.asarray(Image.open(file).convert("RGB"), int)


def share_of_width(found):
    """Where the marked pixels lie along the tracks, from 0 to 1."""
    return (np.flatnonzero(found[:, LEFT:RIGHT].any(axis=0)) + 0.5) / (RIGHT - LEFT)


def first_example(task, data, split="train", **config):
    return load_preview(RunSettings(task, {"data": data, **config}), split).examples()[0][1]


def write_clip(data, name="a"):
    """Four seconds, with a tone and a sentence from the first to the third."""
    (data / "train").mkdir(exist_ok=True)
    samples = np.concatenate([np.zeros(22050), sine(1000, 2, 22050), np.zeros(22050)])
    soundfile.write(data / "train" / f"{name}.wav", samples, 22050)
    torch.save(([22050], [66150]), data / "train" / f"{name}_se.pth")
    return samples


def test_observed_and_hidden_rows_are_drawn_apart(tmp_path, show):
    data = sets.write_split(tmp_path / "train", [16, 30, 50])
    keys = {"set_size": 16, "mask_type": "det_expand", "observed_count": 5}
    shown = load_preview(RunSettings("masked_set", {"data": data, **keys}))
    x, b, _ = (tensor[1].numpy() for tensor in shown.batch["net_input"].values())
    observed, hidden = (track.values for track in shown.examples()[1][1].tracks)
    np.testing.assert_array_equal(observed.filled(0), x * b)
    np.testing.assert_array_equal(hidden.filled(0), x * (1 - b))
    page = show("masked_set", data, **keys)
    assert page.texts.count("5 of 16 rows") == 3
    assert "3 items: 16 to 50 frames, median 30" in page.texts


def test_boundaries_stand_where_the_sound_starts_and_ends(tmp_path, show):
    samples = write_clip(tmp_path)
    page = show("stop_prediction", tmp_path)
    mel = pixels(page.files("img")[-1])[30:105]
    for colour, second in (((0, 0xD0, 0xFF), 1), ((0x5C, 0xFF, 0x5C), 3)):
        line = share_of_width((mel == colour).all(axis=2))
        assert line.mean() * 4 == pytest.approx(second, abs=0.04)
    loud = share_of_width(mel[..., 0] > 200) * 4
    assert (loud.min(), loud.max()) == pytest.approx((1, 3), abs=0.05)
    [(played, rate)] = page.sounds
    assert rate == 22050
    np.testing.assert_allclose(played, samples, atol=1e-4)


def test_tracks_of_different_rates_line_up():
    def step(rate, *shape):
        return np.repeat([0.0, 0, 0, 1], rate).reshape(-1, *[1] * len(shape)) * np.ones(shape)

    tracks = [
        Film("", step(25, 8, 8), 25),
        Heatmap("", step(100, 5), 100),
        Labels("", ["a much too long name " * 99 + str(value) for value in step(50)], 50),
        Wave("wave", step(8000), 8000),
    ]
    image = pixels(io.BytesIO(next(plot_items([Example(tracks)]))))
    film, heatmap, labels, wave = (image[[row]] for row in (54, 130, 190, 233))
    assert share_of_width(film[..., 0] < 9).max() == pytest.approx(0.75, abs=0.04)
    assert share_of_width(heatmap[..., 0] > 200).min() == pytest.approx(0.75, abs=0.002)
    first_label = (labels == labels[0, LEFT + 9]).all(axis=2)
    assert share_of_width(first_label).max() == pytest.approx(0.75, abs=0.003)
    assert np.median(share_of_width(wave[..., 2] - wave[..., 0] > 9)) == pytest.approx(0.75, 0.003)


def test_av_sound_has_the_noise_and_the_crop_of_the_filterbanks(tmp_path, show):
    clips = Clips(tmp_path).write(30, 12)
    keys = {**FRAME_LABELS, **clips.noise(random_samples(5000, 9)), "pad_audio": False}
    [batch] = build_dataloader(clips.load(**keys), batch_size=4)
    start = int(batch["target_list"][0][0, 0]) - 4
    assert start > 0
    sounds, filterbanks = show(AV, tmp_path, **keys).sounds, batch["net_input"]["source"]["audio"]
    assert len(sounds) == 2
    for (samples, _), audio in zip(sounds, filterbanks):
        # The first and the last rows reach outside the crop.
        expected = audio.T.reshape(-1, 26)[1:46]
        np.testing.assert_allclose(logfbank(samples * 32768)[1:46], expected, atol=0.05)
    video, bands, labels = first_example(AV, tmp_path, **keys).tracks
    assert labels.values == [str(cluster) for cluster in range(start, start + 12)]
    assert [video.duration, bands.duration, labels.duration] == [0.48] * 3
    np.testing.assert_array_equal(bands.values[5], filterbanks[0, 26:52, 1])
    assert -1e-6 < video.values.min() < 0.2 < 0.8 < video.values.max() < 1 + 1e-6


@pytest.mark.parametrize(("modality", "sounds"), [("audio", 2), ("video", 0)])
def test_av_needs_no_keys_and_takes_one_modality(tmp_path, show, capsys, modality, sounds):
    Clips(tmp_path).write(10, 5)
    page = show(AV, tmp_path, modalities=modality)
    assert len(page.sounds) == sounds
    assert "assuming labels= sample_rate=25" in capsys.readouterr().err
    assert "2 items: 0.2 to 0.4 seconds, median 0.3" in page.texts


def test_a_derived_task_is_drawn_as_its_parent():
    derived = type("Derived", (AVHubertTask,), {"__module__": "elsewhere"})
    assert derived.pictures.__name__ == "AVHubertPictures"


def test_ids_transcripts_and_paths_stay_text(tmp_path, show):
    folder = tmp_path / "<b>$x^$ it's"
    folder.mkdir()
    clips = Clips(folder).write(8)
    clips.edit("train.tsv", lambda text: text.replace(b"u0", HOSTILE.encode()))
    clips.text("train.wrd", [(known := "a " * 9) + f"{HOSTILE} 日本語"])
    page = show(AV, folder, **TRANSCRIPTS)
    assert {HOSTILE, f"{known}{HOSTILE} 日本語", known + " ".join(["<unk>"] * 5)} <= set(page.texts)
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert all(attrs.get("src", "data:").startswith("data:") for _, attrs in page.tags)
    [settings] = (text for text in page.texts if "single_target" in text)
    task, data, *pairs = shlex.split(settings)
    assert (task, data) == (AV, str(folder))
    assert show(task, data, *pairs).texts == page.texts


def test_the_png_takes_any_text_and_repeats_exactly(tmp_path, show, capsys):
    write_clip(tmp_path, "$\\frac{$ 日本語")
    first = show("stop_prediction", tmp_path, suffix="png").read_bytes()
    assert Image.open(io.BytesIO(first)).format == "PNG"
    assert capsys.readouterr().err.count("font lacks some letters") == 1
    assert show("stop_prediction", tmp_path, suffix="png").read_bytes() == first


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_is_shown_escaped(tmp_path, show):
    folder = sets.write_split(tmp_path / "train", [16]) / "train"
    (folder / "u00.npy").rename(folder / "a\nb.npy")
    data = tmp_path / os.fsdecode(b"caf\xe9")
    data.mkdir()
    folder.rename(data / "train")
    page = show("masked_set", data, set_size=16)
    assert "a\\nb" in page.texts and any("caf\\udce9" in text for text in page.texts)
    show("masked_set", data, set_size=16, suffix="png")


def test_each_mel_is_played_at_its_speakers_pitch(tmp_path, show):
    pitches = {"low": 400, "high": 2000}
    write_data(tmp_path, [sine(400, 0.1), sine(2000, 0.3)], [0, 1])
    (tmp_path / "speakers.txt").write_text("low\nhigh\n")
    page = show("mel_conversion", tmp_path, max_mel_length=16)
    facts = [text.split("(") for text in page.texts if "to become" in text]
    names = [part.split(")")[0] for _, source, target in facts for part in (source, target, target)]
    assert len(names) == 6
    for name, (samples, rate) in zip(names, page.sounds):
        peak = np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
        assert peak == pytest.approx(pitches[name], rel=0.1)
        assert len(samples) / rate == pytest.approx({"low": 0.1, "high": 0.2}[name], abs=0.013)
    assert "2 items: 0.1 to 0.3 seconds, median 0.2" in page.texts


def test_vec2wav_plays_the_target_and_draws_splits_without_one(tmp_path, show):
    folders.write_split(tmp_path, [100, 40])
    [batch] = build_dataloader(load_dataset("vec2wav", tmp_path, "train"), batch_size=4)
    *_, (target, rate), (whole, _) = show("vec2wav", tmp_path).sounds
    first, frames = int(batch["mel"][1, 0, 0]), int(batch["net_input"]["lengths"][1])
    expected = folders.sample_values(folders.LEAD, folders.LEAD + 40 * 240)
    np.testing.assert_allclose(whole, expected, atol=1e-4)
    np.testing.assert_array_equal(target, whole[first * 240 : (first + frames) * 240])
    assert rate == 24000

    (folders.write_split(tmp_path, [30], "test") / "mel.scp").unlink()
    tracks = first_example("vec2wav", tmp_path, "test").tracks
    assert [track.duration for track in tracks] == [0.32, 0.3, 0.3]
    assert not show("vec2wav", tmp_path, "--split", "test").sounds


def test_uint8_video_looks_the_same(tmp_path):
    Clips(tmp_path).write(6)
    scaled, raw = (first_example(AV, tmp_path, uint8_video=on).tracks[0] for on in (False, True))
    np.testing.assert_allclose(raw.values, scaled.values, atol=1e-6)


@pytest.mark.parametrize("task", [AV, "masked_set", "mel_conversion", "stop_prediction", "vec2wav"])
def test_a_pack_is_drawn_as_its_files_are_even_without_them(task, tmp_path, show):
    _, data, _, _, media = copy = write_miniature(task, tmp_path / "data")
    words = *copy.pairs, "--batch-size", 1
    expected = show(task, data, *words).files("img")[-1].getvalue()
    assert main(["pack", task, str(data), *copy.pairs, "--out", str(tmp_path / "pack")]) == 0
    for path in media:
        path.unlink()
    assert (
        show(task, data, *words, pack_dir=tmp_path / "pack").files("img")[-1].getvalue() == expected
    )


def test_a_skipped_item_is_named_and_left_out(tmp_path, show, capsys):
    Clips(tmp_path).write(6, 7).wav("0.wav", random_samples(0))
    texts = show(AV, tmp_path, on_error="skip").texts
    assert "u1" in texts and "u0" not in texts
    assert "0.wav" in capsys.readouterr().err


def test_a_large_batch_is_cut_short_and_says_so(tmp_path):
    data = sets.write_split(tmp_path / "train", [4] * 20)
    shown = load_preview(RunSettings("masked_set", {"data": data, "set_size": 4}), batch_size=20)
    assert len(shown.examples()) == 16 and "the first 16 of its 20 items" in shown.place


@pytest.mark.parametrize(
    ("words", "suffix", "status", "message"),
    [
        ([], "pdf", 2, "neither a .png nor an .html"),
        (["--batch", 2], "png", 2, "there is no batch 2: split 'train' has 1"),
        (["hop_lenght=3"], "png", 2, "Did you mean 'hop_length'?"),
        (["--split", "valid"], "html", 1, "valid"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(
    tmp_path, show, capsys, words, suffix, status, message
):
    write_clip(tmp_path)
    assert not show("stop_prediction", tmp_path, *words, suffix=suffix, status=status).exists()
    assert message in capsys.readouterr().err


def test_without_matplotlib_the_error_names_the_extra(tmp_path, show, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    show("stop_prediction", tmp_path, status=2)
    assert "'show' extra" in capsys.readouterr().err
