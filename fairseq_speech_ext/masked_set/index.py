"""Finds a split's utterances, in feature files or in TFRecord shards, from headers alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError, PathLike, nearest_hint
from ..formats.folders import find_files
from ..formats.tensors import Layout, array_layout, storage_dtype
from ..formats.tfrecord import Example, Span, read_span, scan_examples

FEATURE_SUFFIXES = (".pt", ".npy")

_SHARD_NAME = re.compile(r"(?P<split>[^.].*)_(?P<number>\d+)_(?P<count>\d+)\.tfrecords")


class Utterance(NamedTuple):
    name: str
    path: str
    layout: Layout
    record: int = 0
    """Its place in a shard, from 1, or 0 for a file of its own."""
    payload: Span = Span(0, 0)


def find_utterances(data: PathLike, split: str) -> Iterator[Utterance]:
    root = Path(data)
    if not root.is_dir():
        raise DataError("no such data folder", path=root, fix="Correct the path.")
    shards = [match for name in os.listdir(root) if (match := _SHARD_NAME.fullmatch(name))]
    own_shards = [match for match in shards if match["split"] == split]
    files = find_files(root / split, FEATURE_SUFFIXES) if (root / split).is_dir() else None
    if own_shards and files:
        raise DataError(
            f"holds both a folder of features and shards for the split {split!r}",
            path=root,
            fix="Move one of them away.",
        )
    if own_shards:
        for name in _complete_series(root, split, own_shards):
            yield from _scan_shard(str(root / name))
    elif files:
        for name, relative in zip(_name_files(root / split, files), files):
            path = str(root / split / relative)
            yield Utterance(name, path, check_layout(array_layout(path), path))
    elif files is not None:
        raise DataError(
            "holds no .pt or .npy files",
            path=root / split,
            fix="Write them with `fairseq-speech prepare masked_set`.",
        )
    else:
        splits = {match["split"] for match in shards}
        splits |= {entry.name for entry in root.iterdir() if entry.is_dir()}
        raise DataError(
            f"has no split {split!r}: expected {split}/ or {split}_1_N.tfrecords",
            path=root,
            fix=nearest_hint(split, splits) if splits else "Name the folder above the splits.",
        )


def check_layout(layout: Layout, path: PathLike) -> Layout:
    """The layout as [T, D]. Encoders return [1, T, D], which has the same bytes."""
    shape = layout.shape[1:] if len(layout.shape) == 3 and layout.shape[0] == 1 else layout.shape
    if len(shape) != 2 or shape[1] == 0:
        raise DataError(
            f"has the shape {list(layout.shape)}, expected [frames, width]",
            path=path,
            fix="Save one utterance in each file, or move this file away.",
        )
    if layout.dtype != "bfloat16" and storage_dtype(layout.dtype).kind != "f":
        raise DataError(
            f"holds {storage_dtype(layout.dtype).name} values, expected floats",
            path=path,
            fix="Save an encoder's features, or move this file away.",
        )
    return layout._replace(shape=shape)


def _name_files(folder: Path, files: list[str]) -> list[str]:
    """File names without suffix, or paths where speakers' folders use the same names."""
    paths: dict[str, str] = {}
    for relative in files:
        twin = paths.setdefault(relative.rpartition(".")[0], relative)
        if twin != relative:
            raise DataError(
                f"differs from {twin} only in its suffix",
                path=folder / relative,
                fix="Keep one of them.",
            )
    names = [path.rpartition("/")[2] for path in paths]
    return names if len(set(names)) == len(names) else list(paths)


def _complete_series(root: Path, split: str, shards: list[re.Match[str]]) -> list[str]:
    count = max(int(match["count"]) for match in shards)
    by_number: dict[int, str] = {}
    for match in sorted(shards, key=lambda match: match[0]):
        number = int(match["number"])
        if int(match["count"]) != count or not 1 <= number <= count or number in by_number:
            raise DataError(
                f"does not belong to the series {split}_1_{count} to {split}_{count}_{count}",
                path=root / match[0],
                fix="Remove the shards of earlier conversions.",
            )
        by_number[number] = match[0]
    for number in range(1, count + 1):
        if number not in by_number:
            raise DataError(
                f"is missing: found {len(by_number)} of {count} shards",
                path=root / f"{split}_{number}_{count}.tfrecords",
                fix="Copy or write it again.",
            )
    return [by_number[number] for number in sorted(by_number)]


def _scan_shard(path: str) -> Iterator[Utterance]:
    try:
        with open(path, "rb", buffering=512) as stream:
            if not os.path.getsize(path):
                raise DataError("holds no records", path=path, fix="Copy or write it again.")
            for example in scan_examples(stream, path):
                layout = _layout_of(example, path)
                name = read_span(stream, example.strings["filename"]).decode(errors="replace")
                yield Utterance(name, path, layout, example.number, example.payload)
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror})", path=path) from error


def _layout_of(example: Example, path: str) -> Layout:
    missing = {"image", "filename"} - example.strings.keys() | {"length"} - example.integers.keys()
    if missing:
        raise DataError(
            f"record {example.number} lacks {', '.join(sorted(missing))}",
            path=path,
            fix="Give every record image and filename as bytes, and length as int64.",
        )
    image, frames = example.strings["image"], example.integers["length"]
    if not (frames and image.size) or image.size % (4 * frames):
        raise DataError(
            f"record {example.number} has an image of {image.size} bytes, which is not "
            f"{frames} rows of float32",
            path=path,
            fix="Write the shard again, with length as the number of frames.",
        )
    return Layout((frames, image.size // (4 * frames)), "<f4", image.start)
