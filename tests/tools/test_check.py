"""`fairseq-speech check` on miniature corpora with planted faults."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.video.frames import write_grey_video
from fairseq_speech_ext.tools import run_settings
from fairseq_speech_ext.tools.check.run import check_data
from tests.miniature import COUNTS, TASKS, write_miniature
from tests.support import assert_same
from tests.toy import ToyDataset, ToyTask

AV = "av_hubert_pretraining"


@pytest.fixture
def check(capsys):
    def run(corpus, *arguments, bare=False):
        keys = [] if bare else corpus.pairs
        words = [corpus.task, corpus.data, "--json", "--workers=1", *keys, *arguments]
        status = main(["check", *map(str, words)])
        report = json.loads(capsys.readouterr().out)
        assert status == bool(report["errors"]) == bool(messages(report))
        return report

    return run


@pytest.fixture
def fresh(tmp_path):
    return lambda task: write_miniature(task, tmp_path / "my data: one")


def messages(report, severity="error"):
    return [found["message"] for found in report["problems"] if found["severity"] == severity]


def assert_found(report, *expected, severity="error"):
    """Each text is in a message of its own, and there is no other message."""
    found = messages(report, severity)
    assert [sum(text in message for message in found) for text in expected] == [1] * len(expected)
    assert len(found) == len(expected), found


def edit_lines(path, **changes):
    """`n3=...` replaces line 3 by a text, or by a function of the old one."""
    lines = path.read_text().splitlines()
    for key, change in changes.items():
        position = int(key[1:]) - 1
        lines[position] = change(lines[position]) if callable(change) else change
    path.write_text("".join(f"{line}\n" for line in lines))


def append(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def first_line(path, skip=0):
    return path.read_text().splitlines()[skip]


def ids(dataset):
    return [dataset.utt_id(index) for index in range(len(dataset))]


def test_a_sound_corpus_passes_and_is_summarised(miniature, check):
    report = check(miniature, "--deep")
    assert not report["problems"]
    assert {name: split["items"] for name, split in report["splits"].items()} == COUNTS
    if miniature.task == "masked_set":
        seconds = [len(np.load(path)) / 50 for path in miniature.media]
    else:
        seconds = [soundfile.info(path).duration for path in miniature.media]
    train = report["splits"]["train"]
    assert train["hours"] == pytest.approx(sum(seconds) / 3600, rel=0.05)
    assert train["seconds"]["max"] == pytest.approx(max(seconds), rel=0.05)


@pytest.mark.parametrize("task", TASKS)
def test_all_bad_media_are_found_and_the_cleaned_copy_holds_the_rest(task, fresh, check, tmp_path):
    corpus = fresh(task)
    before, (empty, cut, nan) = ids(corpus.load()), corpus.media[3:6]
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:300])
    if task == "masked_set":
        np.save(nan, np.load(nan) * np.nan)
    else:
        samples, rate = soundfile.read(nan)
        samples[500] = np.nan
        soundfile.write(nan, samples, rate, "FLOAT")
    files = sorted(corpus.data.rglob("*"))
    assert_found(check(corpus), empty.name, cut.name)
    assert_found(
        check(corpus, "--deep", "--clean", tmp_path / "clean"), "train03", "train04", "NaN"
    )
    assert sorted(corpus.data.rglob("*")) == files
    cleaned = corpus._replace(data=tmp_path / "clean")
    item = corpus.load("valid")[4]
    if task == "mel_conversion":  # Its ids are the listed paths, which the copy makes absolute.
        before = [str(corpus.data / path) for path in before]
        item["utt_id"] = str(corpus.data / item["utt_id"])
    assert ids(cleaned.load()) == before[:3] + before[6:]
    assert_same(cleaned.load("valid")[4], item)
    assert not check(cleaned, "--deep")["problems"]


def test_workers_change_nothing_and_long_lists_are_cut_short(fresh, check, monkeypatch, capsys):
    monkeypatch.setattr("fairseq_speech_ext.tools.check.split._CHUNK_ITEMS", 4)
    corpus = fresh("mel_conversion")
    append(corpus.data / "train_list.txt", "\n".join(f"gone{n}.wav|0" for n in range(30)))
    report = check(corpus, "--deep")
    assert report["errors"] == 30 and check(corpus, "--deep", "--workers=2") == report
    assert main(["check", corpus.task, str(corpus.data), "--split", "train"]) == 1
    text = capsys.readouterr().out
    assert text.count("no such audio file") == 20 and "and 10 more" in text
    assert "train: 20 usable items" in text and "valid" not in text.split("assumed:")[1]


def test_av_hubert_faults_are_found_together_and_labels_stay_in_line(fresh, check, tmp_path):
    corpus = fresh(AV)
    data, sound = corpus.data, corpus.load()
    labels = {item["fid"]: item["label_list"][0] for item in sound}
    edit_lines(
        data / "train.tsv",
        n2="no tabs",
        n4=lambda row: row.replace("\t", "\tx", 3).replace("\tx/", "\t/"),
        n12=lambda row: row.replace("train10", "train09", 1),
    )
    edit_lines(data / "train.km", n5="1 2", n6=lambda line: "7" + line[1:])
    (data / "video/train06.mp4").unlink()
    corpus.media[6].unlink()
    soundfile.write(corpus.media[7], np.zeros(100), 16000)
    write_grey_video(data / "video/train08.mp4", np.zeros((15, 32, 32), np.uint8), 25)
    append(data / "train.tsv", first_line(data / "valid.tsv", 1).replace("valid00", "alias", 1))
    append(data / "train.km", first_line(data / "valid.km"))
    assert_found(
        check(corpus, "--clean", tmp_path / "clean"),
        "train.tsv:2: found 1 tab-separated",
        "train.tsv:4: item 'train02': the frame count is 'x",
        "train.km:5: item 'train04': has 2 labels",
        "train.km:6: item 'train05': the label '7' is not in",
        "no such video file",
        "no such audio file",
        "train07.wav: lasts 0 frames",
        "smaller than the 88x88 crop",
        "train.tsv:12: item 'train09': repeats",
        "train.tsv:22: item 'alias': is in 'valid' too, as 'valid00'",
    )
    cleaned = corpus._replace(data=tmp_path / "clean").load()
    assert ids(cleaned) == [f"train{n:02d}" for n in (1, 3, 9, *range(11, 20))]
    for item in cleaned:
        assert torch.equal(item["label_list"][0], labels[item["fid"]])


def test_av_hubert_needs_no_keys(fresh, check):
    corpus = fresh(AV)
    shutil.rmtree(corpus.data / "video")
    for split, count in COUNTS.items():
        frames = (corpus.data / f"{split}.km").read_text().splitlines()
        (corpus.data / f"{split}.mfcc").write_text("\n".join(" ".join([n] * 4) for n in frames))
        (corpus.data / f"{split}.wrd").write_text("a b a c\n" * count)
    shutil.copy(corpus.data / "dict.km.txt", corpus.data / "dict.mfcc.txt")
    (corpus.data / "dict.wrd.txt").write_text("a 1\nb 1\n")
    report = check(corpus, "--split=train", "max_sample_size=17", bare=True)
    assumed = {"labels": ["km", "mfcc", "wrd"], "label_rate": [25, 100, -1]}
    assert report["assumed"] == {**assumed, "modalities": ["audio"]} and not report["errors"]
    assert_found(report, "train.wrd: 25% of the tokens", "no video", severity="warning")
    long = sum(soundfile.info(path).frames > 17 * 640 for path in corpus.media)
    assert report["splits"]["train"]["dropped"] == {"above max_sample_size=17": long}
    assert check(corpus, "modalities=audio,video", bare=True)["errors"] == 25


def test_labels_out_of_line_hide_no_other_fault_and_are_not_copied(fresh, check, tmp_path):
    corpus = fresh(AV)
    append(corpus.data / "train.km", "1 2 3")
    append(corpus.data / "dict.km.txt", "5\n4 1")
    corpus.media[0].unlink()
    (tmp_path / "train.tsv").write_text(f"{corpus.media[1]}\ngone.wav\ntrain.tsv\n")
    assert_found(
        check(corpus, "--split=train", "--clean", tmp_path / "clean", f"noise_wav={tmp_path}"),
        "train.km:21: has 21 lines",
        "dict.km.txt:7: the symbol '4'",
        "no such audio file",
        "train.tsv:2: no such noise file",
        "cannot be read as audio",
        "no cleaned copy was written",
        "dict.km.txt:6: found '5'",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my data: one", "train.tsv"]


def test_mel_conversion_checks_speakers_rates_and_overlap(fresh, check):
    corpus = fresh("mel_conversion")
    (corpus.data / "speakers.txt").write_text("Ann\nBob\n")
    edit_lines(corpus.data / "train_list.txt", n1=lambda line: line[:-1] + "31", n2="a.wav")
    append(corpus.data / "train_list.txt", "audio/valid00.wav|0")
    soundfile.write(corpus.media[5], np.zeros((4000, 2)), 44100)
    report = check(corpus, bare=True)
    assert_found(report, "found speaker 31, expected 0 to 1", ":2: found 'a.wav'", "'valid' too")
    assert_found(report, "44100 Hz in 2 channels", severity="warning")
    assert "29 of the 32 speakers have no clip" in str(check(corpus, "num_domains=32"))


def test_vec2wav_checks_keys_and_lengths_and_cleans_segments(fresh, check, tmp_path):
    corpus = fresh("vec2wav")
    train, before = corpus.data / "train", corpus.load()[19]
    (train / "segments").write_text("".join(f"{p.stem} {p.stem} 0 -1\n" for p in corpus.media))
    edit_lines(train / "segments", n1="train00 train00 2 1", n2="train01 train01 0 0.1")
    edit_lines(train / "prompt.scp", n3=lambda line: line.replace("train02", "other", 1))
    append(train / "vqidx.scp", first_line(train / "vqidx.scp", 5))
    append(train / "wav.scp", f"piped touch {tmp_path / 'ran'} |")
    (train / "utt2num_frames").write_text("train03 99\ntrain04 many\n")
    report = check(corpus, "--clean", tmp_path / "clean")
    assert_found(
        report,
        "expected 0 <= start < end",
        "item 'train00': is not in",
        "segments:2: item 'train01': has 2400 samples",
        "item 'train02': is not in",
        "utt2num_frames says 99",
        "found 'many'",
        "vqidx.scp:21: item 'train05': repeats the key of line 6",
        "is a shell command",
    )
    assert_found(report, "such as 'other'", "utt2num_frames lacks 18", severity="warning")
    cleaned = corpus._replace(data=tmp_path / "clean")
    assert len(cleaned.load()) == 16 and not (tmp_path / "ran").exists()
    assert_same({**cleaned.load()[15], "id": 19, "draw_key": before["draw_key"]}, before)
    assert not check(cleaned)["problems"]


def test_a_vec2wav_split_for_decoding_is_checked_too(fresh, check, tmp_path):
    corpus = fresh("vec2wav")
    (corpus.data / "valid/mel.scp").unlink()
    edit_lines(corpus.data / "valid/prompt.scp", n2="valid01 gone.ark:5")
    assert_found(check(corpus, "--deep", "--split=valid", "--clean", tmp_path / "out"), "gone.ark")
    assert len(load_dataset("vec2wav", tmp_path / "out", "valid")) == 4


def test_vec2wav_goes_on_without_a_codebook_and_compares_the_splits(fresh, check):
    corpus = fresh("vec2wav")
    (corpus.data / "codebook.npy").unlink()
    corpus.media[0].unlink()
    shutil.copy(corpus.data / "valid/mel.scp", corpus.data / "valid/prompt.scp")
    found = str(messages(check(corpus, "--deep")))
    assert "no such codebook" in found and "train00.wav" in found and "is 80 wide" in found


def test_a_task_without_checks_of_its_own_is_opened_and_decoded(monkeypatch, tmp_path):
    class Sixth(ToyTask):
        def build_dataset(self, split, *, training):
            return ToyDataset([5, 6, 7], broken=1)

    monkeypatch.setattr(run_settings, "task_class", lambda name: Sixth)
    settings = run_settings.RunSettings("sixth", {"data": "/nowhere"})
    assert not check_data(settings).count("error")
    report = check_data(settings, deep=True, clean=tmp_path / "out")
    text = "\n".join(report.lines())
    assert "list.txt:7: item 'u1': is broken" in text and "train: 2 usable items\n" in text
    assert "has no split 'valid'" in text and "cannot write one" in text and not report.cleaned


def test_stop_prediction_checks_the_labels_beside_each_clip(fresh, check):
    corpus = fresh("stop_prediction")
    train = corpus.data / "train"
    (train / "train00_se.pth").unlink()
    torch.save(([0.5], [1.5]), train / "train01_se.pth")
    torch.save(([1], [10**6]), train / "train02_se.pth")
    for name in ("valid00.wav", "valid00_se.pth"):
        shutil.copy(corpus.data / "valid" / name, train)
    report = check(corpus, "--deep")
    missing, shared = "has no train00_se.pth", "is in 'valid' too"
    assert_found(report, missing, "found the start 0.5", "1000000 lies past", shared)


def test_a_split_that_cannot_be_opened_hides_no_other(fresh, check):
    corpus = fresh("masked_set")
    for path in corpus.media:
        path.write_bytes(b"")
    np.save(corpus.data / "valid/wide.npy", np.zeros((30, 7), np.float32))
    report = check(corpus)
    assert report["errors"] == 22 and "is 7 wide" in messages(report)[-1]
    assert list(report["splits"]) == ["valid"]


def test_a_copy_under_another_name_leaves_training_and_the_cleaned_copy_follows(
    fresh, check, tmp_path
):
    corpus, out = fresh("masked_set"), tmp_path / "clean"
    assert not check(corpus, "--clean", out)["errors"]
    shutil.copy(corpus.data / "valid/valid02.npy", corpus.media[3])
    assert_found(check(corpus, "--clean", out), "is in 'valid' too, as 'valid02'")
    assert len(corpus._replace(data=out).load()) == 19
    (out / "train/mine.npy").write_bytes(b"mine")
    assert main(["check", corpus.task, str(corpus.data), *corpus.pairs, "--clean", str(out)]) == 2
    assert (out / "train/mine.npy").read_bytes() == b"mine"


def test_no_folder_is_bad_data_and_a_wrong_key_or_output_is_misuse(miniature, tmp_path, capsys):
    assert main(["check", miniature.task, str(tmp_path / "none")]) == 1
    assert "none" in capsys.readouterr().out
    command = ["check", miniature.task, str(miniature.data)]
    assert main([*command, "shufle=true"]) == 2
    assert main([*command, "--clean", str(miniature.data / "clean")]) == 2
    assert "Did you mean 'shuffle'" in (said := capsys.readouterr().err) and "inside" in said
