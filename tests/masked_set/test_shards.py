import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import DataError
from fairseq_speech_ext.cli.main import main
from tests.masked_set.files import example, frames, load, record, utterance, write_split
from tests.support import assert_same

WRITTEN_BY_TENSORFLOW = bytes.fromhex(
    "4500000000000000ebe668b00a430a0f0a066c656e67746812051a030a01020a110a0866696c656e616d6512050a"
    "030a01610a1d0a05696d61676512140a120a100000803f000000400000404000008040be27b75e"
)
RECORDS = [utterance(f"u{number:02d}", frames(20, seed=number)) for number in range(12)]


def shard(folder, content, name="train_1_1"):
    (folder / f"{name}.tfrecords").write_bytes(content)
    return folder


def flipped(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


def test_reads_a_shard_written_by_tensorflow(tmp_path):
    dataset = load(shard(tmp_path, WRITTEN_BY_TENSORFLOW), set_size=2)
    assert dataset.utt_id(0) == "a"
    assert dataset.read_utterance(0).tolist() == [[1, 2], [3, 4]]
    assert utterance("a", np.float32([[1, 2], [3, 4]])) == WRITTEN_BY_TENSORFLOW


def test_shards_are_counted_and_give_the_items_of_the_files(tmp_path):
    files = load(write_split(tmp_path / "files" / "train", [20] * 12))
    for number in range(1, 11):
        shard(
            tmp_path,
            b"".join(RECORDS[number - 1 : number + 2 * (number == 10)]),
            f"train_{number}_10",
        )
    shard(tmp_path, RECORDS[0], "train_other_1_1")
    for path in (tmp_path, f"{tmp_path}/"):
        assert_same(list(load(path)), list(files))
    assert load(tmp_path).utt_id(11) == "u11"


@given(
    order=st.permutations(["image", "length", "filename", "speaker"]),
    name=st.text(st.characters(categories=["L", "N", "Zs"]), max_size=150),
    length=st.integers(2, 140),
    width=st.integers(1, 3),
)
def test_keys_come_in_any_order_at_any_alignment(order, name, length, width):
    values = frames(length, width)
    parts = {"image": values.tobytes(), "length": length, "filename": name.encode(), "speaker": 300}
    with tempfile.TemporaryDirectory() as folder:
        shard(Path(folder), record(example({key: parts[key] for key in order})))
        dataset = load(folder, set_size=length, feature_scale=1)
        x = dataset[0]["x"].numpy()
    assert dataset.utt_id(0) == name
    assert np.array_equal(x[x[:, 0].argsort()], values)


@given(st.integers(1, len(RECORDS[1]) - 1))
def test_a_shard_cut_anywhere_names_the_record(kept):
    with tempfile.TemporaryDirectory() as folder:
        shard(Path(folder), RECORDS[0] + RECORDS[1][:kept])
        with pytest.raises(DataError, match=r"train_1_1\.tfrecords: is cut short in record 2"):
            load(folder)


@given(st.binary(max_size=40))
def test_a_foreign_payload_is_a_data_error(payload):
    with tempfile.TemporaryDirectory() as folder:
        shard(Path(folder), record(payload))
        with pytest.raises(DataError, match="record 1 "):
            load(folder)


@pytest.mark.parametrize(
    "content, message",
    [
        (RECORDS[0] + flipped(RECORDS[1], 0), "record 2 has a bad header"),
        (RECORDS[0] + flipped(RECORDS[1], 9), "record 2 has a bad header"),
        (gzip.compress(RECORDS[0]), "compressed: unpack it"),
        (b"", "holds no records"),
        (record(example({"image": b"1234", "filename": b"a"})), "record 1 lacks length"),
        (record(example({"image": b"1234", "filename": b"a", "length": 3})), "not 3 rows"),
        (b"".join([*RECORDS[:2], utterance("w", frames(20, 3))]), "'w': record 3 is 3 wide"),
    ],
    ids=["length", "checksum", "gzip", "empty", "key", "size", "width"],
)
def test_a_bad_shard_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"train_1_1\.tfrecords: .*{message}"):
        load(shard(tmp_path, content))


def test_a_damaged_record_reaches_no_batch(tmp_path):
    dataset = load(shard(tmp_path, RECORDS[0] + flipped(RECORDS[1], 200)))
    assert np.array_equal(dataset.read_utterance(0), frames(20))
    with pytest.raises(DataError, match=r"train_1_1\.tfrecords: record 2 fails its payload"):
        dataset.read_utterance(1)
    with pytest.raises(DataError, match="record 2 fails its payload"):
        dataset[1]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_name_that_claims_endless_shards_is_refused_at_once(tmp_path, on_error):
    (tmp_path / "train_1_1000000000000.tfrecords").touch()
    with pytest.raises(DataError, match="found 1 of 1000000000000 shards"):
        load(tmp_path, on_error=on_error)
    assert main(["check", "masked_set", str(tmp_path), "--workers", "1"]) == 1


def test_the_series_must_be_whole_and_alone(tmp_path):
    for name in ("train_1_3", "train_3_3"):
        shard(tmp_path, RECORDS[0], name)
    with pytest.raises(DataError, match=r"train_2_3\.tfrecords: is missing"):
        load(tmp_path)
    with pytest.raises(DataError, match=r"train_1_1\.tfrecords: does not belong"):
        load(shard(tmp_path, RECORDS[0]))
    with pytest.raises(DataError, match="both a folder of features and shards"):
        load(write_split(tmp_path / "train", [20]))
