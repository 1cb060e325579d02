"""Decoding a split, with scores by row and by SNR."""

import hashlib
import re
import sys

import cv2
import editdistance
import pytest
import sacrebleu
import torch

from fairseq_speech_ext import load_model
from fairseq_speech_ext.av_hubert.data.media import Media
from fairseq_speech_ext.av_hubert.tools import transcriber
from tests.av_hubert.clips import random_samples
from tests.av_hubert.commands import infer, visible
from tests.av_hubert.published import (
    save,
)
from tests.av_hubert.use.helpers import decode, files_of, hypotheses, table

pytestmark = pytest.mark.slow


def test_the_table_has_each_snr_as_a_run_of_its_own_gives_it(folder, tmp_path, capsys):
    noise = f"noise_wav={folder / 'noise'}"
    assert decode(folder, tmp_path / "all", "--snrs=100,-30", noise, "modalities=audio") == 0
    rows = table(tmp_path / "all", "snr-*.tsv")
    assert [row["snr"] for row in rows] == ["clean", "100", "-30"]
    assert f"-30\tnone\t{rows[2]['wer']}" in capsys.readouterr().out
    clean, _, loud = found = [hypotheses(tmp_path / "all", row["hypotheses"]) for row in rows]
    for row, result in zip(rows, found):
        pairs = zip(result["ref"], result["hypo"])
        errors = sum(editdistance.eval(ref.split(), hypo.split()) for ref, hypo in pairs)
        assert (row["wer"], row["words"]) == (f"{100 * errors / 8:.2f}", "8")
    assert decode(folder, tmp_path / "loud", noise, "noise_snr=-30", "modalities=audio") == 0
    assert decode(folder, tmp_path / "clean", "modalities=audio") == 0
    assert hypotheses(tmp_path / "clean") == clean != loud == hypotheses(tmp_path / "loud")


@pytest.mark.parametrize("extra", ["noise_wav=null", "modalities=video", "label_dir=/nowhere"])
def test_a_table_that_would_say_nothing_is_refused(folder, tmp_path, capsys, extra):
    assert decode(folder, tmp_path, "--snrs", 0, f"noise_wav={folder / 'noise'}", extra) == 2
    assert "--snrs needs" in capsys.readouterr().err and not visible(tmp_path)


def test_one_run_gives_every_condition_and_decodes_each_clip_once(folder, clips, monkeypatch):
    for kind, name in ("hiss", "noise0.wav"), ("$low$", "noise1.wav"):
        clips.text(f"{kind}/train.tsv", [folder / name])
    decoded, real, out = [], Media.decode, clips.folder / "out"
    monkeypatch.setattr(Media, "decode", lambda self, row: decoded.append(row) or real(self, row))
    grid = "--modalities=audio,video,both", "--snrs=-30", "--noises=all", "--corruptions=blur"
    keys = "--beam=1", "corruption_share=1"
    assert decode(folder, out, *grid, *keys, f"noise_wav={clips.folder}") == 0
    assert sorted(decoded) == [0, 1, 2]
    rows = {tuple(row.values())[:4]: row for row in table(out, "table-*.tsv")}
    sounds = [("none", "clean"), ("$low$", "-30"), ("hiss", "-30")]
    assert list(rows) == [
        *(("audio", *sound, "none") for sound in sounds),
        *(("video", *sounds[0], sight) for sight in ("none", "blur")),
        *(("both", *sound, sight) for sight in ("none", "blur") for sound in sounds),
    ]
    found = {cells: hypotheses(out, row["hypotheses"]) for cells, row in rows.items()}
    assert len({str(each) for each in found.values()}) > 5
    noise = f"noise_wav={clips.folder / 'hiss'}", "noise_snr=-30"
    for cells, own in {
        ("audio", "hiss", "-30", "none"): ("modalities=audio", *noise),
        ("video", "none", "clean", "blur"): ("modalities=video", "video_corruptions=blur"),
        ("both", "hiss", "-30", "blur"): (*noise, "video_corruptions=blur"),
    }.items():
        assert decode(folder, alone := clips.folder / cells[0], *keys, *own) == 0
        assert hypotheses(alone) == found[cells]
    assert cv2.imread(str(next(out.glob("table-*.png")))).std() > 10


