"""Several splits as one dataset: in Python, in the commands, and under fairseq-train."""

import json
import logging
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from fairseq.tasks.multilingual_masked_lm import MultiLingualMaskedLMTask
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from fairseq_speech_ext import DataError, build_dataloader
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.data.mixing import mix
from tests.forked import forked_train
from tests.miniature import write_miniature
from tests.support import USER_DIR, assert_close, assert_same, hydra_train, logged
from tests.toy import ToyDataset

BOTH = "train,../second/valid"  # the names of the second's items differ from the first's


def write_two(task, folder):
    for name in ("second", "first"):
        corpus = write_miniature(task, folder / name)
        if task == "mel_conversion":
            (corpus.data / "speakers.txt").write_text("a\nb\n")
        if task == "av_hubert_pretraining":
            np.savez(corpus.data / "centroids.km.npz", centroids=np.eye(5), features="")
    return corpus


@pytest.fixture(scope="module")
def two(miniature, tmp_path_factory):
    return write_two(miniature.task, tmp_path_factory.mktemp("two"))


def toys(lengths, **options):
    parts = [ToyDataset([5 + part] * length) for part, length in enumerate(lengths)]
    return mix(parts, list(map(str, lengths)), **options)


def seen(dataset, epoch):
    """Each item's corpus, name and draw."""
    loader = build_dataloader(dataset, batch_size=4, epoch=epoch)
    return [
        (loader.dataset.size(index) - 5, name, draw)
        for batch in loader
        for index, name, draw in zip(
            batch["id"], batch["utt_id"], batch["net_input"]["draw"].tolist()
        )
    ]


@given(
    st.lists(
        st.tuples(st.integers(1, 8), st.sampled_from([0.5, 1, 1.5, 3])), min_size=1, max_size=3
    )
)
def test_each_item_comes_as_often_as_its_weight_says_and_never_with_the_same_draws(parts):
    lengths, weights = [2 * half for half, _ in parts], [weight for _, weight in parts]
    items = seen(toys(lengths, weights=weights), epoch=2)
    for part, (length, weight) in enumerate(zip(lengths, weights)):
        counts = Counter(name for own, name, _ in items if own == part)
        assert sum(counts.values()) == length * weight
        assert set(counts.values()) <= {np.floor(weight), np.ceil(weight)}
    assert len({draw for _, _, draw in items}) == len(items)


def test_a_half_is_fresh_in_each_epoch_and_repeats_under_any_loader():
    dataset = toys([4, 40], weights=[1, 0.5])
    first, again, second = (set(seen(dataset, epoch)) for epoch in (1, 1, 2))
    assert first == again and {item[:2] for item in first} != {item[:2] for item in second}
    dataset = pickle.loads(pickle.dumps(dataset))
    loader = DataLoader(
        dataset, 5, collate_fn=dataset.collater, num_workers=1, persistent_workers=True
    )
    for epoch, expected in ((1, first), (2, second)):
        dataset.set_epoch(epoch)
        draws = torch.cat([batch["net_input"]["draw"] for batch in loader]).tolist()
        assert set(draws) == {draw for _, _, draw in expected}


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_alpha_gives_fairseqs_temperature_sampling(alpha):
    lengths = np.array([900, 90, 10])
    task = type("Task", (), {"args": type("Args", (), {"multilang_sampling_alpha": alpha})})
    expected = MultiLingualMaskedLMTask._get_sample_prob(task, lengths) * lengths.sum()
    np.testing.assert_allclose(
        np.bincount(toys(lengths, alpha=alpha).sizes - 5), expected, atol=0.5
    )


@pytest.mark.slow
def test_a_mixture_holds_the_items_of_its_parts_and_logs_their_shares(two, caplog):
    with caplog.at_level(logging.INFO):
        mixture = two.load(BOTH, mix_weights=[1, 2])
    assert "../second/valid: 5 items, " in caplog.text
    assert " hours; 10 in each epoch, 33.3% of the mixture" in caplog.text
    names = Counter(
        name for batch in build_dataloader(mixture, batch_size=4) for name in batch["utt_id"]
    )
    assert sorted(names.values()) == [1] * 20 + [2] * 5
    assert all(("valid0" in name) == (count == 2) for name, count in names.items())
    alone = two.load()
    assert_same(
        mixture.collater(mixture.__getitems__([3, 9])), alone.collater([alone[3], alone[9]])
    )


@pytest.mark.slow
def test_the_commands_take_a_mixture_and_packs_give_its_batches(two, tmp_path, capsys):
    def command(name, *words):
        capsys.readouterr()
        words = name, two.task, two.data, *two.pairs, "mix_weights=1,2", *words
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    split, out = "train,../second/train", tmp_path / "pack"
    expected = list(build_dataloader(two.load(split, mix_alpha=0.5), batch_size=6))
    for packed in ("../second/train", split):  # one from a pack and one from files; then both
        command("pack", "--split", packed, "--out", out, "--workers", 1)
        mixture = two.load(split, pack_dir=out, mix_alpha=0.5)
        assert [part.source.pack is not None for part in mixture.parts] == [packed == split, True]
        assert_close(
            list(build_dataloader(mixture, batch_size=6)), [dict(each) for each in expected]
        )
    assert mixture.parts[1].source.pack.folder == str(out / "second/train")
    report = json.loads(command("check", "--split", split, "--json", f"pack_dir={out}"))
    assert [each["items"] for each in report["splits"].values()] == [20, 20]
    assert "60 items from" in command("bench", "--split", split, "--workers", 0, "--seconds", 0.01)


