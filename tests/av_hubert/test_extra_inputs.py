"""Waveforms and text in the batch, and the user's function of the samples."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq import tasks
from omegaconf import OmegaConf
from python_speech_features import logfbank

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import TASK, random_samples, whole_batch
from tests.av_hubert.published import pretrained_state, save
from tests.av_hubert.test_scripts import opened
from tests.support import assert_same

BOTH = {"extra_inputs": "waveform,text", "labels": [], "pad_audio": True}


def gain(samples, rng):
    return samples * rng.uniform(0.2, 0.8)


def pack(clips, *keys):
    assert main(["pack", TASK, str(clips.folder), "--out", str(clips.folder / "p"), *keys]) == 0
    return clips.folder / "p"


@pytest.mark.parametrize("modalities", ["audio", "audio,video"])
@pytest.mark.parametrize("pad_audio", [True, False])
def test_the_waveform_is_what_the_filterbank_saw(clips, modalities, pad_audio):
    keys = clips.write(30, 9, 20).noise(random_samples(5000, 9))
    keys.update(modalities=modalities, pad_audio=pad_audio, waveform_transform=gain)
    batch = whole_batch(clips.load(extra_inputs="waveform", **keys))
    waveform, lengths = batch.pop("waveform"), batch.pop("waveform_lengths")
    assert (waveform.dtype, lengths.dtype) == (torch.float32, torch.int64)
    assert lengths.tolist() == [640 * n for n in ((30, 9, 20) if pad_audio else (9, 9, 9))]
    for samples, length, audio in zip(waveform, lengths, batch["net_input"]["source"]["audio"]):
        # The first and last row of a crop also span samples outside it.
        expected = logfbank(samples[:length].numpy() * 32768)[:-1]
        np.testing.assert_allclose(
            audio.T.reshape(-1, 26)[1 : len(expected)], expected[1:], 0, 2e-3
        )
        assert not samples[length:].any()
    assert_same(batch, whole_batch(clips.load(**keys)))


def test_lips_alone_get_the_same_waveform_and_text_needs_no_dictionary(clips):
    noise = clips.write(7, 2, 9).noise(random_samples(5000, 9))
    (clips.folder / "dict.wrd.txt").unlink()
    (clips.folder / "train.wrd").write_bytes("\ufeffHi, Zoë!\r\ndropped\r\nA | b \r\n".encode())
    lips, both = (
        whole_batch(clips.load(modalities=each, min_sample_size=5, **BOTH, **noise))
        for each in ("video", "audio,video")
    )
    assert lips["text"] == ["Hi, Zoë!", "A | b"] and lips["net_input"]["source"]["audio"] is None
    assert_same(lips["waveform"], both["waveform"])
    clean = clips.load(**BOTH)[0]["waveform"]
    assert_same(clean, torch.from_numpy(random_samples(640 * 7) / np.float32(32768)))
    assert not torch.equal(clean, lips["waveform"][0, : len(clean)])


@pytest.mark.parametrize("keys", [{"pad_audio": False}, {"max_trim_sample_size": 8}])
def test_text_is_refused_beside_a_crop(clips, keys):
    with pytest.raises(DataError, match="stays whole"):
        clips.write(7, 9).load(**{**BOTH, **keys})


def test_a_pack_gives_the_same_or_says_what_it_lacks(clips):
    keys = {**BOTH, **clips.write(7, 9).noise(random_samples(5000, 9)), "modalities": "video"}
    keys.update(waveform_transform=gain, video_corruptions="pixel_noise", image_aug=True)
    with pytest.raises(DataError, match="holds no samples"):
        clips.load(pack_dir=pack(clips, "modalities=video"), **keys)
    packed = pack(clips, "modalities=video", "extra_inputs=waveform")
    assert_same(whole_batch(clips.load(pack_dir=packed, **keys)), whole_batch(clips.load(**keys)))


@pytest.mark.parametrize("name", ["checkpoint1-pack1", "pack2", "pack3"])
def test_old_packs_give_the_waveform_of_their_filterbank(name):
    folder = Path(__file__).parents[1] / "stored" / name / TASK
    keys = {**torch.load(folder / "expected.pt")["config"], "normalize": False, "noise_prob": 0}
    keys.update(extra_inputs="waveform", pack_dir=folder / "pack", stack_order_audio=4)
    item = load_dataset(TASK, folder, "train", **keys)[0]
    expected = logfbank(item["waveform"].numpy() * 32768)[:8]
    np.testing.assert_allclose(item["audio_source"].reshape(-1, 26)[:8], expected, atol=2e-3)


def test_the_transform_follows_the_epoch_and_leaves_validation_alone(clips):
    clips.write(5).write(5, split="valid")
    keys = {**BOTH, "waveform_transform": f"{__file__}:gain"}
    dataset, clean = pickle.loads(pickle.dumps(clips.load(**keys))), clips.load(**BOTH)[0]
    first, again = dataset[0], dataset[0]
    dataset.set_epoch(2)
    assert_same(first, again)
    assert len({each["waveform"].max().item() for each in (first, dataset[0], clean)}) == 3
    assert_same(clips.load("valid", **keys)[0]["waveform"], clean["waveform"])


def test_sound_beyond_full_scale_is_scaled_down(clips):
    clean = clips.write(5).load(**BOTH)[0]["waveform"]
    loud = clips.load(**BOTH, waveform_transform=lambda x, rng: torch.from_numpy(x).double() * 99)
    np.testing.assert_allclose(loud[0]["waveform"], clean / clean.abs().max(), atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x, rng: x[1:], r"'u0'.* float32 \[3200\] into float32 \[3199\]"),
        (lambda x, rng: None, "into None"),
        (lambda x, rng: x.astype(np.int16), "into int16"),
        (lambda x, rng: x * np.nan, "NaN"),
        ("no_such_module:f", "waveform_transform=no_such_module:f cannot be imported"),
    ],
)
def test_a_wrong_transform_is_an_error_and_no_skipped_item(clips, transform, message):
    with pytest.raises(DataError, match=message):
        clips.write(5).load(waveform_transform=transform, on_error="skip")[0]


def test_a_checkpoint_cannot_name_the_transform(clips):
    keys = {"waveform_transform": "no_such_module:f"}
    _, saved, task = opened(save(pretrained_state(**keys)[0], clips.folder / "a.pt"))
    assert task.cfg.waveform_transform is saved.task.waveform_transform is None
    config = {"_name": TASK, "data": str(clips.write(5).folder), "labels": [], "seed": 1, **keys}
    with pytest.raises(DataError, match=r"assign it to task.cfg.waveform_transform"):
        tasks.setup_task(OmegaConf.create(config)).load_dataset("train")
