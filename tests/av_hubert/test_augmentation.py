import numpy as np
import pytest
import torch

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.av_hubert.config import AVHubertTaskConfig
from fairseq_speech_ext.av_hubert.data.augmentation import _time_mask
from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import whole_batch
from tests.support import assert_same, task_from_flags

MASKS = {"audio_time_masks": 2, "video_time_masks": 2, "frequency_masks": 1}


@pytest.fixture
def corpus(miniatures):
    return miniatures("av_hubert_pretraining")


def batch_of(dataset, **options):
    return next(iter(build_dataloader(dataset, batch_size=20, **options)))


@pytest.mark.parametrize("pad_audio", [True, False])
def test_masks_zero_frames_and_bands_and_change_nothing_else(corpus, pad_audio):
    plain, masked = (batch_of(corpus.load(pad_audio=pad_audio, **keys)) for keys in ({}, MASKS))
    before, after = plain["net_input"]["source"], masked["net_input"]["source"]
    real = ~plain["net_input"]["padding_mask"]
    dark = (after["video"] == 0).flatten(3).all(3)[:, 0] & real
    silent, bands = (after["audio"] == 0).all(1) & real, (after["audio"] == 0).all(2)
    assert dark.any() and silent.any() and bands.any() and not torch.equal(dark, silent)
    by_row = bands.view(20, 4, 26)[(real & ~silent).any(1)]
    assert (by_row == by_row[:, :1]).all() and by_row.sum(2).max() <= 8
    before["video"].masked_fill_(dark[:, None, :, None, None], 0)
    before["audio"].masked_fill_(silent[:, None] | bands[..., None], 0)
    assert_same(plain, masked)


def test_masks_follow_the_epoch_and_leave_other_splits_alone(corpus):
    dataset = corpus.load(pad_audio=True, shuffle=False, **MASKS)
    first, again, second = (
        batch_of(dataset, epoch=epoch)["net_input"]["source"]["audio"] for epoch in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, second)
    assert_same(whole_batch(corpus.load("valid", **MASKS)), whole_batch(corpus.load("valid")))


@pytest.mark.slow
@pytest.mark.parametrize("uint8_video", [False, True])
def test_lazy_items_whole_items_and_packs_agree(corpus, tmp_path, uint8_video):
    main(["pack", corpus.task, str(corpus.data), "--split", "train", "--out", str(tmp_path / "p")])
    dataset = corpus.load(uint8_video=uint8_video, **MASKS)
    batch = batch_of(dataset)
    assert_same(dataset.collater([dataset[index] for index in batch["id"].tolist()]), batch)
    packed = corpus.load(uint8_video=uint8_video, pack_dir=tmp_path / "p", **MASKS)
    assert_same(batch_of(packed), batch)


@pytest.mark.slow
def test_the_model_gets_the_same_from_uint8_video(corpus):
    task, config = task_from_flags(corpus.data, *corpus.flags)
    model = task.build_model(config.model).eval()
    inputs = [batch_of(corpus.load(uint8_video=small, **MASKS))["net_input"] for small in (0, 1)]
    assert_same(*(model.extract_features(**net_input)[0] for net_input in inputs))


@pytest.mark.parametrize(("order", "longest"), [(1, 40), (4, 10)])
def test_a_mask_lasts_up_to_its_seconds_at_any_frame_rate(clips, order, longest):
    keys = {"modalities": "audio", "labels": [], "stack_order_audio": order}
    dataset, widths = clips.write(25).load(audio_time_masks=0.9, **keys), []
    for epoch in range(200):
        dataset.set_epoch(epoch)
        widths.append(int((dataset[0]["audio_source"] == 0).all(1).sum()))
    assert (min(widths), max(widths)) == (0, longest)


def test_one_mask_a_second_hides_just_under_a_fifth_and_never_a_whole_clip():
    rng, config = np.random.default_rng(0), AVHubertTaskConfig(modalities=["video"])
    assert 0.17 < np.mean([_time_mask(rng, 260, 1, config) for _ in range(300)]) < 0.2
    assert not any(_time_mask(rng, n, 1, config).all() for n in range(1, 12) for _ in range(50))
