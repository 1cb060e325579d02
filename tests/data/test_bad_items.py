"""`on_error` and `max_skipped`, from single items to two ranks of the real fairseq-train."""

import io
import os
import re
from collections import Counter

import numpy as np
import pytest
import soundfile
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from fairseq_speech_ext import DataError, build_dataloader
from tests.forked import forked_train
from tests.masked_set.files import frames, load, utterance
from tests.miniature import write_miniature
from tests.support import USER_DIR, assert_same, logged, run
from tests.toy import ToyDataset

pytestmark = pytest.mark.slow

BAD = (0, 6, 7, 19)  # the first item too: some settings are read from it


def with_nan(path):
    content = io.BytesIO()
    if path.suffix == ".npy":
        np.save(content, np.load(path) * np.nan)
    else:
        samples, rate = soundfile.read(path)
        soundfile.write(content, samples * np.nan, rate, "FLOAT", format="WAV")
    return content.getvalue()


@pytest.fixture(scope="module")
def dirty(miniature, tmp_path_factory):
    return write_dirty(miniature.task, tmp_path_factory.mktemp("dirty"))


def write_dirty(task, folder):
    """One item each is missing, empty, cut short, and holds NaN."""
    corpus = write_miniature(task, folder)
    missing, empty, cut, nan = (corpus.media[index] for index in BAD)
    missing.unlink()
    missing.symlink_to("lost")  # where the folder is the manifest, the name must stay
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    nan.write_bytes(with_nan(nan))
    return corpus


def numbers(texts):
    return [int(re.search(r"train(\d\d)", text)[1]) for text in texts]


def warned(caplog):
    return [record.getMessage() for record in caplog.records if "skipping" in record.getMessage()]


def test_raise_names_the_item(dirty):
    with pytest.raises(DataError) as caught:
        list(build_dataloader(dirty.load(), batch_size=3))
    assert numbers([str(caught.value)])[0] in BAD


@pytest.mark.parametrize("workers", [0, 2])
def test_skip_loses_no_good_item_and_logs_each_bad_one_once(dirty, workers, caplog):
    dataset = dirty.load(on_error="skip")
    for epoch in (1, 2):
        loader = build_dataloader(dataset, batch_size=7, num_workers=workers, epoch=epoch)
        seen = numbers(name for batch in loader for name in batch["utt_id"])
        assert sorted(seen) == [index for index in range(20) if index not in BAD]
    assert sorted(numbers(warned(caplog))) == list(BAD)


@pytest.mark.parametrize("task", ["masked_set", "vec2wav"])  # the second is a GAN
def test_two_ranks_finish_an_epoch_and_count_together(task, tmp_path):
    dirty = write_dirty(task, tmp_path / "data")
    output = forked_train(
        *(dirty.data, "--user-dir", USER_DIR, "--save-dir", tmp_path, *dirty.flags, "--no-save"),
        *("--batch-size", 2, "--on-error", "skip", "--max-epoch", 1, "--log-format", "json"),
        *("--num-workers", 1),
        ranks=2,
    )
    assert logged(output, "train_skipped") == [len(BAD)]
    assert sorted(numbers(re.findall("skipping (.*)", output))) == list(BAD)


def test_all_ranks_stop_past_max_skipped(tmp_path):
    corpus = write_miniature("av_hubert_pretraining", tmp_path)
    for index in BAD:
        corpus.media[index].unlink()
    output = forked_train(
        *(corpus.data, "--user-dir", USER_DIR, "--save-dir", tmp_path, *corpus.flags),
        *("--on-error", "skip", "--max-skipped", 3, "--max-epoch", 1, "--num-workers", 0),
        ranks=2,
        status=1,
    )
    assert output.count("more than max_skipped=3 items are bad") == 2


class Flaky(ToyDataset):
    """Item i fails `failures[i]` times."""

    def __init__(self, sizes, failures, **config):
        super().__init__(sizes, on_error="skip", **config)
        self.failures = failures

    def load_item(self, index):
        if self.failures.get(index):
            self.failures[index] -= 1
            raise DataError("cannot be read", item=self.utt_id(index))
        return super().load_item(index)


def test_a_passing_failure_changes_nothing(caplog):
    loaders = [build_dataloader(Flaky([5] * 6, n), batch_size=3) for n in ({1: 2, 4: 1}, {})]
    assert_same(*map(list, loaders))
    assert not warned(caplog)


@given(st.lists(st.tuples(st.integers(3, 6), st.booleans()), min_size=1, max_size=14))
@example([(5, 3 <= index < 9) for index in range(12)])
def test_no_good_item_stands_in_twice_or_passes_the_size_limit(items):
    items = [*items, (9, False)]
    bad = {index: 999 for index, (_, is_bad) in enumerate(items) if is_bad}
    loader = build_dataloader(Flaky([size for size, _ in items], bad), max_tokens=8, batch_size=1)
    if 2 * len(bad) > len(items) - 1:
        with pytest.raises(DataError, match=r"(more than half|every item) of 'train' is bad"):
            list(loader)
        return
    counts = Counter(int(batch["id"]) for batch in loader)
    assert counts.keys() == set(range(len(items) - 1)) - bad.keys()
    assert max(counts.values()) <= 2 and sum(counts.values()) == len(items) - 1


