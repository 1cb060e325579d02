"""Finds a split's utterances, in feature files or in TFRecord shards, from headers alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...formats.arrays.tensors import Layout, array_layout, storage_dtype
from ...formats.arrays.tfrecord import Example, Span, read_span, scan_examples
from ...formats.binary import reading
from ...formats.folders import find_files
from ...problems import DataError, PathLike, Problems, nearest_hint

FEATURE_SUFFIXES = (".pt", ".npy")

_SHARD_NAME = re.compile(r"(?P<split>[^.].*)_(?P<number>\d+)_(?P<count>\d+)\.tfrecords")


class Utterance(NamedTuple):
    name: str
    layout: Layout
    record: int = 0
    """The record's place in its shard, from 1, or 0 for a file of its own."""
    payload: Span = Span(0, 0)


class Files(NamedTuple):
    """A split's files: shards, or one for each utterance. No header has been read yet."""

    folder: str
    relative: list[str]
    are_shards: bool

    def path(self, position: int) -> str:
        return os.path.join(self.folder, self.relative[position])

    def utterances(self, position: int) -> Iterator[Utterance]:
        """Yield the utterances of one file. A file of its own gets its name from `names`."""
        path = self.path(position)
        if self.are_shards:
            yield from _scan_shard(path)
        else:
            yield Utterance("", check_layout(array_layout(path), path))

    def names(self) -> list[str]:
        """Return file names without suffix, or paths where speakers' folders use the same names."""
        paths: dict[str, str] = {}
        for position, relative in enumerate(self.relative):
            twin = paths.setdefault(relative.rpartition(".")[0], relative)
            if twin != relative:
                raise DataError(
                    f"differs from {twin} only in its suffix",
                    path=self.path(position),
                    fix="Keep one of them.",
                )
        names = [path.rpartition("/")[2] for path in paths]
        return names if len(set(names)) == len(names) else list(paths)


def find_splits(data: PathLike) -> list[str]:
    entries = list(Path(data).glob("[!.]*"))
    sharded = {match["split"] for path in entries if (match := _SHARD_NAME.fullmatch(path.name))}
    return sorted(sharded | {path.name for path in entries if path.is_dir()})


def list_files(data: PathLike, split: str, problems: Problems) -> Files | None:
    """Return the files of a split, or None if it has none."""
    root = Path(data)
    matches = map(_SHARD_NAME.fullmatch, os.listdir(root) if root.is_dir() else [])
    shards = [match for match in matches if match and match["split"] == split]
    files = find_files(root / split, FEATURE_SUFFIXES) if (root / split).is_dir() else []
    if shards and files:
        raise DataError(
            f"holds both a folder of features and shards for the split {split!r}",
            path=root,
            fix="Move one of them away.",
        )
    if shards:
        return Files(str(root), _complete_series(root, split, shards, problems), True)
    return Files(str(root / split), files, False) if files else None


def no_files(data: PathLike, split: str) -> DataError:
    if not Path(data).is_dir():
        return DataError("no such data folder", path=data, fix="Correct the path.")
    if Path(data, split).is_dir():
        return DataError(
            "holds no .pt or .npy files",
            path=Path(data, split),
            fix="Write them with `fairseq-speech prepare masked_set`.",
        )
    splits = find_splits(data)
    return DataError(
        f"has no split {split!r}: expected {split}/ or {split}_1_N.tfrecords",
        path=data,
        fix=nearest_hint(split, splits) if splits else "Name the folder above the splits.",
    )


def check_layout(layout: Layout, path: PathLike) -> Layout:
    """Return the layout as [T, D]. Encoders give [1, T, D], which has the same bytes."""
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


def _complete_series(
    root: Path, split: str, shards: list[re.Match[str]], problems: Problems
) -> list[str]:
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
            problem = f"is missing: found {len(by_number)} of {count} shards"
            path = root / f"{split}_{number}_{count}.tfrecords"
            error = DataError(problem, path=path, fix="Copy or write it again.")
            if count > 2 * len(by_number):  # most of the split is lost, or a name is wrong
                problems.reject(error)
                break
            problems.report(error)
    return [by_number[number] for number in sorted(by_number)]


def _scan_shard(path: str) -> Iterator[Utterance]:
    """Yield a shard's utterances. Odd records are reported last, so that no good one is lost."""
    odd: list[DataError] = []
    with reading(path, buffering=512) as stream:
        if not os.path.getsize(path):
            raise DataError("holds no records", path=path, fix="Copy or write it again.")
        for example in scan_examples(stream, path):
            try:
                layout = _layout_of(example, path)
            except DataError as error:
                odd.append(error)
                continue
            name = read_span(stream, example.strings["filename"]).decode(errors="replace")
            yield Utterance(name, layout, example.number, example.payload)
    if odd:
        more = f" Also bad: {len(odd) - 1} more records." if odd[1:] else ""
        raise DataError(odd[0].cause, path=path, fix=f"{odd[0].fix}{more}")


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
