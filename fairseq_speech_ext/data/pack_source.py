"""A pack as a dataset's source, and comparing it with the files that it was made from."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..formats.arrays.fields import as_field
from ..formats.digests import file_digest
from ..formats.members import stored_file
from ..formats.packs.guard import stamp_number
from ..formats.packs.header import PACK_AGAIN
from ..formats.packs.old_shard import FINGERPRINT_BYTES, OldShard, UnreadableItem, fingerprint
from ..formats.packs.pack import Pack
from ..problems import DataError, Problems
from .index_cache import scan_headers, text_stamp
from .sources import FileSource, OpenRecord, Source

# Mean relative differences. Another machine's decoder or FFT may round differently.
_TOLERANCE, _GREY_TOLERANCE, _NEGLIGIBLE = 1e-3, 1e-2, 1e-5
_PACK_ANEW = "Delete the pack and run `fairseq-speech pack` again, or leave pack_dir out."


class _SourceFile(NamedTuple):
    path: str
    role: int
    digest: int
    """What the file held when it was packed; 0 if the pack does not say."""
    stamp: int
    """The file's stamp now."""


class PackSource(Source):
    """The source that reads a dataset's records from a pack.

    `files` is the source that the dataset would have without the pack.
    """

    pack: Pack

    def __init__(self, pack: Pack, files: FileSource) -> None:
        self.pack, self.index, self._files = pack, pack.index, files
        self._source_rows = np.ascontiguousarray(pack.sources[:, 0])

    def expect(self, rows: np.ndarray) -> None:
        self.pack.expect(rows)

    def open(self, row: int) -> OpenRecord:
        try:
            return nullcontext(self.pack[row])
        except UnreadableItem as error:
            with suppress(DataError):  # its file may be here by now
                record = self._files.read(row)
                return nullcontext({name: as_field(values) for name, values in record.items()})
            raise DataError(f"{error} (as found when {self.pack.folder} was packed)") from None

    def verify(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        self.require_rows(rows, utt_id)
        self.compare_samples(rows, utt_id)
        for error in self.find_changed_files(rows, utt_id):
            raise error

    def compare_samples(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        """Compare three records by value, which also shows a change in the code that makes them."""
        for index in sorted({0, len(rows) // 2, len(rows) - 1}):
            self._require_same_files(int(rows[index]), utt_id(index))
            self.require_same_values(int(rows[index]), utt_id(index))

    def require_rows(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> None:
        absent = np.flatnonzero(~np.isin(rows, self.pack.rows))
        if len(absent):
            raise DataError(
                f"the pack lacks {len(absent)} items, such as {utt_id(int(absent[0]))!r}: "
                "it was made with tighter limits",
                path=self.pack.folder,
                fix="Pack again, with training's --config-name or its length limits as key=value.",
            )

    def find_changed_files(self, rows: np.ndarray, utt_id: Callable[[int], str]) -> list[DataError]:
        """Return an error for each row whose files are here, and hold something else by now.

        A file is read only if it has lost its stamp, as a copy has, and then only at one start.
        """
        suspects: list[int] = []
        stamps, problems = [], Problems("collect")

        def compare(position: int) -> Iterator[tuple[()]]:
            self._require_same_files(int(rows[suspects[position]]), utt_id(suspects[position]))
            yield ()

        # A dataset whose folder is its list cannot name any file if that folder is gone.
        if any(self._named_files(row) is not None for row in rows[[0, len(rows) // 2, -1]]):
            for index, row in enumerate(map(int, rows)):
                if files := self._touched_files(row):
                    written = getattr(self.pack.find(row)[0], "written_ns", None)
                    suspects.append(index)
                    stamps.append(text_stamp(f"{row} {written} {files}"))
        if suspects:  # The stamp in the name keeps apart the copies that machines have at one path.
            scan_headers(f"pack {self.pack.folder} {stamps[0]}", stamps, compare, problems)
        return [error for _, error in problems.take()]

    def require_same_values(self, row: int, name: str) -> None:
        """Compare a record with what its files give, if they are here."""
        try:
            fresh = self._files.read(row)
        except DataError:
            return
        stored = self.read(row)
        for field, values in fresh.items():
            if field not in stored or not _is_close(stored[field], values):
                problem = f"the pack is stale: the {field} of {name!r} changed after it was packed"
                raise DataError(problem, path=self.pack.folder, fix=_PACK_ANEW)

    def _named_files(self, row: int) -> Mapping[str, str] | None:
        with suppress(DataError):
            return self._files.paths(row)
        return None

    def _touched_files(self, row: int) -> list[_SourceFile]:
        """Return those of a row's files that are here, and lack the stamp that the pack has."""
        pack, touched = self.pack, []
        named = {role_number(role): path for role, path in (self._named_files(row) or {}).items()}
        if pack.header.format_version < 4:
            known = [(path, role, 0, 0) for role, path in named.items()]
        else:
            known = []
            for position in range(*self._source_rows.searchsorted((row, row + 1))):
                _, role, digest, stamp = pack.sources[position].tolist()
                if pack.source_paths is not None and (relative := pack.source_paths[position]):
                    named[role] = os.path.join(self._files.folder, os.fsdecode(relative))
                if digest and role in named:
                    known.append((named[role], role, digest, stamp))
        for path, role, digest, stamp in known:
            if (now := source_stamp(path)) not in (0, stamp):
                touched.append(_SourceFile(path, role, digest, now))
        return touched

    def _require_same_files(self, row: int, name: str) -> None:
        shard, position = self.pack.find(row)
        is_doubtful = False
        for path, role, then, stamp in self._touched_files(row):
            if isinstance(shard, OldShard):
                then, status = shard.fingerprints(position).get(role, 0), os.stat(stored_file(path))
                is_conclusive = then and status.st_size <= FINGERPRINT_BYTES
                is_doubtful |= not is_conclusive and status.st_ctime_ns > shard.written_ns
            now = then
            with suppress(DataError):  # a file that cannot be read is as good as absent
                now = (fingerprint if isinstance(shard, OldShard) else _digest)(path, stamp)
            if then not in (0, now):
                problem = f"the file {path} of {name!r} changed after it was packed"
                raise DataError(
                    f"the pack is stale: {problem}", path=self.pack.folder, fix=PACK_AGAIN
                )
        if is_doubtful:
            self.require_same_values(row, name)


def role_number(role: str) -> int:
    return zlib.crc32(os.fsencode(role))


def digest_number(digest: str | None) -> int:
    """Return the part of a file's SHA-256 that a pack keeps, or 0 for a file that was not there."""
    return int(digest[:15], 16) + 1 if digest else 0


def source_stamp(path: str) -> int:
    """Return a number that changes with the file, or 0 if it is not here."""
    try:
        return stamp_number(os.stat(stored_file(path)))
    except (OSError, ValueError):
        return 0


@lru_cache(256)  # many rows share an archive
def _digest(path: str, stamp: int) -> int:
    return digest_number(file_digest(path))


def _is_close(packed: np.ndarray, fresh: np.ndarray) -> bool:
    """Count each value alike, or faint noise would vanish beside the loudest bands."""
    if packed.shape != fresh.shape:
        return False
    then, now = packed.astype(np.float32), fresh.astype(np.float32)
    errors = np.abs(then - now) / (np.abs(then) + np.abs(now) + _NEGLIGIBLE)
    tolerance = _GREY_TOLERANCE if packed.dtype == np.uint8 else _TOLERANCE
    return bool(errors.sum() <= tolerance * errors.size)
