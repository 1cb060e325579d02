"""Where records come from: the user's files, or a pack. A dataset never asks which.

A record is what one row of a split holds before any random choice: arrays by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeVar, Union

import numpy as np

from ..formats.arrays.fields import Field, FileField, Record, as_field
from ..formats.arrays.pack import PROBLEM, Pack
from ..problems import DataError, PathLike
from .packs import PACK_AGAIN, changed_sources

Value = TypeVar("Value")
OpenRecord = AbstractContextManager[Mapping[str, Field]]
"""A record whose fields are read by windows. To read one after it has closed, `keep` it."""
ReadRecord = Callable[[int], Union[Mapping[str, Any], OpenRecord]]

# Mean relative differences. Another machine's decoder or FFT may round differently.
_TOLERANCE, _GREY_TOLERANCE, _NEGLIGIBLE = 1e-3, 1e-2, 1e-5
_PACK_THE_CHANGES = "Run `fairseq-speech pack` again, or leave pack_dir out."


class Source:
    index: dict[str, np.ndarray]
    """What the media's headers say, by row."""
    pack: Pack | None = None

    def expect(self, rows: np.ndarray) -> None:
        """Be told the rows of a batch before any is opened, so as to fetch them together."""

    def open(self, row: int) -> OpenRecord:
        raise NotImplementedError

    def read(self, row: int) -> Record:
        """Return the whole record. Do not write to its arrays."""
        with self.open(row) as record:
            return {field: np.asarray(values) for field, values in record.items()}

    def verify(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        """Raise unless it can give these rows. `utt_id` takes a position among them."""


class FileSource(Source):
    def __init__(
        self,
        read: ReadRecord,
        paths: Callable[[int], Mapping[str, str]],
        index: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._read, self.paths, self.index = read, paths, dict(index or {})

    def open(self, row: int) -> OpenRecord:
        record = self._read(row)
        if isinstance(record, Mapping):
            return nullcontext({name: as_field(values) for name, values in record.items()})
        return self._open_files(row, record)

    @contextmanager
    def _open_files(self, row: int, opening: OpenRecord) -> Iterator[Mapping[str, Field]]:
        whole = cache(partial(self.read, row))
        with opening as record:
            for name, field in record.items():
                if isinstance(field, FileField):
                    field.read_again = partial(lambda name: whole()[name], name)
            yield {name: as_field(values) for name, values in record.items()}


class PackSource(Source):
    pack: Pack

    def __init__(self, pack: Pack, files: FileSource) -> None:
        self.pack, self.index, self._files = pack, pack.index, files

    def open(self, row: int) -> OpenRecord:
        return nullcontext(self.pack[row])

    def verify(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        """The pack has every row, and a few of them still equal what their files give."""
        self.require_rows(rows, utt_id)
        for index in spot_checks(range(len(rows))):
            row = int(rows[index])
            try:
                stored = self.pack.stored(row)
            except DataError:  # a bad record shows when it is read
                continue
            require_unchanged(stored, self._files, row, utt_id(index), self.pack.folder)

    def require_rows(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        absent = np.flatnonzero(~np.isin(rows, self.pack.rows))
        if len(absent):
            raise DataError(
                f"the pack lacks {len(absent)} items, such as {utt_id(int(absent[0]))!r}: "
                "it was made with tighter limits",
                path=self.pack.folder,
                fix="Pack again into a new folder, with training's length limits as key=value.",
            )


def spot_checks(candidates: Sequence[Value]) -> list[Value]:
    """The first, the middle and the last."""
    return [candidates[n] for n in sorted({0, len(candidates) // 2, len(candidates) - 1})]


def require_unchanged(
    stored: Mapping[str, Any],
    files: FileSource,
    row: int,
    name: str,
    folder: PathLike,
    *,
    decode: bool = True,
) -> None:
    """Compare a pack's record with its files: by fingerprint, and with `decode` by value."""
    if PROBLEM in stored:
        return
    fresh, changed = {}, []
    with suppress(DataError):  # the media need not be here
        changed = changed_sources(stored, files.paths(row))
        fresh = files.read(row) if decode and not changed else {}
    for path in changed:
        problem = f"the pack is stale: the file {path} of {name!r} changed after it was packed"
        raise DataError(problem, path=folder, fix=_PACK_THE_CHANGES)
    for field, values in fresh.items():
        if field not in stored or not _is_close(np.asarray(stored[field]), values):
            problem = f"the pack is stale: the {field} of {name!r} changed after it was packed"
            raise DataError(problem, path=folder, fix=PACK_AGAIN)


def _is_close(packed: np.ndarray, fresh: np.ndarray) -> bool:
    """Each value counts alike, or faint noise would vanish beside the loudest bands."""
    if packed.shape != fresh.shape:
        return False
    then, now = packed.astype(np.float32), fresh.astype(np.float32)
    errors = np.abs(then - now) / (np.abs(then) + np.abs(now) + _NEGLIGIBLE)
    tolerance = _GREY_TOLERANCE if packed.dtype == np.uint8 else _TOLERANCE
    return bool(errors.sum() <= tolerance * errors.size)
