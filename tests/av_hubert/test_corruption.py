import numpy as np
import pytest
import torch
from scipy import ndimage

from fairseq_speech_ext.av_hubert.config import CORRUPTIONS, decoding_config
from tests.av_hubert.clips import random_samples, whole_batch
from tests.support import assert_same


def frames_of(clips, **keys):
    dataset = clips.load(uint8_video=True, image_aug=True, **keys)
    return dataset[0]["video_source"][..., 0].numpy().astype(float)


def test_each_kind_damages_the_same_stretch_as_documented(clips):
    clean = frames_of(clips.write(20))
    found = {kind: frames_of(clips, video_corruptions=kind) for kind in CORRUPTIONS}
    changed = {kind: np.flatnonzero((each != clean).any((1, 2))) for kind, each in found.items()}
    stretch = changed["pixel_noise"]
    assert stretch.tolist() == list(range(stretch[0], stretch[0] + 10))
    assert changed["blur"].tolist() == changed["occlusion"].tolist() == stretch.tolist()
    assert changed["freeze"].tolist() == stretch[1:].tolist()
    before, after = clean[stretch], {kind: each[stretch] for kind, each in found.items()}
    assert (after["freeze"] == before[0]).all()
    blurred = ndimage.gaussian_filter(before, (0, 4.4, 4.4), mode="mirror")
    assert np.abs(after["blur"] - blurred).max() < 2.5
    assert (after["pixel_noise"] - before)[abs(before - 128) < 10].std() == pytest.approx(50, abs=2)
    covered = (after["occlusion"] != before).any(0)
    assert covered.mean() == pytest.approx(0.5, abs=0.01)
    assert np.ptp(after["occlusion"][:, covered]) == 0


def test_corruption_changes_no_other_draw_and_scales_like_any_frame(clips):
    keys = {**clips.write(12, 20).noise(random_samples(999)), "image_aug": True}
    plain = whole_batch(clips.load(**keys))
    keys["video_corruptions"] = CORRUPTIONS
    for off in ("corruption_prob", "corruption_share"):
        assert_same(whole_batch(clips.load(**keys, **{off: 0})), plain)
    damaged, levels = (whole_batch(clips.load(**keys, uint8_video=small)) for small in (0, 1))
    video = damaged["net_input"]["source"].pop("video")
    assert not torch.equal(video, plain["net_input"]["source"].pop("video"))
    assert_same(damaged, plain)
    scaled = (levels["net_input"]["source"]["video"] / 255 - 0.421) / 0.165
    np.testing.assert_allclose(video[1], scaled[1], atol=1e-5)


def test_training_draws_anew_and_other_splits_do_not(clips):
    clips.write(4).write(4, split="valid")
    clean, seen = clips.load()[0]["video_source"], {}
    for split, share in ("train", 0.5), ("valid", 1):
        dataset, seen[split] = (
            clips.load(split, video_corruptions="pixel_noise", corruption_prob=share),
            [],
        )
        for epoch in range(30):
            dataset.set_epoch(epoch)
            seen[split].append((dataset[0]["video_source"] - clean).sum().item())
    assert 8 < seen["train"].count(0) < 22 and len(set(seen["train"])) > 8
    assert len(set(seen["valid"])) == 1 and all(seen["valid"])


def test_decoding_does_not_inherit_the_corruption_of_training():
    assert decoding_config({"video_corruptions": ["blur"]}, {})["video_corruptions"] == []
