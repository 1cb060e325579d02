"""Other corpus layouts, noise lists, and labels for later rounds."""

import itertools
import os
import shutil
import sys

import numpy as np
import pytest
import sentencepiece
import torch
from scipy.io import wavfile

from fairseq_speech_ext import load_dataset, load_model
from fairseq_speech_ext.av_hubert.tools.prepare import write_manifests
from fairseq_speech_ext.formats.file_set import write_file_set
from tests.av_hubert.clips import TASK, TRANSCRIPTS, Clips, random_samples, write_video
from tests.av_hubert.commands import disk_fills_at, prepare, write_video_with_sound
from tests.av_hubert.published import pretrained_state, save
from tests.support import CHECKOUT, contents, run

LRS3 = {
    "pretrain/talkA/00001": "A LONG TALK",
    "test/talkZ/00001": "ZOË'S TURN",
    "trainval/talkB/50001": "THE FIRST ONE",
    "trainval/talkB/50002": "THE SECOND ONE",
    "trainval/talkC/50001": "THE THIRD",
}


def ids(folder, split):
    return [row.split("\t")[0] for row in (folder / f"{split}.tsv").read_text().splitlines()[1:]]


@pytest.fixture
def lrs3(tmp_path):
    """As it is downloaded: the sound is in the videos, and a text file lies beside each."""
    for number, (utt_id, text) in enumerate(LRS3.items()):
        video = tmp_path / "lrs3" / f"{utt_id}.mp4"
        write_video_with_sound(video, random_samples(640 * (5 + number), number), side=224)
        times = "WORD\tSTART\tEND\tASDSCORE\nA\t0.1\t0.2\t5.0\n"
        video.with_suffix(".txt").write_text(f"Text:  {text}\nConf:  4\n\n{times}", "utf-8")
    return tmp_path / "lrs3"


def test_lrs3_as_it_is_downloaded(lrs3, tmp_path, capsys):
    out, before = tmp_path / "data", contents(lrs3)
    assert prepare("manifests", lrs3, "--out", out, "--valid-every", 2, "--subwords", 30) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if "WARNING" in line]
    assert len(warnings) == 1 and "5 of 5 clips" in warnings[0] and "uncropped" in warnings[0]
    names = list(LRS3)
    assert [ids(out, split) for split in ("train", "valid")] == [names[::2], [names[3]]]
    subwords = {"is_s2s": True, "tokenizer_bpe_model": out / "tokenizer.model"}
    test = load_dataset(TASK, out, "test", **TRANSCRIPTS, **subwords, stack_order_audio=4)
    assert test.transcript(0) == "zoë's turn" and len(test[0]["video_source"]) == 6
    sound = wavfile.read(out / "audio/test/talkZ/00001.wav")[1]
    assert np.array_equal(sound, random_samples(640 * 6, 1)) and contents(lrs3) == before
    pieces = sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model"))
    listed = ["<s>", "<pad>", "</s>", "<unk>", *(out / "dict.wrd.txt").read_text().split()[::2]]
    assert listed == [pieces.id_to_piece(index) for index in range(len(pieces))]


