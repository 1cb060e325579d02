"""Items against python_speech_features and frame-by-frame OpenCV."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from python_speech_features import logfbank

from benchmarks import av_hubert_baseline as reference
from fairseq_speech_ext import DataError, build_dataloader, load_dataset
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from fairseq_speech_ext.dsp.filterbank import log_filterbank
from tests.av_hubert.clips import TASK, random_samples, whole_batch, write_video
from tests.support import assert_same, shared


@given(st.integers(1, 3000), st.integers(0, 99))
def test_filterbank_matches_logfbank_at_any_length(count, seed):
    samples = random_samples(count, seed)
    ours = log_filterbank(samples.astype(np.float32))
    np.testing.assert_allclose(ours, logfbank(samples), atol=1e-3)
    assert ours.dtype == np.float32


@pytest.mark.parametrize("hertz", [0, 50, 1000, 4000, 7900])
@pytest.mark.parametrize("peak", [0, 2, 32000])
def test_filterbank_matches_on_tones_and_silence(hertz, peak):
    samples = np.rint(peak * np.cos(2 * np.pi * hertz * np.arange(4000) / 16000))
    np.testing.assert_allclose(log_filterbank(samples.astype("f")), logfbank(samples), atol=1e-3)


@pytest.mark.slow
def test_real_grid_batches_match_the_reference(tmp_path):
    grid = shared("data/grid")
    Manifests(source=grid, out=tmp_path).run()
    features = {"stack_order_audio": 4, "normalize": True, "pad_audio": True}
    dataset = load_dataset(TASK, tmp_path, "valid", labels=[], **features)
    assert len(dataset) > 9
    for batch in build_dataloader(dataset, batch_size=9):
        paths = [(f"{grid}/video/{n}.mp4", f"{grid}/audio/{n}.wav") for n in batch["utt_id"]]
        expected = reference.collate([reference.load_item(*pair) for pair in paths])
        source = batch["net_input"]["source"]
        assert torch.equal(source["video"], expected["video"])
        torch.testing.assert_close(source["audio"], expected["audio"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("frames", [1, 7, 8, 9, 16, 35])
def test_video_is_bit_exact(clips, frames):
    item = clips.write(frames).load(image_crop_size=81, image_mean=0.3, image_std=0.2)[0]
    expected = reference.load_video(str(clips.folder / "0.mp4"), 81, 0.3, 0.2)
    assert_same(item["video_source"], torch.from_numpy(expected))


@pytest.mark.parametrize("stack", [1, 3, 4])
def test_audio_rows_are_stacked(clips, stack):
    item = clips.write(11).load(modalities="audio", stack_order_audio=stack)[0]
    expected = reference.load_audio(str(clips.folder / "0.wav"), stack)
    np.testing.assert_allclose(item["audio_source"], expected, atol=1e-3)


@pytest.mark.parametrize("audio_frames", [18, 22])
def test_video_length_wins_and_added_rows_stay_zero(clips, audio_frames):
    clips.write(20).wav("0.wav", random_samples(640 * audio_frames))
    audio = clips.load(normalize=True)[0]["audio_source"]
    _, expected = reference.load_item(str(clips.folder / "0.mp4"), str(clips.folder / "0.wav"))
    torch.testing.assert_close(audio, expected, atol=1e-3, rtol=0)
    assert audio.shape == (20, 104) and not audio[audio_frames:].any()


def test_augmentation_covers_every_offset_and_both_mirrorings(clips):
    dataset = clips.write(2).load(image_aug=True, image_crop_size=94, modalities="video")
    whole = reference.load_video(str(clips.folder / "0.mp4"), size=96)
    crops = [whole[:, y : y + 94, x : x + 94] for y in range(3) for x in range(3)]
    allowed = {view.tobytes() for crop in crops for view in (crop, crop[:, :, ::-1])}
    seen = {dataset.at_epoch(epoch)[0]["video_source"].numpy().tobytes() for epoch in range(200)}
    assert seen == allowed


def test_only_training_splits_are_augmented(clips):
    clips.write(5, split="valid")
    assert_same(clips.load("valid", image_aug=True)[0], clips.load("valid")[0])


@pytest.mark.parametrize(
    ("wanted", "other", "suffix"), [("audio", "video", "mp4"), ("video", "audio", "wav")]
)
def test_the_other_modality_is_never_opened(clips, wanted, other, suffix):
    clips.write(5)
    (clips.folder / f"0.{suffix}").unlink()
    source = whole_batch(clips.load(modalities=[wanted]))["net_input"]["source"]
    assert source[other] is None and source[wanted].shape[2] == 5
    with pytest.raises(DataError, match=rf"train.tsv:2: item 'u0': .*0.{suffix}: no such"):
        clips.load()[0]


def test_float_and_stereo_wavs_read_like_pcm(clips):
    clean = clips.write(5).load()[0]
    samples = random_samples(3200)
    for variant in ((samples / 32768).astype(np.float32), np.stack([samples, samples], 1)):
        clips.wav("0.wav", variant)
        assert_same(clips.load()[0], clean)


def test_another_sample_rate_is_resampled(clips):
    clips.write(10)
    features = []
    for rate in (16000, 48000):
        tone = 9000 * np.sin(2 * np.pi * 1000 * np.arange(int(0.4 * rate)) / rate)
        clips.wav("0.wav", tone.astype(np.int16), rate)
        features.append(clips.load()[0]["audio_source"][1:-1])
    torch.testing.assert_close(*features, atol=0.05, rtol=0)


def test_an_empty_wav_is_named_with_its_rate(clips):
    clips.write(5).wav("0.wav", np.zeros(0, np.int16))
    with pytest.raises(DataError, match=r"0.wav: holds no samples \(16000 Hz, 1 channel"):
        clips.load()[0]


@pytest.mark.parametrize("augment", [False, True])
def test_frames_smaller_than_the_crop_are_refused(clips, augment):
    write_video(clips.write(5).folder / "0.mp4", 5, side=64)
    with pytest.raises(DataError, match=r"0.mp4: its frames are 64x64, smaller than the 88x88"):
        clips.load(image_aug=augment)[0]


def test_lengths_far_from_the_manifest_are_refused(clips):
    clips.write(30).wav("0.wav", random_samples(6400))
    for modalities in ("audio", "audio,video"):
        with pytest.raises(DataError, match=r"0.wav: lasts 10 frames .* manifest says 30"):
            clips.load(modalities=modalities)[0]
    write_video(clips.write(10).folder / "0.mp4", 30)
    with pytest.raises(DataError, match=r"0.mp4: lasts 30 frames .* manifest says 10"):
        clips.load()[0]


def test_audio_may_be_a_fifth_of_a_second_off(clips):
    clips.write(30).wav("0.wav", random_samples(640 * 25))
    assert len(clips.load()[0]["audio_source"]) == 30


def test_unstacked_audio_beside_video_gets_a_warning(clips, caplog):
    assert clips.write(6).load(stack_order_audio=1)[0]["audio_source"].shape == (6, 26)
    assert "Set stack_order_audio=4" in caplog.text
