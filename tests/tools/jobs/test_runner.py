import argparse
import json
import os
import shutil
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import pytest

from fairseq_speech_ext import api
from fairseq_speech_ext.formats.arrays.spool import Spool
from fairseq_speech_ext.formats.job_record import read_records, require_finished
from fairseq_speech_ext.tools.jobs import moves
from tests.tools.jobs.toy import Shout, ShoutCorpus, ShoutIndex, ShoutResults


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    for name in "abc":
        (folder / f"{name}.txt").write_text(name * 2)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(source, out):
    def run(job=Shout, **options):
        job.calls.clear()
        job(**{"source": source, "out": out, "workers": 1, **options}).run()
        return list(job.calls)

    return run


def texts(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(p): (folder / p).read_text() for p in paths if not p.parts[0].startswith(".")}


def test_a_second_run_does_nothing_and_prints_the_same(run, out, capsys):
    assert run() == ["a", "b", "c", "join"]
    assert texts(out)["train.index"] == "index\na 2 AA!\nb 2 BB!\nc 2 CC!"
    assert run() == []
    assert capsys.readouterr().out == "3 texts\n" * 2


def test_only_what_depends_on_a_change_is_done_again(run, source, out):
    run()
    untouched = (out / "train/a.txt").stat().st_ctime_ns
    dates = (source / "b.txt").stat()
    (source / "b.txt").write_text("xx")
    os.utime(source / "b.txt", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert run() == ["b", "join"]
    assert run(title="other") == ["join"]
    (out / "train/c.txt").unlink()
    assert run() == ["c", "join"]
    assert run(source=shutil.copytree(source, source.with_name("copy"))) == ["join"]
    assert (out / "train/a.txt").stat().st_ctime_ns == untouched
    assert run(mark="?") == ["a", "b", "c", "join"]
    assert texts(out)["train/b.txt"] == "XX?"


@pytest.mark.parametrize("job", [Shout, ShoutCorpus, ShoutResults])
def test_an_edited_file_stops_the_run_unless_it_may_be_overwritten(run, out, job):
    run(job)
    fresh = texts(out)
    (out / "train/a.txt").write_text("mine")
    with pytest.raises(api.ConfigError, match=r"a\.txt: was changed.*--overwrite"):
        run(job, mark="?")
    assert job.calls == [] and texts(out) == {**fresh, "train/a.txt": "mine"}
    assert run(job, overwrite=True) == ["a", "join"]
    assert texts(out) == fresh


@pytest.mark.parametrize("name", ["train/a.txt", "train/other.txt", "train.index", "train"])
def test_a_file_that_no_record_names_is_left_alone(run, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    with pytest.raises(api.ConfigError, match="in the way"):
        run()
    assert texts(out) == {name: "mine"}


def test_overwrite_moves_aside_what_training_would_take_for_output(run, out):
    (out / "train").mkdir(parents=True)
    (out / "train/other.txt").write_text("mine")
    (out / "notes").write_text("notes")
    run(overwrite=True)
    assert "train/other.txt" not in texts(out) and texts(out)["notes"] == "notes"
    assert (out / ".fairseq-speech/earlier/train/other.txt").read_text() == "mine"


def test_an_input_is_never_overwritten(run, source):
    before = texts(source)
    with pytest.raises(api.ConfigError, match="is an input"):
        run(out=source.parent, split="source", overwrite=True)
    assert texts(source) == before and os.listdir(source.parent) == ["source"]


def test_data_loses_unlisted_files_but_keeps_aside_what_cannot_be_made_again(run, source, out):
    run()
    other = shutil.copytree(source, source.with_name("other"))
    (other / "a.txt").unlink()
    run(source=other)
    assert "train/a.txt" not in texts(out) and not (out / ".fairseq-speech/earlier").exists()
    (other / "b.txt").unlink()
    run(source=other)
    assert sorted(texts(out)) == ["mark", "train.index", "train/c.txt"]
    assert (out / ".fairseq-speech/earlier/train/b.txt").read_text() == "BB!"


def test_a_corpus_keeps_the_clips_of_a_deleted_input_and_takes_them_back(run, source, out):
    run(ShoutCorpus)
    (source / "a.txt").unlink()
    run(ShoutCorpus)
    assert texts(out)["train/a.txt"] == "AA!" and "AA" not in texts(out)["train.index"]
    (record,) = read_records(out).values()
    assert record.files().keys() - record.current_files().keys() == {"train/a.txt"}
    (source / "a.txt").write_text("aa")
    assert run(ShoutCorpus) == ["join"]


def test_a_replaced_result_moves_to_earlier_with_its_settings(run, out):
    run(ShoutResults)
    run(ShoutResults, mark="?")
    (settings,) = out.glob("earlier/*.json")
    assert json.loads(settings.read_text())["options"]["mark"] == "!"
    assert (settings.with_suffix("") / "train/a.txt").read_text() == "AA!"
    assert texts(out)["train/a.txt"] == "AA?"


@pytest.mark.parametrize("job", [Shout, ShoutCorpus])
def test_a_failure_leaves_the_earlier_result_and_the_next_run_resumes(run, source, out, job):
    run(job)
    before = texts(out)
    (source / "b.txt").write_text("bad")
    with pytest.raises(api.DataError, match=r"1 of 3 recordings failed:\n.*b\.txt: is bad"):
        run(job, mark="?")
    assert texts(out) == before
    (source / "b.txt").write_text("good")
    assert run(job, mark="?") == ["b", "join"]


def test_a_tolerant_job_adds_its_good_units(run, source, out):
    run(ShoutCorpus)
    (source / "d.txt").write_text("bad")
    (source / "e.txt").write_text("ee")
    with pytest.raises(api.DataError, match="The others are in"):
        run(ShoutCorpus)
    assert "train/e.txt" in texts(out) and "train/d.txt" not in texts(out)
    assert texts(out)["train.index"].endswith("\nd failed")


def test_a_run_that_finishes_nothing_leaves_nothing(run, source, out):
    for path in source.iterdir():
        path.write_text("bad")
    with pytest.raises(api.DataError, match="3 of 3"):
        run(ShoutCorpus)
    assert not out.exists()


def test_a_killed_worker_is_an_error(run, source, out):
    (source / "b.txt").write_text("fatal")
    with pytest.raises(api.DataError, match="a worker was killed"):
        run(workers=2)
    assert texts(out) == {}


@pytest.mark.parametrize("job", [Shout, ShoutIndex])
def test_the_last_shard_finishes_what_one_run_writes(run, out, job):
    run(job, out=out.with_name("whole"), workers=2)
    assert run(job, shard=(2, 4)) == ["b"] and run(job, shard=(4, 4)) == []
    assert run(job, shard=(1, 4)) == ["a"] and texts(out) == {}
    assert run(job, shard=(3, 4)) == ["c", "join"]
    assert texts(out) == texts(out.with_name("whole"))
    assert run(job) == run(job, shard=(1, 4)) == []
    assert ("train/a.txt" in texts(out)) == job.publishes_units


def test_scopes_share_a_folder_and_the_files_on_which_they_agree(run, out):
    run()
    run(split="test")
    before = texts(out)
    assert {"train/a.txt", "test/a.txt"} <= before.keys()
    with pytest.raises(api.ConfigError, match="mark: belongs to another run"):
        run(split="test", mark="?")
    assert texts(out) == before


@pytest.mark.parametrize("made", range(6))
def test_the_next_run_finishes_moves_that_were_cut_off(run, out, monkeypatch, made):
    run()
    left, move = iter(range(made)), moves._move

    def move_until_killed(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(moves, "_move", move_until_killed)
        run(mark="?")
    with pytest.raises(api.DataError, match="is unfinished"):
        require_finished(out)
    assert run(mark="?") == []
    run(mark="?", out=out.with_name("fresh"))
    assert texts(out) == texts(out.with_name("fresh"))


def test_a_record_cannot_name_a_file_outside_its_folder(run, out):
    run()
    (path,) = out.glob(".fairseq-speech/*.record.json")
    path.write_text(path.read_text().replace('"train/a.txt"', '"../source/a.txt"'))
    with pytest.raises(api.DataError, match="damaged record"):
        run()


@dataclass
class Page(api.Job):
    def plan(self):
        return api.Plan(file=self.out)

    def join(self, done, folder):
        (folder / self.out.name).write_text("page")


def test_a_single_file_replaces_only_an_empty_one_or_its_own(tmp_path):
    (tmp_path / "empty.html").touch()
    (tmp_path / "index.html").write_text("mine")
    for name in ("empty.html", "new.html", "new.html"):
        Page(out=tmp_path / name).run()
    with pytest.raises(api.ConfigError, match="in the way"):
        Page(out=tmp_path / "index.html").run()
    assert texts(tmp_path) == {"empty.html": "page", "new.html": "page", "index.html": "mine"}


@dataclass
class Everything(api.Options):
    """take every kind of flag"""

    words: list[str] = api.flag([], "any words", positional=True)
    first: Path = api.flag(api.REQUIRED, "a path", positional=True)
    snrs: list[float] = api.flag([1.0], "100% a list")
    span: Optional[tuple[float, float]] = api.flag(None, "two words")
    count: int = api.flag(3, "a number", minimum=1)
    loud: bool = api.flag(False, "a switch")

    def run(self):
        print(vars(self))


def test_flags_and_help_come_from_the_fields(capsys):
    command, parser = Everything.command(), argparse.ArgumentParser()
    command.add_arguments(parser)
    assert command.help == "take every kind of flag"
    assert "100% a list (default: 1.0)" in parser.format_help()
    command.run(
        parser.parse_args(
            ["p", "x", "y", "--snrs=-5,0", "--snrs", "5", "--span", "1", "2", "--loud"]
        )
    )
    expected = {"words": ["x", "y"], "first": Path("p"), "snrs": [-5.0, 0.0, 5.0]}
    expected |= {"span": [1.0, 2.0], "count": 3, "loud": True}
    assert capsys.readouterr().out == f"{expected}\n"
    with pytest.raises(api.ConfigError, match="--count is 0, expected 1 or more"):
        command.run(parser.parse_args(["p", "--count", "0"]))
    with pytest.raises(api.ConfigError, match="--loud has no effect here"):
        Everything(first="p", loud=True).refuse("here", "count", "loud")


@dataclass
class ShoutWithDerived(Shout):
    def plan(self):
        return super().plan()._replace(derived=["valid.index", "mine"])


def test_derived_files_move_aside_when_the_units_change(run, source, out):
    run(ShoutWithDerived)
    run(split="valid")
    (out / "mine").write_text("a user's own")
    run(ShoutWithDerived, title="only the join changes")
    assert (out / "valid.index").exists()
    (source / "a.txt").write_text("new")
    with pytest.raises(api.ConfigError, match="mine: is in the way"):
        run(ShoutWithDerived)
    (out / "mine").unlink()
    run(ShoutWithDerived)
    assert not (out / "valid.index").exists()
    assert (out / ".fairseq-speech/earlier/valid.index").exists()


def test_a_failed_unit_lets_go_of_what_it_held_before_the_next_one_starts(run):
    held, alive = weakref.WeakSet(), []

    class Failing(Shout):
        def work(self, unit, folder):
            alive.append(len(held))
            held.add(signal := Spool([]))
            raise api.DataError(f"has {len(signal)} samples", path=unit.item)

    with pytest.raises(api.DataError, match="3 of 3"):
        run(Failing)
    assert alive == [0, 0, 0]