@pytest.mark.parametrize(("limit", "message"), [(2, "max_skipped=2"), (9, "every item")])
def test_a_lost_disk_stops_the_run(limit, message):
    dataset = Flaky([5] * 6, dict.fromkeys(range(6), 99), max_skipped=limit)
    with pytest.raises(DataError, match=message):
        list(build_dataloader(dataset, batch_size=2))


def test_a_loader_of_ones_own_skips_and_logs_too(caplog):
    dataset = Flaky([5] * 4, {2: 99})
    (batch,) = DataLoader(dataset, batch_size=4, collate_fn=dataset.collater)
    assert (batch["utt_id"], len(warned(caplog))) == (["u0", "u1", "u3"], 1)


def test_a_key_that_one_table_lacks_is_a_bad_item(tmp_path):
    corpus = write_miniature("vec2wav", tmp_path)
    table = tmp_path / "train" / "prompt.scp"
    table.write_text(table.read_text().partition("\n")[2])
    dataset = corpus.load(on_error="skip")
    assert len(dataset) == 19 and numbers(dataset.problems.skipped) == [0]


def test_a_bad_noise_file_costs_no_item(miniatures, tmp_path, caplog):
    corpus = miniatures("av_hubert_pretraining")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "train.tsv").write_text(f"empty.wav\n{corpus.media[0]}\n")
    dataset = corpus.load(on_error="skip", noise_wav=tmp_path, noise_prob=1, modalities="audio")
    assert sum(len(batch["id"]) for batch in build_dataloader(dataset, batch_size=5)) == 20
    assert caplog.text.count("empty.wav") == 1 and not dataset.problems.skipped


def test_an_odd_record_does_not_cost_the_rest_of_its_shard(tmp_path):
    records = [utterance(f"u{n}", frames(20 * (n != 1)).astype("<f4")) for n in range(5)]
    (tmp_path / "train_1_1.tfrecords").write_bytes(b"".join(records))
    dataset = load(tmp_path, on_error="skip")
    assert list(map(dataset.utt_id, range(len(dataset)))) == ["u0", "u2", "u3", "u4"]
    with pytest.raises(DataError, match="record 2"):
        load(tmp_path)


@pytest.mark.parametrize("table", ["prompt", "vqidx"])
@pytest.mark.parametrize("shape", [(0, 0), (25, 5)])
def test_an_odd_first_matrix_does_not_set_the_width(table, shape, tmp_path):
    corpus, scp = write_miniature("vec2wav", tmp_path), tmp_path / "train" / f"{table}.scp"
    np.save(tmp_path / "odd.npy", np.zeros(shape, np.float32))
    scp.write_text(f"train00 {tmp_path}/odd.npy\n" + scp.read_text().partition("\n")[2])
    (batch,) = build_dataloader(corpus.load(on_error="skip"), batch_size=20)
    assert sorted(numbers(batch["utt_id"])) == list(range(1, 20))


def test_a_backup_during_the_run_spoils_no_item(tmp_path):
    corpus = write_miniature("masked_set", tmp_path / "data")
    dataset = corpus.load()
    os.link(corpus.media[0], tmp_path / "backup")
    corpus.media[0].chmod(0o400)
    assert dataset[0]["x"].shape == (16, 6)


def test_ranks_that_find_different_items_stop_and_say_why(tmp_path):
    for rank in "01":
        corpus = write_miniature("stop_prediction", tmp_path / rank)
    corpus.media[3].write_bytes(b"")
    words = *corpus.flags, "--user-dir", USER_DIR, "--on-error", "skip", "--cpu", "--no-save"
    script = 'cd "$0" && exec fairseq-train "$RANK" "$@"'
    launch = "torchrun", "--standalone", "--nproc-per-node", 2, "--no-python", "bash", "-c", script
    output = run(*launch, tmp_path, *words, "--max-epoch", 1, status=1)
    assert re.search(r"ranks 0 and 1 found different items .*\(20 and 19\).*train03", output)


def test_outside_training_a_good_item_comes_once():
    dataset = Flaky([5] * 8, dict.fromkeys([0, 1, 2, 4, 5, 7], 99), training=False)
    assert sorted(b["utt_id"] for b in build_dataloader(dataset, batch_size=1)) == [["u3"], ["u6"]]


@pytest.mark.parametrize("ranks", [1, 2])
def test_validation_scores_the_good_items_once_each(ranks, tmp_path):
    scores = []
    for name in ("dirty", "clean"):
        corpus = write_miniature("av_hubert_pretraining", tmp_path / name)
        for number in (0, 2, 3):
            (corpus.data / f"audio/valid0{number}.wav").unlink()
        for path, skip in [("valid.tsv", 1), ("valid.km", 0)] if name == "clean" else []:
            lines = (corpus.data / path).read_text().splitlines(True)
            (corpus.data / path).write_text(
                "".join([*lines[:skip], lines[skip + 1], lines[skip + 4]])
            )
        output = forked_train(
            *(corpus.data, "--user-dir", USER_DIR, *corpus.flags, "--no-save", "--max-update", 1),
            *("--batch-size-valid", 1, "--on-error", "skip", "--log-format", "json"),
            *("--num-workers", 0, "--save-dir", tmp_path),
            ranks=ranks,
        )
        scores.append(logged(output, "valid_loss"))
    assert scores[0] == scores[1] != []
