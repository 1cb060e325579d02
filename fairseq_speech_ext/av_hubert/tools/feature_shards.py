"""Reading the frames to cluster back from shards.

Shard R of N is `{split}_R_N.npy` (all its frames, float32) and `.len` (the frames of each row),
as in the original. It covers ceil(rows / N) rows. Our `.source` says what it was computed from.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...api import DataError, file_digest
from ...formats.arrays.tensors import array_layout
from ...formats.job_record import require_finished
from ...formats.text import TextFile
from ..data.manifest import Manifest

NO_FRAMES = np.zeros((0, 0), np.float32)
_WRITE_AGAIN = "Run all parts of `prepare av_hubert_pretraining features` again."


class Shards:
    """Gives the frames of these splits from a folder of shards, which must have one source."""

    def __init__(self, folder: Path, manifests: Mapping[str, Manifest]) -> None:
        require_finished(folder)
        self._folder = folder
        self._first: dict[str, tuple[object, Path]] = {}
        self._shards = {}
        for split, manifest in manifests.items():
            count = self._count(split)
            opened = [self._open(manifest, split, rank, count) for rank in range(count)]
            self._shards[manifest.path] = opened
        self.source = str(self._first.get("source", [""])[0])
        """What the frames were computed from. It is empty for the original's shards."""

    def files(self, manifest: Manifest, row: int) -> list[str]:
        """Return the files that `frames` reads for this row."""
        array = self._locate(manifest, row)[0]
        return [str(array), str(array.with_suffix(".len"))]

    def frames(self, manifest: Manifest, row: int) -> np.ndarray:
        """Return the row's features, float32 [frames, width]."""
        array, start, stop = self._locate(manifest, row)
        if start == stop:
            return NO_FRAMES
        values = np.array(np.load(array, mmap_mode="r")[start:stop], np.float32)
        if not np.isfinite(values).all():
            raise DataError("holds NaN or infinite values", path=array, fix=_WRITE_AGAIN)
        return values

    def _locate(self, manifest: Manifest, row: int) -> tuple[Path, int, int]:
        shards = self._shards[manifest.path]
        rank, position = divmod(row, len(shard_rows(manifest, 0, len(shards))))
        array, starts = shards[rank]
        return array, starts[position], starts[position + 1]

    def _count(self, split: str) -> int:
        pattern = re.compile(rf"{re.escape(split)}_\d+_([1-9]\d{{0,5}})\.npy")
        names = [path.name for path in self._folder.glob("*.npy")]
        counts = {int(match[1]) for match in map(pattern.fullmatch, names) if match}
        if len(counts) != 1:
            found = f"sets of {sorted(counts)} shards" if counts else "no shards"
            problem = f"holds {found} of the split {split!r}, expected one set"
            raise DataError(problem, path=self._folder, fix=_WRITE_AGAIN)
        return counts.pop()

    def _open(
        self, manifest: Manifest, split: str, rank: int, count: int
    ) -> tuple[Path, np.ndarray]:
        array, source, lengths = (self._folder / name for name in shard_files(split, rank, count))
        if not (array.exists() and lengths.exists()):
            fix = f"Run `features` with --shard {rank + 1}/{count}."
            raise DataError("is missing or unfinished", path=array, fix=fix)
        if source.exists():
            origin = list(TextFile(source))
            if origin[1:] != [file_digest(manifest.path)]:
                raise DataError(f"is not of {manifest.path} as it is", path=array, fix=_WRITE_AGAIN)
            self._require_same("source", origin[0], array)
        starts, layout = np.cumsum([0, *_read_counts(lengths)]), array_layout(array)
        rows = len(shard_rows(manifest, rank, count))
        numeric = np.dtype(layout.dtype).kind == "f" and len(layout.shape) == 2
        if not numeric or len(starts) - 1 != rows or starts[-1] != layout.shape[0]:
            raise DataError(
                f"holds {layout.dtype} {list(layout.shape)}, and its .len {starts[-1]} frames in "
                f"{len(starts) - 1} rows; expected float [frames, width] of {rows} rows",
                path=array,
                fix=_WRITE_AGAIN,
            )
        if starts[-1]:
            self._require_same("width", layout.shape[1], array)
        return array, starts

    def _require_same(self, what: str, value: object, array: Path) -> None:
        first, where = self._first.setdefault(what, (value, array))
        if value != first:
            problem = f"its {what} is {value}, that of {where.name} {first}"
            raise DataError(problem, path=array, fix=_WRITE_AGAIN)


def shard_files(split: str, rank: int | str, count: int | str) -> list[str]:
    """Return the names of a shard's frames, source and lengths. `rank` counts from 0."""
    return [f"{split}_{rank}_{count}.{suffix}" for suffix in ("npy", "source", "len")]


def shard_rows(manifest: Manifest, rank: int, count: int) -> range:
    size = -(-len(manifest) // count)
    return range(len(manifest))[rank * size : (rank + 1) * size]


def _read_counts(path: Path) -> list[int]:
    counts = []
    for number, line in TextFile(path).numbered():
        if not re.fullmatch("[0-9]{1,12}", line.strip()):
            raise DataError(f"found {line[:80]!r}, expected a frame count", path=path, line=number)
        counts.append(int(line))
    return counts
