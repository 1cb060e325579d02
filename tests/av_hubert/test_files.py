"""Manifests, labels and dictionaries, good and bad."""

import codecs
import pickle

import pytest
from fairseq.data import Dictionary

from fairseq_speech_ext import DataError, load_dataset
from tests.av_hubert.clips import TASK, whole_batch
from tests.support import assert_same

SAVED_AS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "utf16": lambda text: text.decode().encode("utf-16"),
    "no final newline": lambda text: text[:-1],
    "blank last lines": lambda text: text + b"\n \n",
    "blank lines between": lambda text: text.replace(b"\n", b"\n\n"),
    "blank first line": lambda text: b"\n" + text,
    "trailing tabs": lambda text: text.replace(b"\n", b"\t\t\n"),
}


@pytest.mark.parametrize("store_labels", [False, True])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_read_like_clean_ones(clips, form, store_labels):
    clean = whole_batch(clips.write(5, 6, 7).load(pad_audio=True))
    for name in ("train.tsv", "train.km", "dict.km.txt"):
        clips.edit(name, SAVED_AS[form])
    assert_same(whole_batch(clips.load(pad_audio=True, store_labels=store_labels)), clean)


@pytest.mark.parametrize(
    "lines", [["a", "b", "", "d"], ["", "b", "c", "d"], ["a", "", "", "c", "d"]]
)
def test_a_blank_transcript_does_not_hide_a_deleted_row(clips, lines):
    clips.write(5, 5, 5).text("train.wrd", lines)
    clips.text("dict.wrd.txt", ["a 1", "b 1", "c 1", "d 1"])
    with pytest.raises(DataError, match=rf"train\.wrd:{lines.index('') + 1}: .*has 3 rows"):
        clips.load_transcripts()


def test_a_manifest_may_come_from_a_spreadsheet(clips):
    clean = clips.write(5).load()[0]
    clips.text("train.tsv", [f'"{clips.folder}"\t""\t""', '"u0"\t"0.mp4"\t"0.wav"\t"5.0"\t"3200"'])
    assert_same(clips.load()[0], clean)


@pytest.mark.parametrize("store_labels", [False, True])
def test_accented_and_empty_transcripts_keep_their_rows(clips, store_labels):
    lines = ["été à côté", "", "à"]
    clips.write(5, 5, 5).text("train.wrd", lines)
    clips.text("dict.wrd.txt", ["été 1", "à 1", "côté 1"])
    dataset = clips.load_transcripts(store_labels=store_labels)
    assert [dataset.transcript(index) for index in range(3)] == lines
    assert whole_batch(dataset)["target"].tolist() == [[4, 5, 6], [1, 1, 1], [5, 1, 1]]


def test_labels_are_encoded_as_fairseq_would(clips):
    clips.write(5).text("train.wrd", ["c  x\ta b"])
    clips.text("dict.wrd.txt", ["a 9", "b 3", "c 1", "a 1 #fairseq:overwrite"])
    dictionary = Dictionary.load(str(clips.folder / "dict.wrd.txt"))
    expected = dictionary.encode_line("c x a b", add_if_not_exist=False, append_eos=False)
    assert clips.load_transcripts()[0]["label_list"][0].tolist() == expected.tolist()


def test_stored_labels_outlive_their_file(clips):
    stored, lazy = clips.write(5).load(store_labels=True), clips.load()
    clips.text("train.km", ["9 9 9 9 9 9"])
    assert pickle.loads(pickle.dumps(stored))[0]["label_list"][0].tolist() == [4, 5, 6, 7, 8]
    with pytest.raises(DataError, match=r"train.km: has changed"):
        lazy[0]


def test_colons_and_spaces_survive_and_absolute_paths_win(clips):
    clean = clips.write(5).load()[0]
    (clips.folder / "a: b").mkdir()
    (clips.folder / "0.wav").rename(clips.folder / "a: b" / "c:d.wav")
    row = f"spk:1\t{clips.folder}/0.mp4\tc:d.wav\t5\t3200"
    clips.text("train.tsv", [clips.folder / "a: b", row])
    assert_same(clips.load()[0], {**clean, "fid": "spk:1", "utt_id": "spk:1"})


@pytest.mark.parametrize("from_parent", [False, True])
def test_a_relative_root_counts_from_the_working_directory_or_the_manifest(
    clips, monkeypatch, from_parent
):
    clean = clips.write(5).load()[0]
    root = clips.folder.name if from_parent else "."
    clips.text("train.tsv", [root, "u0\t0.mp4\t0.wav\t5\t3200"])
    monkeypatch.chdir(clips.folder.parent)
    assert_same(clips.load()[0], clean)


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("train.tsv", ["/", "", "u\tv\ta\t5"], r"train.tsv:3: found 4 tab-separated fields"),
        (
            "train.tsv",
            ["/", "u\tv\ta\tfive\t1"],
            r"train.tsv:2: item 'u': the frame count is 'five'",
        ),
        ("train.tsv", ["u\tv\ta\t5\t1"], r"train.tsv:1: .* where the root folder belongs"),
        ("train.km", ["0 1 2 3 4"], r"train.km:2: has 1 lines .* has 2 rows"),
        ("train.km", ["0", "1", "2"], r"train.km:3: has 3 lines .* has 2 rows"),
        ("dict.km.txt", ["0 1", "1"], r"dict.km.txt:2: found '1', expected a symbol and a count"),
        ("dict.km.txt", ["0 1", "0 1"], r"dict.km.txt:2: the symbol '0' is in the dictionary"),
        ("dict.km.txt", [], r"dict.km.txt: lists no symbols"),
    ],
)
def test_a_bad_line_is_named(clips, name, lines, message):
    clips.write(5, 5).text(name, lines)
    with pytest.raises(DataError, match=message):
        clips.load()


