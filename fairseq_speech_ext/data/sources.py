"""Where records come from: the user's files, or a pack. A dataset never asks which.

A record is what one row of a split holds before any random choice: arrays by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, Union

import numpy as np

from ..formats.arrays.fields import Field, FileField, Record, as_field
from ..formats.packs.pack import Pack

OpenRecord = AbstractContextManager[Mapping[str, Field]]
"""A record whose fields are read by windows. To read one after it has closed, `keep` it."""
ReadRecord = Callable[[int], Union[Mapping[str, Any], OpenRecord]]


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
    """The source that reads a dataset's records from the user's own files.

    `paths` gives a row's files by role, and `folder` is the task's data folder.
    """

    def __init__(
        self,
        read: ReadRecord,
        paths: Callable[[int], Mapping[str, str]],
        folder: str,
        index: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._read, self.paths, self.folder, self.index = read, paths, folder, dict(index or {})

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
