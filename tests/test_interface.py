"""What users' programs may rely on, beside the names in docs/reference/.

`interface.txt` lists the keys of items, batches and `check --json`, and the environment variables.
"""

import contextlib
import io
import json
import re
from pathlib import Path

from fairseq_speech_ext.cli.main import main
from tests.miniature import TASKS, write_miniature
from tests.support import CHECKOUT, USER_DIR


def batch_keys(miniatures):
    def walk(nested, name):
        for key, value in nested.items():
            yield f"{name}{key}"
            if isinstance(value, dict):
                yield from walk(value, f"{name}{key}.")

    for task in TASKS:
        corpus = miniatures(task)
        variants = [{}]
        if task == "av_hubert_pretraining":
            text = {"single_target": True, "label_rate": -1, "pad_audio": True}
            variants.append({**text, "is_s2s": True, "uint8_video": True})
        for dataset in (corpus.load(**config) for config in variants):
            yield from walk(dataset[0], f"item {task} ")
            yield from walk(dataset.collater([dataset[0]]), f"batch {task} ")


def check_fields(folder):
    write_miniature("stop_prediction", folder).media[0].write_bytes(b"")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["check", "stop_prediction", str(folder), "--json"])
    report = json.loads(printed.getvalue())
    split = report["splits"]["train"]
    parts = {"": report, "problems.": report["problems"][0], "splits.": split}
    for name, part in {**parts, "splits.seconds.": split["seconds"]}.items():
        yield from (f"check --json {name}{field}" for field in part)


def environment():
    for path in [*USER_DIR.rglob("*.py"), CHECKOUT / "_fairseq_speech_ext_startup.py"]:
        names = re.findall(r'"(FAIRSEQ_SPEECH_EXT_\w+)"', path.read_text())
        yield from (f"environment {name}" for name in names)


def test_no_key_or_variable_is_lost(miniatures, tmp_path):
    pinned = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    assert pinned - {*batch_keys(miniatures), *check_fields(tmp_path), *environment()} == set()
