"""Every `prepare` on one Kaldi corpus, and on the layouts that are special for it."""

import kaldiio
import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.stop_prediction.tools.cutting.inputs import find_inputs
from recipes.masked_set.demo import write_random_wavlm
from tests.av_hubert.clips import TRANSCRIPTS
from tests.av_hubert.crops.faces import crops_of, dot, landmarks, save_pickle, save_video
from tests.tools.corpus.trees import LRS2, librispeech, tone, touch, voice, write

AV = "av_hubert_pretraining"
HERTZ = {"train": 400, "dev": 900, "test": 2000}
SPLITS = dict(zip(("train", "valid", "test"), HERTZ.values()))
DOTS = "--landmarks-size", 160, 160, "--workers", 1
NOISE = np.random.default_rng(0).integers(-9000, 9000, 640 * 30, np.int16)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def prepare(out, capsys):
    def prepare(*words, status=0, out=out):
        assert main(["prepare", *map(str, words), "--out", str(out)]) == status
        return capsys.readouterr().err

    return prepare


@pytest.fixture(scope="module")
def kaldi(tmp_path_factory):
    """Each subset is one file of two segments, with a pitch of its own."""
    root = tmp_path_factory.mktemp("kaldi")
    for name, hertz in HERTZ.items():
        once = tone(path := root / f"{name}.wav", 1, hertz)
        soundfile.write(path, np.r_[once, once], 16000)
        files = {
            "wav.scp": f"{name} {path}\n",
            "segments": f"{name}1 {name} 0 1\n{name}2 {name} 1 2\n",
            "utt2spk": f"{name}1 ann\n{name}2 bob\n",
            "text": f"{name}1 ONE {name}\n{name}2 TWO\n",
        }
        write(root / "data" / name, files)
    return root / "data"


def pitch(path):
    samples, rate = soundfile.read(path)
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), -2)


def lines(path):
    return path.read_text("utf-8").splitlines()


def assert_summary(printed):
    layout, used = printed.splitlines()[-3:-1]
    assert layout.endswith(": Kaldi")
    assert used.endswith("used 6 recordings: train (2), valid (2), test (2)")


def test_manifests(prepare, kaldi, out):
    assert_summary(prepare(AV, "manifests", kaldi))
    for split, hertz in SPLITS.items():
        rows = [row.split("\t") for row in lines(out / f"{split}.tsv")[1:]]
        assert [(pitch(row[2]), *row[3:]) for row in rows] == [(hertz, "25", "16000")] * 2
    assert lines(out / "valid.wrd") == ["one dev", "two"]
    assert len(load_dataset(AV, out, "test", **TRANSCRIPTS, modalities="audio")) == 2


def test_noise(prepare, kaldi, out):
    prepare(AV, "noise", kaldi, "--babble", kaldi)
    for split, hertz in SPLITS.items():
        assert {pitch(path) for path in set(lines(out / f"{split}.tsv"))} == {hertz}


def test_mel_conversion(prepare, kaldi, out):
    assert_summary(prepare("mel_conversion", kaldi))
    for split, hertz in SPLITS.items():
        rows = [row.split("|") for row in lines(out / f"{split}_list.txt")]
        assert [(pitch(path), speaker) for path, speaker in rows] == [(hertz, "0"), (hertz, "1")]
    assert len(load_dataset("mel_conversion", out, "test")) == 2


def test_vec2wav(prepare, kaldi, out):
    assert_summary(prepare("vec2wav", kaldi, "--encoder", "mel", "--clusters", 2))
    for split, hertz in SPLITS.items():
        assert [pitch(row.split(" ", 1)[1]) for row in lines(out / split / "wav.scp")] == [
            hertz
        ] * 2
        mels = kaldiio.load_scp(str(out / split / "mel.scp")).values()
        assert [len(mel) for mel in mels] == pytest.approx([100, 100], abs=2)
    assert lines(out / "valid/utt2spk") == ["dev1 ann", "dev2 bob"]


@pytest.mark.slow
def test_masked_set(prepare, kaldi, out, tmp_path):
    pytest.importorskip("transformers", reason="needs the extra 'encoder'")
    encoder = "--encoder", write_random_wavlm(tmp_path / "wavlm"), "--layer", 1
    assert_summary(prepare("masked_set", kaldi, *encoder))
    assert [len(np.load(out / f"valid/dev{n}.npy")) for n in "12"] == [49, 49]


def test_stop_prediction(prepare, kaldi, out, tmp_path):
    assert_summary(prepare("stop_prediction", "sentences", kaldi))
    for split, hertz in SPLITS.items():
        prepare("stop_prediction", "segments", kaldi, "--split", split, out=tmp_path / "cut")
        for folder in out, tmp_path / "cut":
            assert {pitch(path) for path in folder.glob(f"{split}/*.wav")} == {hertz}


