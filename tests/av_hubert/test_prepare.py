"""Other corpus layouts, noise lists, and labels for later rounds."""

import shutil
import wave

import numpy as np
import pytest
import sentencepiece
import torch
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_dataset, load_model
from tests.av_hubert.clips import TASK, TRANSCRIPTS, Clips, random_samples, write_video
from tests.av_hubert.commands import prepare, visible, write_video_with_sound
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
        write_video_with_sound(video, random_samples(640 * (5 + number), number))
        times = "WORD\tSTART\tEND\tASDSCORE\nA\t0.1\t0.2\t5.0\n"
        video.with_suffix(".txt").write_text(f"Text:  {text}\nConf:  4\n\n{times}", "utf-8")
    return tmp_path / "lrs3"


def test_lrs3s_layout_with_the_sound_in_the_videos(lrs3, tmp_path):
    out, before = tmp_path / "data", contents(lrs3)
    assert prepare("manifests", lrs3, "--out", out, "--valid-every", 2, "--subwords", 30) == 0
    assert sorted(ids(out, "train") + ids(out, "valid") + ids(out, "test")) == list(LRS3)
    assert "pretrain/talkA/00001" in ids(out, "train") and ids(out, "valid")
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
    for number, name in enumerate(texts):
        for kind in ("video", "audio"):
            (lrs3 / kind / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(lrs3 / f"video/{name}.mp4", 5 + number)
        wavfile.write(lrs3 / f"audio/{name}.wav", 16000, random_samples(640 * (5 + number), number))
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


def test_an_arabic_tokenizer_with_an_english_dictionary_gets_its_unk_rate(lrs3, tmp_path, capsys):
    english, arabic = tmp_path / "english", tmp_path / "arabic"
    assert prepare("manifests", lrs3, "--out", english, "--subwords", 30) == 0
    for path in lrs3.rglob("*.txt"):
        path.write_text("مرحبا بالعالم", "utf-8")
    assert prepare("manifests", lrs3, "--out", arabic, "--subwords", 30) == 0
    shutil.copy(english / "dict.wrd.txt", arabic)
    subwords = {"is_s2s": True, "tokenizer_bpe_model": arabic / "tokenizer.model"}
    (item,) = load_dataset(TASK, arabic, "test", **TRANSCRIPTS, **subwords)
    rate = 100 * (item["label_list"][0][:-1] == 3).double().mean()
    assert rate > 50 and f"{rate:.1f}% of the tokens" in capsys.readouterr().err
    with pytest.raises(DataError, match=r"train.wrd:1: .*% of the tokens"):
        load_dataset(TASK, arabic, "train", **TRANSCRIPTS, **subwords)


def test_folders_without_text_or_without_sound(clips, tmp_path_factory, capsys):
    folder, out = clips.write(5, 6).folder, tmp_path_factory.mktemp("out")
    clips.text("valid.id", ["1"])
    command = ("manifests", folder, "--out", out, "--valid-ids", folder / "valid.id")
    (folder / "1.mpg").touch()  # passed over for the mp4
    assert prepare(*command) == 0
    assert (out / "valid.tsv").read_text() == f"{folder}\n1\t1.mp4\t1.wav\t6\t3840\n"
    assert sorted(path.name for path in out.glob("[!.]*")) == ["train.tsv", "valid.tsv"]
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
    write_video_with_sound(tmp_path / "corpus/video/a.mp4", random_samples(3200, 1))
    rows = ["id\ttext", f"{utt_id.format(root=tmp_path)}\tx", "a\tx"]
    Clips(tmp_path / "corpus").text("transcripts.tsv", rows)
    out = tmp_path / "data"
    assert prepare("manifests", tmp_path / "corpus", "--out", out, "--valid-every", 2) == 1
    assert "would put its wav outside" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.wav")) and not out.exists()


def test_common_voices_own_tables_are_not_overwritten(clips, capsys):
    (clips.folder / "clips").mkdir()
    for number, split in enumerate(["train", "dev", "test"]):
        clips.wav(f"clips/{split}.wav", random_samples(3200, number))
        clips.text(f"{split}.tsv", ["client_id\tpath\tsentence", f"{number}\t{split}.wav\tA word"])
    before = contents(clips.folder)
    assert prepare("manifests", clips.folder, "--out", clips.folder) == 2
    assert visible(clips.folder) == before and ".tsv: is " in capsys.readouterr().err


@pytest.mark.parametrize("name", ["audio/test/talkZ/00001.wav", "dict.wrd.txt", "valid.tsv"])
def test_a_users_file_in_the_folder_is_kept(lrs3, tmp_path, name):
    (own := tmp_path / "data" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    assert prepare("manifests", lrs3, "--out", tmp_path / "data") == 2
    assert list(visible(tmp_path / "data").values()) == [b"mine"]


def test_one_broken_video_among_new_ones_changes_nothing(lrs3, tmp_path):
    out = tmp_path / "data"
    assert prepare("manifests", lrs3, "--out", out) == 0
    before, (broken, *others) = visible(out), sorted(lrs3.glob("trainval/*/*.mp4"))
    broken.write_text("no video")
    for number, video in enumerate(others):
        write_video_with_sound(video, random_samples(6400, 10 + number))
    assert prepare("manifests", lrs3, "--out", out) == 1 and visible(out) == before


def test_test_clips_that_become_training_clips_are_in_one_split(tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    clips, out = Clips(corpus), tmp_path / "data"
    for number in range(3):
        clips.wav(f"{number}.wav", random_samples(3200, number))
    for last in ("test", "train"):
        rows = (f"{n}\ta\t{split}" for n, split in enumerate(["train", "valid", last]))
        clips.text("transcripts.tsv", ["id\ttext\tsplit", *rows])
        assert prepare("manifests", corpus, "--out", out) == 0
    assert ids(out, "train") == ["0", "2"] and not list(out.glob("test.*"))


def test_a_wav_of_three_hours_is_refused_before_it_is_read(clips, capsys):
    clips.write(9)
    with wave.open(str(path := clips.folder / "0.wav"), "wb") as wav:
        wav.setparams((1, 1, 1000, 0, "NONE", ""))
        wav.writeframes(bytes(3 * 3600 * 1000))
    assert prepare("clusters", clips.folder, "--splits", "train", "--label", "new") == 1
    assert f"{path}: lasts 180 minutes, and the limit is 20" in capsys.readouterr().err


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
    assert sum(map(len, levels)) == 8 and all(levels)
    assert sorted(set().union(*levels)) == [(160000, 1000 * n) for n in (1, 2, 3, 4)]
    assert sum(map(len, map(set, levels))) == 4
    voices = [frozenset().union(*sources("babble", split, tones)) for split in splits]
    assert sorted(tone for each in voices for tone in each) == [1000, 2000, 3000, 4000]
    assert sum("/music/" in line for line in listed("train")) * 3 == len(listed("train"))
    assert listed("talk/test")[0].startswith(str(folder / "talk"))
    noisy = clips.write(5).load(noise_wav=out, noise_prob=1)
    assert not torch.equal(noisy[0]["audio_source"], clips.load()[0]["audio_source"])
    for number in range(2):
        (folder / f"talk/{number}.wav").unlink()
    assert prepare("noise", folder / "music", folder / "talk", "--out", folder / "new") == 1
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

    (folder / "shards/train_2_4.len").write_text("9\n")
    refused("its .len 9 frames")
    (folder / "shards/train_2_4.len").unlink()
    refused("--shard 3/4")
    source = folder / "shards/train_1_4.source"
    source.write_text(source.read_text().replace("layer 1", "layer 2"))
    refused("its source is layer 2 of")
    Clips(folder).edit("train.tsv", lambda rows: rows.replace(b"u0", b"v0"))
    refused("train.tsv as it is")
    assert prepare(*features, "--overwrite") == 0
    assert {path.stem for path in folder.glob("shards/[!.]*")} == {"train_0_1"}
    np.save(folder / "shards/train_0_1.npy", np.full((38, 64), np.nan, np.float32))
    refused("train_0_1.npy: holds NaN")
    shutil.copy(folder / "shards/train_0_1.npy", folder / "shards/train_0_2.npy")
    refused("sets of [1, 2] shards")
    assert prepare(*clusters, "--label", "tsv") == 2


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
    assert "round 2 of 2" in output
    recogniser = work / "ctc_audio_video_round2"
    assert "pretrain2" in torch.load(recogniser / "checkpoint_last.pt")["cfg"]["model"]["w2v_path"]
    rows = next(recogniser.glob("decoded/snr-*.tsv")).read_text().splitlines()
    assert [row.split("\t")[0] for row in rows] == ["snr", "clean", "-5"]


@pytest.mark.slow
def test_cluster_labels_leave_with_their_clips_and_can_be_made_again(lrs3, tmp_path, capsys):
    out = tmp_path / "data"
    manifests, clusters = ("manifests", lrs3, "--out", out), ("clusters", out, "--clusters", 3)
    assert prepare(*manifests) == prepare(*clusters) == 0
    assert "label_rate=100" in capsys.readouterr().out
    labels = (out / "train.km").read_text()
    assert prepare(*manifests, "--subwords", 30) == 0 and (out / "train.km").read_text() == labels
    write_video_with_sound(lrs3 / "pretrain/talkA/00001.mp4", random_samples(3200, 9))  # as long
    assert prepare(*manifests) == 0 and not (out / "train.km").exists()
    assert (out / ".fairseq-speech/earlier/train.km").read_text() == labels
    assert prepare("clusters", out, "--centroids", out / "centroids.km.npz", "--shard", "1/2") == 0
    assert prepare("clusters", out, "--centroids", out / "centroids.km.npz", "--shard", "2/2") == 0
    again = (out / "train.km").read_text().splitlines()
    assert again[0] != labels.splitlines()[0] and again[1:] == labels.splitlines()[1:]
