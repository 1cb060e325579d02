import pickle
import shutil

import pytest
import torch
from fairseq import checkpoint_utils, tasks

from fairseq_speech_ext import build_dataloader, load_model
from fairseq_speech_ext.api import ConfigError
from fairseq_speech_ext.training.checkpoint import load_task_and_model
from tests.support import CHECKOUT, USER_DIR, assert_same, fairseq_train, logged, run

# For each task: a key of its items, and where the batch has it.
ARRAYS = {
    "av_hubert_pretraining": ("audio_source", lambda batch: batch["net_input"]["source"]["audio"]),
    "masked_set": ("x", lambda batch: batch["net_input"]["x"]),
    "mel_conversion": ("mel", lambda batch: batch["net_input"]["mel"]),
    "stop_prediction": ("mels", lambda batch: batch["net_input"]["mels"]),
    "vec2wav": ("mel", lambda batch: batch["mel"]),
}
LEAVING_TRACES = """
from pathlib import Path

Path(__file__).with_name("imported").touch()

def jitter(item, rng):
    item["x"] += rng.standard_normal()
    return item
"""


def filling(key):
    def fill(item, rng):
        item[key] = rng.uniform(100, 200) + 0 * item[key].double().numpy()
        return item

    return fill


def batch_of(dataset, **options):
    return next(iter(build_dataloader(dataset, batch_size=40, **options)))


@pytest.mark.slow
def test_a_transform_changes_its_array_alone_and_repeats_in_workers(miniature):
    key, pick = ARRAYS[miniature.task]
    dataset = miniature.load(item_transform=filling(key))
    batch, plain = batch_of(dataset), batch_of(miniature.load())
    drawn, later = (
        set(pick(b).flatten(1)[:, 0].tolist()) for b in (batch, batch_of(dataset, epoch=2))
    )
    assert len(drawn | later) == 40 and min(drawn) >= 100
    assert_same(batch_of(dataset, num_workers=1), batch)
    assert_same(dataset.collater([dataset[index] for index in batch["id"].tolist()]), batch)
    pick(plain)[:] = pick(batch)
    assert_same(plain, batch)
    held_out = (miniature.load("valid", item_transform=each) for each in (filling(key), None))
    assert_same(*map(batch_of, held_out))


def test_in_a_mixture_each_repetition_is_transformed_once_with_its_own_draws(miniatures):
    def shift(item, rng):
        return {**item, "x": item["x"] + rng.uniform(1000, 1500)}

    mixture = miniatures("masked_set").load("train,valid", mix_weights=[1, 4], item_transform=shift)
    means = batch_of(mixture)["net_input"]["x"].mean((1, 2))
    assert means.min() > 990 and means.max() < 1510 and means[20:].std() > 50


def test_the_example_of_the_docs_runs_by_file_by_module_and_after_pickling(
    miniatures, tmp_path, monkeypatch
):
    page = (CHECKOUT / "docs/augmentation.md").read_text()
    (tmp_path / "my_augment.py").write_text(
        page.split("```python\n# my_augment.py\n")[1].split("```")[0]
    )
    monkeypatch.chdir(tmp_path)
    corpus = miniatures("av_hubert_pretraining")
    by_file = pickle.loads(pickle.dumps(corpus.load(item_transform="my_augment.py:jitter")))
    monkeypatch.syspath_prepend(tmp_path)
    assert_same(by_file[0], corpus.load(item_transform="my_augment:jitter")[0])
    added = by_file[0]["audio_source"] - corpus.load()[0]["audio_source"]
    assert added.dtype == torch.float32 and 0.09 < added.std() < 0.11


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("jitter", "expected a function, FILE.py:FUNCTION"),
        ("absent.py:jitter", "absent.py:jitter cannot be imported"),
        ("math:jitter", "has no attribute 'jitter'"),
        ("math:pi", "is no function"),
        (lambda item, rng: None, "item 'train00'.*gave a NoneType"),
        (lambda item, rng: {"id": 0}, "lost"),
        (lambda item, _: {**item, "video_source": item["video_source"][1:]}, "'video_source' from"),
        (lambda item, _: {**item, "video_source": item["video_source"] / 2}, "uint8.*float32"),
    ],
)
def test_a_faulty_transform_is_named_and_never_skipped(miniatures, transform, message):
    corpus = miniatures("av_hubert_pretraining")
    with pytest.raises(ConfigError, match=message):
        corpus.load(item_transform=transform, uint8_video=True, on_error="skip")[0]


@pytest.mark.slow
def test_fairseq_train_runs_it_and_no_way_to_open_its_checkpoint_does(miniatures, tmp_path):
    corpus, trace = miniatures("masked_set"), tmp_path / "imported"
    (tmp_path / "mine.py").write_text(LEAVING_TRACES)
    flags, own = [*corpus.flags, "--max-update", 2], ["--item-transform", "mine.py:jitter"]
    losses = [
        logged(
            fairseq_train(corpus.data, tmp_path / name, *flags, *more, cwd=tmp_path), "train_loss"
        )
        for name, more in [("plain", []), ("run", [*own, "--num-workers", 1])]
    ]
    assert losses[0] != losses[1]
    trace.unlink()

    path = str(tmp_path / "run/checkpoint_last.pt")
    run(
        *("fairseq-validate", corpus.data, "--user-dir", USER_DIR, "--task", corpus.task),
        *("--path", path, "--valid-subset", "train", "--batch-size", 3, "--cpu"),
    )
    load_model(path)
    _, saved, opened = checkpoint_utils.load_model_ensemble_and_task([path])
    for task in (opened, tasks.setup_task(saved.task), load_task_and_model(path)[0]):
        assert_same(task.open_split("train")[0], corpus.load()[0])
    assert not trace.exists()


@pytest.mark.slow
def test_hydra_takes_it_from_a_config_file(miniatures, tmp_path):
    (tmp_path / "mine.py").write_text(LEAVING_TRACES)
    shutil.copytree(USER_DIR / "conf", tmp_path / "conf")
    common = tmp_path / "conf/masked_set/common.yaml"
    common.write_text(common.read_text().replace("transform: null", "transform: mine.py:jitter"))
    run(
        *("fairseq-hydra-train", "--config-dir", "conf", "--config-name", "set_expander_tiny"),
        *(f"common.user_dir='{USER_DIR}'", f"task.data='{miniatures('masked_set').data}'"),
        *("task.set_size=16", "optimization.max_update=1", "common.cpu=true"),
        cwd=tmp_path,
    )
    assert (tmp_path / "imported").exists()
