"""Several runs into one folder."""

import json

from fairseq_speech_ext.tools.results import Origin, result_folder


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