def test_case_and_punctuation_are_errors_only_in_the_raw_score(folder, clips, monkeypatch, capsys):
    heard = load_model(folder / "ctc.pt").transcribe(**files_of(folder, 1))
    header, _, row, _ = (folder / "train.tsv").read_text().splitlines()
    clips.text("train.tsv", [header, row, row])
    clips.text("train.wrd", [f"{heard.upper()}!", f"{heard} - don't"])
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert decode(folder, clips.folder, "--modalities=both", data=clips.folder) == 0
    assert "no plot" in capsys.readouterr().err
    (scores,), words = table(clips.folder, "table-*.tsv"), len(heard.split())
    expected = 1 / (2 * words + 1), 0, 1 / (words + 1), (words + 2) / (2 * words + 2)
    found = [scores[name] for name in ("normalized_wer", "low", "high", "raw_wer")]
    assert found == [f"{100 * share:.2f}" for share in expected]


def test_shards_give_the_files_of_one_run(folder, tmp_path, monkeypatch):
    flags = "--corruptions=freeze", "--max-tokens=30", "--beam=2", "--nbest=2"
    assert decode(folder, tmp_path / "one", *flags) == 0
    monkeypatch.setattr(transcriber, "_CLIPS_IN_A_PART", 2)
    for shard in ("2/2", "1/2"):
        assert not list(tmp_path.glob("two/table-*"))
        assert decode(folder, tmp_path / "two", *flags, "--shard", shard) == 0
    assert visible(tmp_path / "two") == visible(tmp_path / "one")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--noises all", "without --snrs"),
        ("--snrs 0 --noises nois noise_wav=.", "Did you mean 'noise'"),
        ("--snrs 0 --noises all noise_wav=noise", "the folder above"),
        ("--modalities both modalities=audio", "Leave modalities= out"),
        ("--corruptions blur modalities=audio", "needs video"),
    ],
)
def test_a_wrong_table_is_explained(folder, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(folder)
    assert decode(folder, tmp_path, *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_every_row_is_scored_even_if_it_is_empty_or_skipped(folder, clips, capsys):
    header, *rows = (folder / "train.tsv").read_text().splitlines()
    odd = ["../../empty\tx\tx\t0\t0", "gone\tx.mp4\tx.wav\t9\t5760"]
    clips.text("train.tsv", [header, odd[0], *rows, odd[1]])
    clips.text("train.wrd", ["a a", "a b c", "b", "c c a a", "b b b"])
    out = clips.folder / "out"
    assert decode(folder, out, data=clips.folder) == 1  # the checkpoint's on_error is not ours
    assert "item 'gone'" in capsys.readouterr().err and not out.exists()
    assert decode(folder, out, "on_error=skip", data=clips.folder) == 0
    scores = table(out, "rows-*.tsv")
    assert [row["utt_id"] for row in scores] == ["../../empty", "u0", "u1", "u2", "gone"]
    assert [(row["wer"], row["errors"]) for row in scores[::4]] == [
        ("100.00", "2"),
        ("100.00", "3"),
    ]
    summary = next(out.glob("wer.*")).read_text()
    assert f"{sum(int(row['errors']) for row in scores)} errors in 13 words" in summary
    assert "2 rows are empty or unreadable" in summary
    assert decode(folder, out / "short", "max_sample_size=20") == 0
    assert hypotheses(out / "short")["utt_id"] == ["u0", "u2"]


def test_a_result_that_the_user_replaced_is_kept(folder, tmp_path):
    assert decode(folder, tmp_path) == 0
    (result := next(tmp_path.glob("hypo-*.json"))).write_text("mine")
    assert decode(folder, tmp_path) == 2 and result.read_text() == "mine"


def test_a_split_is_decoded_again_when_a_clip_or_the_noise_changes(folder, clips, capsys):
    out, noise = clips.folder / "out", clips.write(11).noise(random_samples(9000))
    for name in (None, "0.wav", "noise0.wav"):
        if name:
            clips.wav(name, random_samples(640 * 11, 7))
        for counts in ("1 done now", "1 done earlier"):
            assert decode(folder, out, f"noise_wav={noise['noise_wav']}", data=clips.folder) == 0
            assert counts in capsys.readouterr().err


def test_a_modality_that_the_model_never_had_is_refused(folder, tmp_path, capsys):
    state = torch.load(folder / "ctc.pt")
    state["cfg"]["task"]["modalities"] = ["video"]
    command = folder, save(state, tmp_path / "lips.pt"), "--split=train", "--out", tmp_path / "out"
    assert infer(*command, "modalities=audio") == 2
    assert "trained without audio" in capsys.readouterr().err
    assert infer(*command, "modalities=audio", "allow_new_modality=true") == 0


def test_a_transform_is_applied(folder, tmp_path):
    (code := tmp_path / "reverse.py").write_text(
        "def audio(item, rng):\n    return {**item, 'audio_source': item['audio_source'].flip(0)}\n"
        "def samples(samples, rng):\n    return samples[::-1]"
    )
    assert decode(folder, tmp_path / "a", "modalities=audio") == 0
    assert decode(folder, tmp_path / "b", "modalities=audio", f"item_transform={code}:audio") == 0
    keys = "modalities=audio", f"waveform_transform={code}:samples"
    assert decode(folder, tmp_path / "c", *keys) == 0
    plain, *changed = (hypotheses(tmp_path / name)["hypo"] for name in "abc")
    assert plain not in changed


def test_two_checkpoints_in_one_folder_are_both_kept_and_named(folder, tmp_path):
    path, out, digests = tmp_path / "last.pt", tmp_path / "out", set()
    for head in ("ctc", "seq2seq", "seq2seq"):  # as training overwrites its last checkpoint
        path.write_bytes((folder / f"{head}.pt").read_bytes())
        digests.add(hashlib.sha256(path.read_bytes()).hexdigest())
        assert infer(folder, path, "--split", "train", "--out", out, "--beam", 1) == 0
    assert len(visible(out)) == 8
    for summary in out.glob("wer.*"):
        origin = hypotheses(out, f"origin-{summary.suffix[1:]}.json")
        assert f"{path} (SHA-256 {origin['sha256']})" in summary.read_text()
        digests.remove(origin["sha256"])
    assert not digests


def test_cer_and_bleu_of_text_that_a_spreadsheet_would_compute(folder, clips, capsys):
    heard = load_model(folder / "ctc.pt").transcribe(**files_of(folder, 1))
    header, _, row, _ = (folder / "train.tsv").read_text().splitlines()
    clips.text("train.tsv", [header, row, row, row])
    clips.text("train.wrd", [f'" {heard}', f"=1 {heard}", f"{heard} e\u0301"])
    assert decode(folder, clips.folder, "--bleu", data=clips.folder) == 0
    references = [f'" {heard}', f"=1 {heard}", f"{heard} \xe9"]
    bleu = sacrebleu.corpus_bleu([heard] * 3, [references]).score
    cer = 100 * 7 / (3 * len(heard) + 7)
    assert bleu > 0 and f"CER {cer:.2f}%, BLEU {bleu:.2f};" in capsys.readouterr().out
    assert f"BLEU: {bleu:.2f} (nrefs:1" in next(clips.folder.glob("wer.*")).read_text()
    rows = table(clips.folder, "rows-*.tsv")
    assert [row["ref"] for row in rows] == [references[0], f"'=1 {heard}", references[2]]
    assert rows[1]["cer"] == f"{300 / (len(heard) + 3):.2f}"


def test_bad_rows_in_batches_of_their_own_do_not_count_a_good_row_twice(folder, clips):
    header, *rows = (folder / "train.tsv").read_text().splitlines()
    clips.text("train.tsv", [header, *rows, *(f"x{n}\tx.mp4\tx.wav\t30\t19200" for n in range(2))])
    clips.text("train.wrd", ["a b c", "b", "c c a a", "a", "b b"])
    assert decode(folder, clips.folder, "on_error=skip", "--max-tokens", 30, data=clips.folder) == 0
    assert decode(folder, clips.folder / "good", "--max-tokens", 30) == 0
    assert hypotheses(clips.folder)["hypo"] == [*hypotheses(clips.folder / "good")["hypo"], "", ""]
    assert " errors in 11 words" in next(clips.folder.glob("wer.*")).read_text()


def test_options_without_effect_say_so(folder, tmp_path, capsys):
    assert decode(folder, tmp_path) == 0
    assert "no effect" not in capsys.readouterr().err
    keys = "modalities=video", f"noise_wav={folder / 'noise'}", "image_aug=true", "pdb=true"
    assert decode(folder, tmp_path, "--lenpen", 7, "--bleu-tokenizer", "zh", *keys) == 0
    unused = re.findall(r"(\S+) has no effect", capsys.readouterr().err)
    assert sorted(unused) == ["--bleu-tokenizer", "--lenpen", "image_aug", "noise_wav", "pdb"]
