"""One small corpus, written by pyarrow, tarfile, zipfile and lhotse as people publish corpora."""

import csv
import io
import json
import tarfile
import zipfile
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

RATE = 16000


class Clip(NamedTuple):
    id: str
    speaker: str
    text: str
    split: str
    seed: int

    @property
    def samples(self):
        return np.random.default_rng(self.seed).integers(-9000, 9000, 8000 + self.seed, np.int16)

    def encoded(self, format="WAV"):
        soundfile.write(content := io.BytesIO(), self.samples, RATE, format=format)
        return content.getvalue()


CLIPS = [
    Clip(f"u{n}", ("ann", "bob")[n % 2], f'Grüß, "clip" {n}', "train" if n < 6 else "test", n)
    for n in range(8)
]


def by_split(clips):
    return [(split, list(own)) for split, own in groupby(clips, lambda clip: clip.split)]


def columns_of(clips, **changes):
    """Return the Hub's columns. A change to None removes one."""
    columns = {
        "id": [each.id for each in clips],
        "audio": [{"bytes": each.encoded(), "path": f"{each.id}.wav"} for each in clips],
        "text": [each.text for each in clips],
        "speaker": [each.speaker for each in clips],
        **changes,
    }
    return {name: values for name, values in columns.items() if values is not None}


def write_parquet(path, columns):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.table(columns), path, row_group_size=4)
    return path


def write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return path


def samples_of(clips):
    return {
        name: content
        for each in clips
        for name, content in {
            f"{each.id}.flac": each.encoded("FLAC"),
            f"{each.id}.json": json.dumps({"speaker": each.speaker}).encode(),
            f"{each.id}.txt": each.text.encode(),
        }.items()
    }


def parquet(root, clips):
    for split, own in by_split(clips):
        write_parquet(root / f"data/{split}-00000-of-00001.parquet", columns_of(own))


def saved_to_disk(root, clips):
    arrow = pytest.importorskip("pyarrow")
    for split, own in by_split(clips):
        (root / split).mkdir(parents=True, exist_ok=True)
        table = arrow.table(columns_of(own))
        for name in ("data-00000-of-00001.arrow", "cache-0123.arrow"):
            with arrow.ipc.new_stream(root / split / name, table.schema) as writer:
                writer.write_table(table, 4)


def webdataset(root, clips, suffix=".tar"):
    for split, own in by_split(clips):
        for first in range(0, len(own), 4):
            write_tar(root / f"{split}-{first:06d}{suffix}", samples_of(own[first : first + 4]))


def gzipped_webdataset(root, clips):
    webdataset(root, clips, ".tar.gz")


def stored_zip(root, clips, method=zipfile.ZIP_STORED):
    root.mkdir(exist_ok=True)
    with zipfile.ZipFile(root / "corpus.zip", "w", method) as archive:
        archive.writestr("README.txt", "A corpus")
        for each in clips:
            name = f"corpus/{each.split}/{each.speaker}/{each.id}"
            archive.writestr(f"{name}.wav", each.encoded())
            archive.writestr(f"{name}.txt", each.text)
            archive.writestr(f"__MACOSX/corpus/._{each.id}.wav", "")


def deflated_zip(root, clips):
    stored_zip(root, clips, zipfile.ZIP_DEFLATED)


def shar(root, clips):
    lhotse = pytest.importorskip("lhotse")
    for split, own in by_split(clips):
        cuts = []
        for each in own:
            (file := root.parent / f"{each.id}.wav").write_bytes(each.encoded())
            cut = lhotse.Recording.from_file(file).to_cut()
            facts = {"text": each.text, "speaker": each.speaker}
            cut.supervisions = [
                lhotse.SupervisionSegment(each.id, each.id, 0, cut.duration, **facts)
            ]
            cuts.append(cut)
        (root / split).mkdir(parents=True, exist_ok=True)
        lhotse.CutSet.from_cuts(cuts).to_shar(root / split, {"recording": "flac"}, shard_size=4)


def audiofolder(root, clips, name="metadata.csv"):
    for split, own in by_split(clips):
        (root / split).mkdir(parents=True, exist_ok=True)
        rows = [{"file_name": f"{c.id}.wav", "sentence": c.text, "speaker": c.speaker} for c in own]
        for each in own:
            (root / split / f"{each.id}.wav").write_bytes(each.encoded())
        with open(root / split / name, "w", newline="", encoding="utf-8") as file:
            if name.endswith(".csv"):
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            else:
                file.writelines(f"{json.dumps(row)}\n" for row in rows)


def audiofolder_with_json(root, clips):
    audiofolder(root, clips, "metadata.jsonl")


def nemo(root, clips):
    """All splits are parts of one file."""
    root.mkdir(exist_ok=True)
    soundfile.write(root / "all.wav", np.concatenate([each.samples for each in clips]), RATE)
    start = 0
    for split, own in by_split(clips):
        lines = []
        for each in own:
            times = {"offset": start / RATE, "duration": len(each.samples) / RATE}
            row = {"audio_filepath": "all.wav", **times, "text": each.text, "speaker": each.speaker}
            lines.append(f"{json.dumps(row)}\n")
            start += len(each.samples)
        (root / f"{split}_manifest.json").write_text("".join(lines))


IN_PLACE = [webdataset, stored_zip, shar]
UNPACKED = [parquet, saved_to_disk, gzipped_webdataset, deflated_zip]
FORMATS = [*IN_PLACE, *UNPACKED, audiofolder, audiofolder_with_json, nemo]
