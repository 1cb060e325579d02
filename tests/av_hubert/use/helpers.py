"""Running `infer` on the fixture `folder`, and reading what it wrote."""

import csv
import json

from tests.av_hubert.commands import infer

UNUSUAL = {"image_crop_size": 80, "image_mean": 0.3, "image_std": 0.2, "normalize": False}


def files_of(folder, index, modalities=("audio", "video")):
    paths = {"audio": folder / f"{index}.wav", "video": folder / f"{index}.mp4"}
    return {name: paths[name] for name in modalities}


def decode(folder, out, *arguments, data=None):
    return infer(data or folder, folder / "ctc.pt", "--split", "train", "--out", out, *arguments)


def hypotheses(out, name="hypo-*.json"):
    (path,) = out.glob(name)
    return json.loads(path.read_text())


def table(out, pattern):
    (path,) = out.glob(pattern)
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