def test_libritts_chapters_of_other_splits_stay_out(prepare, out, tmp_path):
    for subset, chapter in ("train-clean-100", 1), ("test-clean", 2):
        table = f"{subset}/7/{chapter}/7_{chapter}.book.tsv"
        write(tmp_path / "books", {table: f"7_{chapter}_0\ta\ta\ttrue\t0.1\t0.4\t9\n"})
        tone(tmp_path / f"chapters/7/{chapter}/{chapter}.wav")
    chapters = "--chapters", tmp_path / "chapters"
    printed = prepare("stop_prediction", "libritts", tmp_path / "books", *chapters)
    assert [row["source"] for _, row in read_table(out / "train/clips.tsv", [])] == ["7_1"]
    assert "passed over 1 recordings of other splits than train" in printed


def test_the_speakers_of_librispeech_are_its_readers(prepare, out, tmp_path):
    root = librispeech(tmp_path / "LibriSpeech", 2, voice)
    printed = prepare("mel_conversion", root, "--valid-every", 2)
    assert lines(out / "speakers.txt") == ["19", "26"]
    assert all("/train-clean-100/" in row for path in out.glob("*_list.txt") for row in lines(path))
    assert "passed over 4 held-out recordings of speakers who have no training clip" in printed
    assert {each.speaker for each in find_inputs(root, out, None)[0]} == {"19", "26", "84", "367"}


def test_the_summary_ends_a_run_that_fails(prepare, tmp_path):
    root = touch(librispeech(tmp_path / "LibriSpeech", 2, voice), "dev-clean/84/7/84-7-0001.flac")
    printed = prepare("vec2wav", root, "--encoder", "mel", status=1)
    assert "chose 8 recordings" in printed and f"{root}/dev-clean" in printed


@pytest.mark.parametrize("has_text", [True, False])
def test_lrs2s_splits_pass_through_crops(prepare, out, tmp_path, has_text):
    raw = write(tmp_path / "lrs2", {n: t for n, t in LRS2.items() if has_text or "/" not in n})
    for n, name in enumerate(name[:-4] for name in LRS2 if name.endswith(".mp4")):
        save_video(raw / f"{name}.mp4", [dot()] * 3, NOISE[n : n + 640 * 3])
        save_pickle(tmp_path / f"points/{name}.pkl", [landmarks()] * 3)
    crops = tmp_path / "crops"
    prepare(AV, "crops", raw, "--landmarks", tmp_path / "points", *DOTS, out=crops)
    assert "WARNING" not in prepare(AV, "manifests", crops, "--subsets", "train,val,test")
    for number, split in enumerate(SPLITS, 1):
        (row,) = lines(out / f"{split}.tsv")[1:]
        assert row.startswith(f"mvlrs_v1/main/55/0000{number}\t")
        assert not has_text or lines(out / f"{split}.wrd") == [f"clip {number}"]
    printed = prepare(AV, "noise", "--babble", crops, out=tmp_path / "noise")
    assert "train (2), valid (1), test (1)" in printed and "lacks" not in printed


def test_muavics_talks_are_cut_by_their_segments(prepare, out, tmp_path):
    """With a gap before the first, and an overlap of the other two."""
    spans = {"T_0000": (5, 10), "T_0001": (12, 22), "T_0002": (20, 30)}
    rows = "".join(f"{name} T {first / 25} {end / 25}\n" for name, (first, end) in spans.items())
    raw, data = tmp_path / "mtedx", tmp_path / "mtedx/de-de/data/test"
    write(data, {"txt/segments": rows, "txt/test.de": "Eins\nZwei\nDrei\n", "wav/T.flac": ""})
    soundfile.write(data / "wav/T.flac", NOISE, 16000)
    save_video(raw / "video/de/test/T.mp4", [dot(level=16 + 8 * n) for n in range(30)])
    shapes = {name: [landmarks()] * (end - first) for name, (first, end) in spans.items()}
    save_pickle(tmp_path / "points/de/test/T.pkl", shapes)
    assert "Run the step `crops`" in prepare(AV, "manifests", raw, status=1)
    command = AV, "crops", raw, "--landmarks", tmp_path / "points", *DOTS
    assert "WARNING" not in prepare(*command)
    for name, (first, end) in spans.items():
        levels = crops_of(out, f"de/test/T/{name}")[:, 48, 48]
        assert abs(levels - 16 - 8 * np.arange(first, end)).max() < 6
        sound, _ = soundfile.read(out / f"audio/de/test/T/{name}.wav", dtype="int16")
        assert np.array_equal(sound, NOISE[640 * first : 640 * end])
    table = [(row["text"], row["split"]) for _, row in read_table(out / "transcripts.tsv", [])]
    assert table == [("Eins", "test"), ("Zwei", "test"), ("Drei", "test")]
    assert "0 done now, 1 done earlier" in prepare(*command)
