"""A local copy of a corpus at a URL, which is compared with the store at each use."""

from __future__ import annotations

import logging
from pathlib import Path
from urllib.parse import unquote

from ...formats import store
from ...formats.atomic import stays_inside
from ...formats.cache import cache_folder
from ...formats.digests import value_digest
from ...formats.urls import require_no_credentials
from ...problems import DataError
from ..jobs.job import Job
from ..jobs.plan import Plan, Unit

logger = logging.getLogger(__name__)

_DOWNLOADS = 8  # at a time, unless --workers says otherwise


class Mirror(Job):
    """Downloads the files that are new or have changed, and drops those that the store has lost.

    `path` is the copy of the file or folder. It ends as the URL does, since names can tell splits.
    """

    name, unit_name = "download", "file"

    def __init__(self, url: str, *, workers: int | None = None, overwrite: bool = False) -> None:
        require_no_credentials(url)
        self._url = url.rstrip("/")
        out = cache_folder() / "corpora" / value_digest(self._url)[:16]
        super().__init__(out, workers or _DOWNLOADS, overwrite=overwrite)
        self.path = out / self._local_name(self._url)

    def plan(self) -> Plan:
        single = store.describe(self._url)
        files = {self._url: single} if single else self._list_files()
        if not files:
            raise DataError("no such file or folder", path=self._url, fix="Correct the URL.")
        gigabytes = sum(found.size or 0 for found in files.values()) / 1e9
        logger.info(
            "%s: %d files, %.3g GB, kept in %s", self._url, len(files), gigabytes, self.path
        )
        units = [Unit(self._local_name(url), url, settings=files[url]) for url in sorted(files)]
        return Plan(units, join_settings=[])

    def work(self, unit: Unit, folder: Path) -> None:
        (folder / unit.name).parent.mkdir(parents=True, exist_ok=True)
        store.download(unit.item, folder / unit.name, unit.settings.size)

    def _list_files(self) -> dict[str, store.StoredObject]:
        files, folders = {}, [self._url]
        while folders:
            listings = zip(folders, store.side_by_side(store.list_folder, folders))
            level = {f"{url}/{name}": each[name] for url, each in listings for name in each}
            files.update({url: found for url, found in level.items() if found})
            folders = [url for url, found in level.items() if not found]
        return files

    def _local_name(self, url: str) -> str:
        name = url.partition("://")[2].lstrip("/")
        name = unquote(name) if store.is_http(url) else name
        if not stays_inside(name):
            raise DataError("cannot be the name of a file", path=url, fix="Rename it in the store.")
        return name
