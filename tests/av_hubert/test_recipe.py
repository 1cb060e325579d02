"""`fairseq-speech prepare` and the recipe around it."""

import json
import runpy
import shutil

import pytest

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import TASK, TRANSCRIPTS
from tests.av_hubert.commands import visible
from tests.support import CHECKOUT, run

pytestmark = pytest.mark.slow

RECIPE = CHECKOUT / "recipes/av_hubert/run.sh"


def prepare(source, out, *options):
    return main(["prepare", TASK, "manifests", str(source), "--out", str(out), *options])


def test_the_chosen_speakers_clips_are_split_and_keep_their_text(corpus, tmp_path):
    assert prepare(corpus, tmp_path, "--speakers", "bass,alto") == 0
    valid = load_dataset(TASK, tmp_path, "valid", **TRANSCRIPTS)
    assert len(load_dataset(TASK, tmp_path, "train", **TRANSCRIPTS)) + len(valid) == 16
    row = f"{valid.utt_id(0)}\t{valid.utt_id(0)[:4]}\t{valid.transcript(0)}\n"
    assert row in (corpus / "transcripts.tsv").read_text()


def test_audio_alone_gives_the_same_manifest(corpus, data, tmp_path):
    shutil.copytree(corpus, tmp_path / "audio only", ignore=shutil.ignore_patterns("video"))
    held_out = str(data.with_name("valid.ids"))
    assert prepare(tmp_path / "audio only", tmp_path, "--valid-ids", held_out) == 0
    rows = [(folder / "train.tsv").read_text().splitlines()[1:] for folder in (tmp_path, data)]
    assert rows[0] == rows[1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("bass_00000\tbass\tma", "stands on an earlier line"),
        ("gone\tbass\tma", "no such audio file"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(corpus, tmp_path, capsys, row, message):
    source = shutil.copytree(corpus, tmp_path / "source")
    with open(source / "transcripts.tsv", "a") as table:
        table.write(row)
    assert prepare(source, tmp_path / "out") == 1
    printed = capsys.readouterr().err
    assert "transcripts.tsv:34: item" in printed and message in printed
    assert not visible(tmp_path / "out")


def test_clusters_start_at_zero_and_fit_every_clip(data):
    assert (data / "dict.km.txt").read_text().split()[::2] == list("01234")
    dataset = load_dataset(TASK, data, "train", labels="km", label_rate=100, sample_rate=25)
    assert len(dataset) == len((data / "train.tsv").read_text().splitlines()) - 1
    assert {label for item in dataset for label in item["label_list"][0].tolist()} == {
        4,
        5,
        6,
        7,
        8,
    }


def test_the_recipe_runs_from_clips_to_a_score(corpus, tmp_path):
    work = tmp_path / "it's my $work, [1]"
    corpus = shutil.copytree(
        corpus, tmp_path / "audio only", ignore=shutil.ignore_patterns("video")
    )
    options = ("--head", "seq2seq", "--clusters=4", "--speakers", "bass", "--valid-every", 4)
    run(RECIPE, corpus, work, *options, "--stop-stage", 1)
    assert (work / "data/train.tsv").exists() and not (work / "data/train.km").exists()
    output = run(RECIPE, corpus, work, *options, "--stage", 2, "optimization.max_update=2")
    assert "stage 1" not in output and "WER" in output
    rows = (work / "data/valid.tsv").read_text().splitlines()[1:]
    hypotheses = next(work.glob("seq2seq_audio/decoded/hypo-*.json"))
    assert json.loads(hypotheses.read_text())["utt_id"] == [row.split("\t")[0] for row in rows]


def test_the_recipe_explains_itself():
    assert "--modalities" in run(RECIPE, "--help")
    assert "unknown option --stag" in run(RECIPE, "a", "b", "--stag", 1, status=2)
    assert "--head must be one of" in run(RECIPE, "a", "b", "--head", "rnnt", status=2)
    assert "expected 2 paths" in run(RECIPE, "a", status=2)


def test_the_grid_recipe_holds_out_test_and_validation_clips(corpus, tmp_path):
    hold_out = runpy.run_path(RECIPE.with_name("hold_out.py"))["hold_out"]
    for source, out in [(corpus, "split"), (corpus, "split"), (tmp_path / "split", "again")]:
        hold_out(source, tmp_path / out)
    assert prepare(tmp_path / "again", tmp_path / "data", "--workers=1") == 0
    texts = [tmp_path / f"data/{split}.wrd" for split in ("train", "valid", "test")]
    assert [len(path.read_text().splitlines()) for path in texts] == [26, 2, 4]
