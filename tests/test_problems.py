"""`DataError` and the three policies of `Problems`."""

import logging
import pickle

import pytest
from torch.utils.data import DataLoader

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.av_hubert.data import media
from fairseq_speech_ext.problems import ConfigError, DataError, Problems, citing
from fairseq_speech_ext.tools.check.run import check_data
from fairseq_speech_ext.tools.run_settings import RunSettings
from tests.miniature import write_miniature
from tests.toy import ToyDataset


def fields(error):
    return error.path, error.line, error.item, error.cause, error.fix


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_fields_survive_a_worker_and_a_pickle(workers):
    with pytest.raises(DataError) as raised:
        list(build_dataloader(ToyDataset([5, 5], broken=1), batch_size=1, num_workers=workers))
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert fields(error) == ("list.txt", 7, "u1", "is broken", "Mend it.")


@pytest.mark.slow
def test_an_error_from_a_users_own_code_in_a_worker_keeps_its_message():
    def refuse(items):
        raise ConfigError("is odd", path="a.txt", fix="Change it.")

    with pytest.raises(ConfigError) as raised:
        list(DataLoader([1], collate_fn=refuse, num_workers=1))
    assert str(raised.value) == "a.txt: is odd. Change it."


def test_context_fills_the_gaps_and_never_repeats_itself():
    inner = DataError("is empty", fix="Fill it.").at("a.wav")
    with pytest.raises(DataError) as raised, citing("list", 3), citing("list", item="a"):
        raise inner
    assert fields(raised.value) == ("list", 3, "a", "a.wav: is empty", "Fill it.")
    assert str(raised.value) == "list:3: item 'a': a.wav: is empty. Fill it."


def test_each_policy_does_what_its_table_says(caplog):
    item, line = DataError("bad item"), DataError("bad line")
    with pytest.raises(DataError, match="bad item"):
        Problems().report(item)
    skipping = Problems("skip", limit=1)
    skipping.report(item), skipping.report(item)
    with pytest.raises(DataError, match="bad line"):
        skipping.reject(line)
    assert caplog.messages == ["skipping bad item"]
    with pytest.raises(DataError, match="more than max_skipped=1"):
        skipping.report(line)
    caplog.clear()
    collecting = Problems("collect")
    collecting.report(item), collecting.reject(line), collecting.warn("odd")
    assert [kind for kind, _ in collecting.take()] == ["item", "list", "warning"]
    assert not caplog.messages and not collecting.take()


@pytest.mark.parametrize("policy", ["raise", "skip"])
def test_a_failing_video_is_opened_three_times_and_a_passing_failure_costs_nothing(
    policy, miniatures, monkeypatch
):
    dataset, calls = miniatures("av_hubert_pretraining").load(on_error=policy), []
    decode = media.Media.decode

    def fail_twice(self, row):
        calls.append(row)
        if len(calls) % 3:
            raise DataError("cannot be read")
        return decode(self, row)

    monkeypatch.setattr(media.Media, "decode", fail_twice)
    assert "video_source" in dataset[4] and calls == [4] * 3


def test_check_finds_the_same_with_logging_disabled(tmp_path):
    corpus = write_miniature("stop_prediction", tmp_path)
    for path in corpus.media[:2]:
        path.write_bytes(b"")
    config = {"data": corpus.data, "max_mel_frames": 30}
    usual = check_data(RunSettings(corpus.task, config))
    logging.disable(logging.CRITICAL)
    try:
        silent = check_data(RunSettings(corpus.task, config))
    finally:
        logging.disable(logging.NOTSET)
    assert silent == usual and (silent.count("error"), silent.count("warning")) == (2, 2)
