"""Packing one split to a URL. Each shard is uploaded as soon as it is written.

The runner's folder is in the cache, and keeps only the entries of each shard. In the store, an
empty file `.fairseq-speech/NAME.MARK` says that we wrote that version of the file NAME.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...data.dataset import SpeechDataset
from ...formats import store
from ...formats.cache import cache_folder
from ...formats.digests import value_digest
from ...formats.job_record import STATE_FOLDER, Work, read_records
from ...formats.packs.header import HEADER_NAME
from ...formats.packs.shard import read_entries
from ...formats.urls import require_no_credentials
from ...problems import ConfigError, DataError
from ..jobs.plan import Done, Plan, Unit
from .job import PATTERNS, PackSplit

_ENTRIES, _EARLIER = ".entries", "earlier"
_BEGUN = "begun"  # the mark of an upload whose version is not known yet


class UploadSplit(PackSplit):
    """Writes a dataset that reads its files to `out/folder/SPLIT`, where `out` is a URL."""

    def __init__(self, dataset: SpeechDataset, folder: str = "", *, out: str, **flags: Any) -> None:
        require_no_credentials(out)
        if store.is_http(out):
            fix = "Pack to a folder or an object store, and let the server publish that."
            raise ConfigError("plain HTTP cannot be written to", path=out, fix=fix)
        self._root = out.rstrip("/")
        local = cache_folder() / "uploads" / value_digest(self._root)[:16]
        super().__init__(dataset, folder, out=local, **flags)
        self._url = f"{self._root}/{self._place.as_posix()}"

    def plan(self) -> Plan:
        # Before the listing, which must hold all that another part has uploaded by now.
        noted = list(self.out.rglob(f"{glob.escape(self._place.as_posix())}/*{_ENTRIES}"))
        self._look()
        if self._foreign and not self.overwrite:
            problem = "is in the way: this command did not write it, or it was changed since"
            fix = "Nothing was changed. Name another --out, or add --overwrite to replace it."
            raise ConfigError(problem, path=f"{self._url}/{min(self._foreign)}", fix=fix)
        for path in noted:
            if path.stem not in self._ours:
                path.unlink(missing_ok=True)  # so that the runner does this shard again
        return super().plan()

    def start(self) -> None:
        """The disk holds only one shard for each worker, so its size is not tested."""

    def work(self, unit: Unit, folder: Path) -> dict[str, Any]:
        result = super().work(unit, folder)
        path = folder / self._place / result["name"]
        if path.name not in self._ours:  # its name comes from its content
            self._upload(path)
        read_entries(path, result["pages"]).tofile(f"{path}{_ENTRIES}")
        path.unlink()
        return result

    def join(self, done: Sequence[Done], folder: Path) -> str:
        message = super().join(done, folder).replace(str(self.out), self._root)
        header, shards = folder / self._place / HEADER_NAME, {each.result["name"] for each in done}
        index = list(header.parent.glob(PATTERNS[1]))
        wanted = shards | {path.name for path in (header, *index)}
        self._look()
        foreign = set() if self.overwrite else self._foreign
        for name in sorted((shards - self._ours) | foreign):
            problem, fix = "changed during the run", "Give the command again."
            raise DataError(problem, path=f"{self._url}/{name}", fix=fix)
        is_there = wanted <= self._ours and not any(mark.endswith(_BEGUN) for mark in self._marks)
        if not (is_there and store.read_file(f"{self._url}/{HEADER_NAME}") == header.read_bytes()):
            store.side_by_side(self._upload, index)
            self._upload(header)  # until then, training refuses an index that does not fit
        self._clear_away(wanted, {digest for each in done for digest in each.digests.values()})
        return message

    def _read_entries(self, shard: Done) -> np.ndarray:
        return np.fromfile(shard.folder / self._place / f"{shard.result['name']}{_ENTRIES}", "u1")

    def _look(self) -> None:
        """List the store, and tell our files from others that have a pack's names."""
        listed = store.list_folder(self._url)
        self._marks = set(store.list_folder(f"{self._url}/{STATE_FOLDER}")) - {_EARLIER}
        self._stored = {
            name: found
            for name, found in listed.items()
            if found and any(fnmatch(name, pattern) for pattern in PATTERNS)
        }
        if HEADER_NAME not in listed and any(n[0] != "." for n in listed.keys() - self._stored):
            raise ConfigError("holds other files", path=self._url, fix="Name another --out.")
        self._ours = {n for n, found in self._stored.items() if _mark(n, found) in self._marks}
        unmarked = self._stored.keys() - self._ours
        self._foreign = {name for name in unmarked if f"{name}.{_BEGUN}" not in self._marks}

    def _upload(self, path: Path) -> None:
        marks = f"{self._url}/{STATE_FOLDER}"
        store.touch(f"{marks}/{path.name}.{_BEGUN}")
        stored = store.upload(path, f"{self._url}/{path.name}")
        store.touch(f"{marks}/{_mark(path.name, stored)}")
        store.remove(f"{marks}/{path.name}.{_BEGUN}")

    def _clear_away(self, wanted: set[str], present: set[str | None]) -> None:
        """Remove our files that the new pack lacks. `present` has the digests of its inputs."""
        self._look()
        for name in sorted(self._stored.keys() - self._foreign - wanted):
            if fnmatch(name, PATTERNS[2]) and not self._can_be_made_again(name, present):
                store.copy(f"{self._url}/{name}", f"{self._url}/{STATE_FOLDER}/{_EARLIER}/{name}")
            store.remove(f"{self._url}/{name}")
        current = {_mark(name, self._stored[name]) for name in wanted & self._stored.keys()}
        for mark in self._marks - current:
            store.remove(f"{self._url}/{STATE_FOLDER}/{mark}")

    def _can_be_made_again(self, shard: str, present: set[str | None]) -> bool:
        work = self._earlier_work.get(f"{self._place.as_posix()}/{shard}{_ENTRIES}")
        inputs = work.inputs.items() if work else ()
        return bool(work) and all(os.path.exists(p) or d in present for p, d in inputs)

    @cached_property
    def _earlier_work(self) -> dict[str, Work]:
        records = read_records(self.out).values()
        return {name: work for record in records for name, work in record.files().items()}


def _mark(name: str, stored: store.StoredObject) -> str:
    return f"{name}.{value_digest(stored.version)[:16]}"
