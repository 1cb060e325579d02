"""Several runs into one folder or file."""

import json

import pytest

from fairseq_speech_ext.tools.results import Origin, result_file, result_folder


def test_no_run_overwrites_another_and_each_record_finds_its_files(tmp_path):
    out, checkpoint = tmp_path / "out", tmp_path / "last.pt"
    out.mkdir()
    (out / "same.json").write_text("from a run without a record")
    for weights, speaker in [("old", 1), ("new", 1), ("new", 2), ("new", 2)]:
        checkpoint.write_text(weights)
        with result_folder(out, Origin.of(checkpoint, speaker=speaker)) as folder:
            (folder / "talk").mkdir()
            (folder / "talk/a.wav").write_text(f"{weights} {speaker}")
            (folder / "same.json").write_text("same")
    records = [json.loads(path.read_text()) for path in out.glob("origin-*.json")]
    found = [
        (
            record["settings"]["speaker"],
            *sorted((out / name).read_text() for name in record["files"]),
        )
        for record in records
    ]
    assert sorted(found) == [(1, "new 1", "same"), (1, "old 1", "same"), (2, "new 2", "same")]
    assert (out / "talk/a.wav").read_text() == "new 2" and len(list(out.rglob("a.wav"))) == 3
    assert (out / "earlier/unnamed/same.json").read_text() == "from a run without a record"


def write(out, text, run=None):
    with result_file(out, Origin("last.pt", "0", {"run": run or text, "in": [out]})) as path:
        path.write_text(text)


def kept(folder):
    """The text of each result, and the run that its record names."""
    records = {path: path.with_name("a.wav.origin.json") for path in folder.rglob("a.wav")}
    return {
        path.read_text(): record.exists() and json.loads(record.read_text())["settings"]["run"]
        for path, record in records.items()
    }


def test_a_named_file_gets_the_new_result_and_that_of_another_run_is_kept(tmp_path, caplog):
    (out := tmp_path / "a.wav").touch()
    write(out, "draft", run="one")
    write(out, "one")
    assert kept(tmp_path) == {"one": "one"} and not caplog.text
    write(out, "two")
    assert out.read_text() == "two" and kept(tmp_path) == {"one": "one", "two": "two"}
    assert f"another run to {next(tmp_path.glob('earlier/*/a.wav'))}" in caplog.text
    for edit in ("edited", "edited again"):
        out.write_text(edit)
        write(out, "two")
    assert kept(tmp_path) == {"one": "one", "two": "two", "edited": False, "edited again": False}


def test_a_failed_run_moves_nothing(tmp_path):
    write(tmp_path / "a.wav", "one")
    with pytest.raises(KeyError), result_file(tmp_path / "a.wav", Origin("b", "1", {})) as path:
        path.write_text("half")
        raise KeyError
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.wav", "a.wav.origin.json"]


def test_runs_into_a_folder_and_into_one_of_its_files_keep_each_other(tmp_path):
    write(tmp_path / "a.wav", "one")
    with result_folder(tmp_path, origin := Origin("last.pt", "0", {})) as folder:
        (folder / "a.wav").write_text("folder")
    write(tmp_path / "a.wav", "two")
    assert kept(tmp_path) == {"one": "one", "folder": False, "two": "two"}
    (name,) = json.loads((tmp_path / origin.file_name).read_text())["files"]
    assert (tmp_path / name).read_text() == "folder"
