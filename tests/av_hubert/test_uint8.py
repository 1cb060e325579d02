"""`uint8_video` sends a quarter of the bytes, and the model gets the same input."""

import pytest
import torch
from fairseq.utils import apply_to_sample

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.av_hubert.data.features import scale_on_device
from tests.support import assert_same, task_from_flags


@pytest.fixture
def pair(miniatures):
    corpus = miniatures("av_hubert_pretraining")
    datasets = [corpus.load(pad_audio=True, uint8_video=small) for small in (False, True)]
    return [next(iter(build_dataloader(data, batch_size=20)))["net_input"] for data in datasets]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_scaled_video_is_the_same_in_each_precision(pair, dtype):
    usual, small = apply_to_sample(lambda x: x.to(dtype) if x.is_floating_point() else x, pair)
    source, padding = small["source"], small["padding_mask"]
    assert source["video"].dtype == torch.uint8 and padding.any()
    scaled = scale_on_device(source["video"], source["grey_levels"], padding)
    assert_same(scaled, usual["source"]["video"])


@pytest.mark.slow
def test_the_model_takes_either(pair, miniatures):
    corpus = miniatures("av_hubert_pretraining")
    task, config = task_from_flags(corpus.data, *corpus.flags, "--uint8-video")
    model = task.build_model(config.model).eval()
    assert_same(*(model.extract_features(**net_input)[0] for net_input in pair))


def test_items_collate_alone_too(miniatures):
    dataset = miniatures("av_hubert_pretraining").load(uint8_video=True)
    batch = next(iter(build_dataloader(dataset, batch_size=3)))
    assert_same(dataset.collater([dataset[index] for index in batch["id"].tolist()]), batch)