@pytest.mark.parametrize("name", ["train.tsv", "train.km", "dict.km.txt"])
def test_a_missing_file_is_named(clips, name):
    (clips.write(5).folder / name).unlink()
    with pytest.raises(DataError, match=f"{name}: cannot be read"):
        clips.load()


def test_no_rows_or_none_kept_is_an_error_with_counts_and_rates(clips):
    clips.write(5, 10, 10, 40)
    with pytest.raises(DataError) as raised:
        clips.load(sample_rate=16000, min_sample_size=6, max_sample_size=30)
    for part in (
        "kept 0 of 4",
        "1 below",
        "1 above",
        "2 whose",
        "sample_rate=16000",
        "label_rate=25",
    ):
        assert part in str(raised.value)
    clips.text("train.tsv", ["/"])
    with pytest.raises(DataError, match="kept 0 of 0"):
        clips.load(labels=[])


def test_limits_are_inclusive_and_labels_stay_with_their_rows(clips):
    dataset = clips.write(4, 5, 9, 8).load(min_sample_size=5, max_sample_size=8)
    kept = [(item["id"], item["fid"], int(item["label_list"][0][0])) for item in dataset]
    assert kept == [(0, "u1", 5), (1, "u3", 7)]


def test_skip_verify_does_not_stop_the_duration_filter(clips, caplog):
    clips.write(10, 10, 10).frame_labels("km", [10, 8, 7])
    assert [item["fid"] for item in clips.load(skip_verify=True)] == ["u0", "u1"]
    assert "kept 2 of 3 items; dropped 1 whose duration" in caplog.text


def test_a_dictionary_that_starts_at_one_gets_a_warning(clips, caplog):
    clips.write(5).load()
    assert "<unk>" not in caplog.text
    clips.text("dict.km.txt", [f"{cluster} 1" for cluster in range(1, 6)])
    clips.load()
    assert "train.km:1: '0' is not in the dictionary; 20.0%" in caplog.text


def test_a_tokenizer_that_does_not_fit_the_dictionary_gets_a_warning(clips, subword_data, caplog):
    clips.write(5).load_transcripts(
        is_s2s=True, tokenizer_bpe_model=subword_data / "tokenizer.model"
    )
    assert "tokens in 1 sampled lines become <unk>" in caplog.text
    with pytest.raises(DataError, match=r"train.wrd: cannot be read as a SentencePiece model"):
        clips.load_transcripts(is_s2s=True, tokenizer_bpe_model=clips.folder / "train.wrd")


def test_labels_may_live_in_another_folder(clips, tmp_path_factory):
    clean, elsewhere = clips.write(5).load()[0], tmp_path_factory.mktemp("labels")
    for name in ("train.km", "dict.km.txt"):
        (clips.folder / name).rename(elsewhere / name)
    assert_same(clips.load(label_dir=elsewhere)[0], clean)


@pytest.mark.parametrize(
    "config", [{"label_rate": 25.0}, {"label_rate": "25"}, {"modalities": None}]
)
def test_equivalent_settings_are_accepted(clips, config):
    assert_same(clips.write(5).load(**config)[0], clips.load()[0])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"modalities": ["vidoe"]}, "modalities cannot be 'vidoe'. Did you mean 'video'"),
        ({"modalities": []}, "expected audio, video or both"),
        ({"label_rate": [25, 100]}, "2 values for 1 label files"),
        ({"label_rate": 0}, "expected positive rates"),
        ({"single_target": True}, "single_target=True does not fit label_rate=25"),
        ({"label_rate": -1}, "single_target=False does not fit label_rate=-1"),
        ({"is_s2s": True}, "is_s2s needs transcripts"),
        ({"stack_order": 4}, "Did you mean 'stack_order_audio'"),
        ({"noise_prob": 2}, "expected at most 1"),
    ],
)
def test_bad_settings_are_refused_at_set_up(clips, config, message):
    with pytest.raises(DataError, match=message):
        clips.write(5).load(**config)


def test_the_example_of_the_readme_runs_on_defaults(clips):
    dataset = load_dataset(
        TASK, clips.write(5).folder, "train", labels=["km"], label_rate=25, sample_rate=25, seed=1
    )
    assert whole_batch(dataset)["target_list"][0].tolist() == [[4, 5, 6, 7, 8]]