@pytest.mark.slow
def test_show_plots_each_item_with_its_own_corpus(two, tmp_path):
    words = two.task, two.data, *two.pairs, "mix_weights=0.05,0.2", "--split", BOTH
    assert main(["show", *map(str, words), "--out", str(tmp_path / "batch.html")]) == 0
    page = (tmp_path / "batch.html").read_text()
    assert page.count("<bdi>../second/valid</bdi>") == page.count("<bdi>train</bdi>") == 1


def _widen(folder):
    for path in folder.glob("valid/*.npy"):
        np.save(path, np.tile(np.load(path), 2))


def _name_speakers(folder):
    (folder / "speakers.txt").write_text("a\nc\n")


def test_cluster_labels_without_a_record_are_mixed_only_on_purpose(tmp_path):
    corpus = write_two("av_hubert_pretraining", tmp_path)
    (tmp_path / "second/centroids.km.npz").unlink()
    with pytest.raises(DataError, match=r"one k-means.*allow_unknown_centroids"):
        corpus.load(BOTH)
    assert len(corpus.load(BOTH, allow_unknown_centroids=True)) == 25


def test_mel_folders_without_names_are_refused_in_a_wrapper_too(tmp_path):
    first, second = (write_miniature("mel_conversion", tmp_path / name) for name in "ab")
    assert len(build_dataloader(first.load() + first.load("valid"), batch_size=5)) == 5
    with pytest.raises(DataError, match=r"speaker 0 .* has no speakers\.txt"):
        build_dataloader(first.load() + second.load(), batch_size=5)


@pytest.mark.parametrize(
    ("task", "spoil", "message"),
    [
        (
            "av_hubert_pretraining",
            lambda folder: (folder / "dict.km.txt").write_text("1 1\n0 1\n"),
            "second/dict.km.txt: differs from the dictionary",
        ),
        ("masked_set", _widen, "feature width of '../second/valid' is 12"),
        ("mel_conversion", _name_speakers, "speaker 1 is 'c' here, and 'b' in"),
        ("mel_conversion", lambda f: (f / "speakers.txt").unlink(), "second: has no speakers.txt"),
        (
            "vec2wav",
            lambda folder: np.save(folder / "codebook.npy", np.ones((2, 8, 4), np.float32)),
            "second/codebook.npy: does not have the codebook",
        ),
    ],
)
def test_corpora_that_do_not_fit_together_are_refused(task, spoil, message, tmp_path):
    corpus = write_two(task, tmp_path)
    spoil(tmp_path / "second")
    with pytest.raises(DataError, match=message):
        corpus.load(BOTH)
    assert main(["check", task, str(corpus.data), "--split", BOTH, "--workers", "1"]) == 1


@pytest.mark.parametrize(
    ("split", "config", "message"),
    [
        ("train,valid", {"mix_weights": [1]}, "1 values for the 2 splits"),
        ("train,valid", {"mix_weights": [1, 1], "mix_alpha": 1}, "either mix_alpha"),
        ("train,valid", {"mix_weights": [0, 0]}, "positive weight"),
        ("train,train", {}, "repeated split"),
        ("train,../absent/train", {}, "absent: no such folder"),
    ],
)
def test_misuse_is_explained(split, config, message, miniatures):
    with pytest.raises(DataError, match=message):
        miniatures("stop_prediction").load(split, **config)


def test_a_bad_item_of_a_mixture_counts_once(tmp_path):
    corpus = write_two("mel_conversion", tmp_path)
    (tmp_path / "second/audio/valid03.wav").unlink()
    mixture = corpus.load(BOTH, mix_weights=[1, 3], on_error="skip")
    batches = list(build_dataloader(mixture, batch_size=1))
    assert len(batches) == 35 and len(mixture.problems.skipped) == 1
    assert sum(batch.get("stand_in", False) for batch in batches) == 3


@pytest.mark.slow
@pytest.mark.integration
def test_fairseq_trains_on_a_mixture_and_resumes_it_exactly(two, tmp_path):
    ranks = 2 if two.task == "masked_set" else 1

    def train(folder, updates):
        forked_train(
            *(two.data, "--user-dir", USER_DIR, *two.flags, "--save-dir", tmp_path / folder),
            *("--train-subset", BOTH, "--mix-weights", "0.25,1.4", "--max-update", updates),
            *("--valid-subset", "../second/valid", "--validate-interval", 9, "--num-workers", 0),
            *("--no-epoch-checkpoints", "--batch-size", 3),
            ranks=ranks,
        )
        return torch.load(tmp_path / folder / "checkpoint_last.pt")["model"]

    stopped = train("resumed", 5)  # within an epoch after the first
    if two.task in ("masked_set", "av_hubert_pretraining"):
        assert_same(dict(train("resumed", 9)), dict(train("straight", 9)))
    assert all(weight.isfinite().all() for weight in stopped.values())


@pytest.mark.slow
@pytest.mark.integration
def test_hydra_takes_a_mixture(tmp_path):
    corpus = write_two("masked_set", tmp_path)
    overrides = f"dataset.train_subset='{BOTH}'", "task.mix_weights=[1,3]", "task.set_size=16"
    output = hydra_train(
        "set_expander_tiny", corpus.data, tmp_path / "run", *overrides, "optimization.max_update=1"
    )
    assert "15 in each epoch, 42.9% of the mixture" in output and logged(output, "valid_loss")