def test_lrs3_as_the_original_prepares_it(lrs3, tmp_path, capsys):
    texts = {name.replace("pretrain", "short-pretrain"): text for name, text in LRS3.items()}
    for name in texts:
        for kind in ("video", "audio"):
            (lrs3 / kind / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(lrs3 / f"video/{name}.mp4", 5)
        wavfile.write(lrs3 / f"audio/{name}.wav", 16000, random_samples(3200))
    clips, out = Clips(lrs3), tmp_path / "data"
    clips.text("file.list", reversed(texts))
    clips.text("label.list", reversed(texts.values()))
    clips.text("valid.id", ["trainval/talkB/50001"])
    command = ("manifests", lrs3, "--out", out, "--valid-ids", lrs3 / "valid.id")
    assert prepare(*command) == 0 and "WARNING" not in capsys.readouterr().err
    assert (out / "train.wrd").read_text() == "a long talk\nthe second one\nthe third\n"
    assert prepare(*command, "--subsets", "trainval", "--speakers", "talkB") == 0
    assert ids(out, "train") == ["trainval/talkB/50002"] and not (out / "audio").exists()
    assert prepare(*command, "--subsets", "trainvl") == 2
    assert prepare(*command, "--speakers", "talkA,talkC") == 1
    clips.text("label.list", ["one line"])
    assert prepare(*command) == 1
    printed = capsys.readouterr().err
    for message in ("mean 'trainval'", "valid.id:1: item", "1 lines, but file.list has 5"):
        assert message in printed


def test_an_arabic_tokenizer_with_an_english_dictionary_gets_its_unk_rate(lrs3, tmp_path, caplog):
    english, arabic = tmp_path / "english", tmp_path / "arabic"
    write_manifests(lrs3, english, valid_every=2, subwords=30)
    for path in lrs3.rglob("*.txt"):
        path.write_text("مرحبا بالعالم", "utf-8")
    write_manifests(lrs3, arabic, valid_every=2, subwords=30)
    shutil.copy(english / "dict.wrd.txt", arabic)
    subwords = {"is_s2s": True, "tokenizer_bpe_model": arabic / "tokenizer.model"}
    (item,) = load_dataset(TASK, arabic, "valid", **TRANSCRIPTS, **subwords)
    rate = 100 * (item["label_list"][0][:-1] == 3).double().mean()
    assert rate > 50 and f"{rate:.1f}% of the tokens" in caplog.text


def test_folders_without_text_or_without_sound(clips, tmp_path_factory, capsys):
    folder, out = clips.write(5, 6).folder, tmp_path_factory.mktemp("out")
    command = ("manifests", folder, "--out", out, "--valid-every", 2)
    (folder / "1.mpg").touch()  # passed over for the mp4
    assert prepare(*command) == 0
    assert (out / "valid.tsv").read_text() == f"{folder}\n1\t1.mp4\t1.wav\t6\t3840\n"
    assert len(contents(out)) == 2
    clips.text("0.txt", ["Two", "lines"])
    assert prepare(*command) == 1 and "1.txt: is missing" in capsys.readouterr().err
    clips.text("1.txt", [])
    for wav in folder.glob("*.wav"):
        wav.unlink()
    assert prepare(*command) == 0 and "no sound" in capsys.readouterr().err
    lips = load_dataset(TASK, out, "train", **TRANSCRIPTS, modalities="video")
    assert lips.transcript(0) == "two lines" and len(lips[0]["video_source"]) == 5


@pytest.mark.parametrize("utt_id", ["../../outside", "{root}/outside"])
def test_an_id_cannot_write_outside_the_output_folder(tmp_path, capsys, utt_id):
    write_video_with_sound(tmp_path / "outside.mp4", random_samples(3200))
    write_video_with_sound(tmp_path / "corpus/video/a.mp4", random_samples(3200))
    rows = ["id\ttext", f"{utt_id.format(root=tmp_path)}\tx", "a\tx"]
    Clips(tmp_path / "corpus").text("transcripts.tsv", rows)
    out = tmp_path / "data"
    assert prepare("manifests", tmp_path / "corpus", "--out", out, "--valid-every", 2) == 1
    assert "would put its wav outside" in capsys.readouterr().err
    assert set(tmp_path.rglob("*.wav")) <= {out / "audio/a.wav"} and not list(out.glob("*.tsv"))


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_manifests_and_labels(corpus, data, tmp_path, capsys):
    shutil.copytree(data, tmp_path / "data")
    shutil.copytree(data, tmp_path / "plain", ignore=shutil.ignore_patterns("*km*"))
    before = contents(tmp_path)
    with disk_fills_at(1000):
        assert prepare("manifests", corpus, "--out", tmp_path / "plain", "--valid-every", 3) == 1
        assert prepare("clusters", tmp_path / "data", "--clusters", 2) == 1
        assert prepare("features", data, "--out", tmp_path / "shards") == 1
    assert contents(tmp_path) == before and capsys.readouterr().err.count("File too large") == 3


@pytest.mark.parametrize("fatal_step", range(8))
def test_a_kill_at_any_step_leaves_no_mixed_set(tmp_path, fatal_step):
    names, steps = ("labels", "dictionary", "manifest"), itertools.count()
    write_file_set(tmp_path, dict.fromkeys(names, b"old"))
    if not (child := os.fork()):

        def die_on_time(event, _):
            if event in ("os.remove", "os.rename") and next(steps) == fatal_step:
                os._exit(9)

        try:
            sys.addaudithook(die_on_time)
            write_file_set(tmp_path, dict.fromkeys(names, b"new"))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    left = [(tmp_path / name).read_bytes() for name in names if (tmp_path / name).exists()]
    assert len(set(left)) <= 1 and (len(left) == 3 or not (tmp_path / "manifest").exists())


def test_noise_lists_keep_splits_apart_and_kinds_level(clips, capsys):
    folder, out = clips.folder, clips.folder / "noise"
    for kind in ("music", "talk"):
        (folder / kind).mkdir()
    for number in range(4):
        clips.wav(f"music/{number}.wav", np.full(8000 * 25, 1000 * (number + 1), np.int16), 8000)
        tone = np.sin(2 * np.pi * 100 * (number + 1) * np.arange(1600) / 16000)
        clips.wav(f"talk/{number}.wav", (tone * 10.0**-number).astype(np.float32))
    command = ("noise", folder / "music", folder / "talk", "--babble", folder / "talk", "--out")
    assert prepare(*command, out) == 0

    def listed(name):
        return (out / f"{name}.tsv").read_text().splitlines()

    def sources(kind, split, identify):
        return [identify(wavfile.read(path)[1]) for path in listed(f"{kind}/{split}")]

    def tones(samples):
        spectrum = np.abs(np.fft.rfft(samples))
        return frozenset(np.flatnonzero(spectrum > spectrum.max() / 4).tolist())

    splits = "train", "valid", "test"
    levels = [sources("music", split, lambda x: (len(x), round(x[99], -2))) for split in splits]
    assert list(map(len, levels)) == [4, 2, 2]
    assert sorted(set().union(*levels)) == [(160000, 1000 * n) for n in (1, 2, 3, 4)]
    assert list(map(len, map(set, levels))) == [2, 1, 1]
    voices = [frozenset().union(*sources("babble", split, tones)) for split in splits]
    assert sorted(tone for each in voices for tone in each) == [1000, 2000, 3000, 4000]
    assert sum("/music/" in line for line in listed("train")) * 3 == len(listed("train"))
    assert listed("talk/test")[0].startswith(str(folder / "talk"))
    noisy = clips.write(5).load(noise_wav=out, noise_prob=1)
    assert not torch.equal(noisy[0]["audio_source"], clips.load()[0]["audio_source"])
    assert prepare("noise", folder / "music", out / "music/test", "--out", folder / "new") == 1
    assert "too few" in capsys.readouterr().err and not (folder / "new").exists()


@pytest.fixture
def sharded(clips):
    """Five rows, one of them empty, in four shards, one of them empty."""
    folder = clips.write(9, 12, 7, 10).folder
    clips.edit("train.tsv", lambda rows: rows.replace(b"u2\t", b"none\tx\tx\t0\t0\nu2\t"))
    layer = ("--checkpoint", save(pretrained_state()[0], folder / "base.pt"), "--layer", 1)
    features = ("features", folder, "--splits", "train", "--out", folder / "shards", *layer)
    for shard in range(4):
        assert prepare(*features, "--shard", f"{shard + 1}/4") == 0
    return folder, features, ("clusters", folder, "--splits", "train", "--clusters", 5), layer


@pytest.mark.slow
def test_shards_hold_a_layer_and_give_the_labels_of_one_job(sharded):
    folder, _, clusters, layer = sharded
    lengths = [(folder / f"shards/train_{shard}_4.len").read_text().split() for shard in range(4)]
    assert lengths == [["9", "12"], ["0", "7"], ["10"], []]
    files = {"audio": folder / "1.wav", "video": folder / "1.mp4"}
    expected = load_model(folder / "base.pt").embed(**files, layer=1)
    assert np.array_equal(np.load(folder / "shards/train_0_4.npy")[9:], expected)
    for ours in folder.glob("shards/*.source"):  # the original's shards have none
        ours.unlink()
    assert prepare(*clusters, "--features", folder / "shards", "--label", "km2") == 0
    assert prepare(*clusters, *layer, "--label", "whole") == 0
    assert (folder / "train.km2").read_text() == (folder / "train.whole").read_text()
    labels = [item["label_list"][0] for item in Clips(folder).load(labels="km2")]
    assert list(map(len, labels)) == [9, 12, 7, 10]
    assert set(torch.cat(labels).tolist()) == {4, 5, 6, 7, 8}


@pytest.mark.slow
def test_shards_that_do_not_belong_together_are_refused(sharded, capsys):
    folder, features, clusters, _ = sharded

    def refused(message):
        assert prepare(*clusters, "--features", folder / "shards", "--label", "km2") == 1
        assert message in capsys.readouterr().err and not list(folder.glob("*km2*"))

    np.save(folder / "shards/train_2_4.npy", np.full((10, 64), np.nan, np.float32))
    refused("train_2_4.npy: holds NaN")
    (folder / "shards/train_2_4.len").write_text("9\n")
    refused("its .len 9 frames")
    (folder / "shards/train_2_4.len").unlink()
    refused("--shard 3/4")
    assert prepare(*features, "--shard", "2/4", "--layer", 2) == 0
    refused("its source is layer 2 of")
    Clips(folder).edit("train.tsv", lambda rows: rows.replace(b"u0", b"v0"))
    refused("train.tsv as it is")
    assert prepare(*features) == 0
    refused("sets of [1, 4] shards")
    assert prepare(*clusters, "--label", "tsv") == 2
    with pytest.raises(SystemExit, match="2"):
        prepare(*features, "--shard", "2/1")


@pytest.mark.slow
def test_the_recipe_pretrains_in_rounds_and_scores_in_noise(corpus, tmp_path):
    assert prepare("noise", corpus / "audio", "--out", tmp_path / "my noise") == 0
    work = tmp_path / "my work"
    command = [CHECKOUT / "recipes/av_hubert/run.sh", corpus, work, "--speakers", "bass"]
    command += ["--rounds", 2, "--clusters", "4,6", "--noise", tmp_path / "my noise", "--snrs", -5]
    command += ["optimization.max_update=2"]
    run(*command, "--stop-stage", 2)
    run(*command, "--stage", 3, "--stop-stage", 3, "--shards", 2)
    second = torch.load(work / "pretrain2/checkpoint_last.pt")
    assert len(second["model"]["label_embs_concat"]) == 6 + 4 and not list(work.glob("shards*"))
    assert (second["cfg"]["task"]["label_rate"], second["cfg"]["task"]["noise_prob"]) == (25, 0.25)
    output = run(*command, "--stage", 3)
    assert "round 2 of 2" in output and "round 1" not in output
    recogniser = work / "ctc_audio_video_round2"
    assert "pretrain2" in torch.load(recogniser / "checkpoint_last.pt")["cfg"]["model"]["w2v_path"]
    rows = next(recogniser.glob("decoded/snr-*.tsv")).read_text().splitlines()
    assert [row.split("\t")[0] for row in rows] == ["snr", "clean", "-5"]


@pytest.mark.slow
def test_new_rows_are_not_written_under_old_cluster_labels(corpus, tmp_path, capsys):
    manifests = ("manifests", corpus, "--out", tmp_path)
    assert prepare(*manifests) == prepare("clusters", tmp_path, "--clusters", 3) == 0
    assert "label_rate=100" in capsys.readouterr().err
    rows = (tmp_path / "train.tsv").read_text()
    assert (prepare(*manifests), prepare(*manifests, "--valid-every", 4)) == (0, 2)
    assert ".km does not label" in capsys.readouterr().err
    assert (tmp_path / "train.tsv").read_text() == rows
