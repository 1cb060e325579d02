"""Files at URLs, through fsspec. A request that fails in passing is sent again."""

from __future__ import annotations

import errno
import os
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..problems import ConfigError, import_extra
from .urls import hide_credentials, require_no_credentials

Value = TypeVar("Value")

MOST_TRIES, FIRST_PAUSE_SECONDS, PATIENCE_SECONDS = 8, 0.25, 120
_CONNECTIONS, _SILENT_SECONDS = 64, 30
_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "Last-Modified", "last_modified", "created")


class StoreError(OSError):
    """A store that does not answer, or refuses. No item is at fault, so none is skipped."""


class StoredObject(NamedTuple):
    size: int | None
    version: str
    """Changes with the content. If the store tells nothing of the kind, it is new each time."""


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def side_by_side(function: Callable[[Any], Value], values: Iterable[Any]) -> list[Value]:
    """Call a function that waits for a store on all values at once, and return the results."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return list(pool.map(function, values))


def describe(url: str) -> StoredObject | None:
    """Return what the store says of a file, or None if there is no such file."""
    try:
        info = _request(url, lambda store: store.info(url))
    except FileNotFoundError:
        return None
    is_page = info.get("mimetype") == "text/html"  # as a web server shows a folder
    return _described(info) if info["type"] == "file" and not is_page else None


def read(url: str, start: int, stop: int) -> bytes:
    def fetch(store: Any) -> bytes:
        content = store.cat_file(url, start=start, end=stop)
        if len(content) > stop - start:
            fix = "Use a server that answers range requests, such as nginx."
            raise ConfigError("the server sends whole files for parts of them", path=url, fix=fix)
        _require_size(len(content), stop - start)
        return content

    return _request(url, fetch) if stop > start else b""


def read_file(url: str, limit: int = 2**63) -> bytes:
    if (found := describe(url)) is None:
        raise FileNotFoundError(errno.ENOENT, "no such file", url)
    if found.size is None:
        raise StoreError(f"{url}: the server does not tell the file's size")
    return read(url, 0, min(found.size, limit))


def list_folder(url: str) -> dict[str, StoredObject | None]:
    """Return a folder's files by name, and its folders with None. An absent folder is empty."""
    try:
        entries = _request(url, lambda store: store.ls(f"{url}/", detail=True))
    except FileNotFoundError:
        return {}
    own = _store(url)._strip_protocol(url).rstrip("/")
    found: dict[str, StoredObject | None] = {}
    for info in entries:
        folder, _, name = info["name"].rstrip("/").rpartition("/")
        is_page_link = is_http(url) and (folder != own or "?" in name or "#" in name)
        if info["name"].rstrip("/") != own and not is_page_link:
            found[name] = None if info["type"] == "directory" else _described(info)
    if is_http(url):  # a page of links tells no sizes
        files = [name for name in found if found[name]]
        found.update(zip(files, side_by_side(describe, (f"{url}/{name}" for name in files))))
    return found


def download(url: str, path: Path, size: int | None) -> None:
    def fetch(store: Any) -> None:
        store.get_file(url, str(path))
        _require_size(path.stat().st_size, size)

    _request(url, fetch)


def upload(path: Path, url: str) -> StoredObject:
    def send(store: Any) -> StoredObject:
        store.put_file(str(path), url)
        info = store.info(url)
        _require_size(info["size"], path.stat().st_size)
        return _described(info)

    return _write(url, send)


def touch(url: str) -> None:
    _write(url, lambda store: store.pipe_file(url, b""))


def copy(url: str, target: str) -> None:
    _write(target, lambda store: store.cp_file(url, target))


def remove(url: str) -> None:
    with suppress(FileNotFoundError):  # an earlier try, whose answer was lost, has removed it
        _request(url, lambda store: store.rm_file(url))


def _write(url: str, send: Callable[[Any], Value]) -> Value:
    if not _store(url).async_impl:  # object stores have no folders, and would make a bucket
        _request(url, lambda store: store.makedirs(url.rpartition("/")[0], exist_ok=True))
    return _request(url, send)


def _request(url: str, send: Callable[[Any], Value]) -> Value:
    """Return what `send` gives for the URL's file system. An absent file is `FileNotFoundError`."""
    store, first_failure = _store(url), None
    for tries in count(1):
        try:
            return send(store)
        except ConfigError:
            raise
        except Exception as error:  # each back end has classes of its own
            failure: BaseException = error
        if is_http(url) and isinstance(failure, FileNotFoundError):
            failure = failure.__cause__ or failure  # fsspec calls any failed HEAD a missing file
        status = getattr(failure, "status", None)
        if isinstance(failure, FileNotFoundError) or status == 404:
            raise FileNotFoundError(errno.ENOENT, "no such file or bucket", url)
        is_final = (
            isinstance(failure, PermissionError)
            or status in (401, 403)
            or "Credential" in type(failure).__name__
            or getattr(failure, "errno", None) == errno.ENOSPC
        )
        first_failure = first_failure or time.monotonic()
        if is_final or tries == MOST_TRIES or time.monotonic() - first_failure > PATIENCE_SECONDS:
            break
        time.sleep(FIRST_PAUSE_SECONDS * 2 ** (tries - 1))
    # It is not chained, since a back end's error may hold a signed URL.
    cause = hide_credentials(f"{type(failure).__name__}: {failure}")
    outcome = "cannot be used" if is_final else f"failed {tries} times"
    raise StoreError(f"{url}: {outcome} ({cause}). Check the store and your credentials for it.")


def _store(url: str) -> Any:
    require_no_credentials(url)
    return _connect("/".join(url.split("/")[:3]), os.getpid())


@cache
def _connect(root: str, process: int) -> Any:
    """Return a file system for one process: a forked child cannot use its parent's."""
    fsspec, scheme = import_extra("fsspec", "remote"), root.partition("://")[0]
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise ConfigError("fsspec knows no such kind of URL", path=root) from None
    except ImportError as error:
        fix = "For S3 and HTTP, install the 'remote' extra; in a checkout: pip install '.[remote]'"
        raise ConfigError(str(error), path=root, fix=fix) from None
    options = {"use_listings_cache": False, **kind._get_kwargs_from_urls(root)}
    users = fsspec.config.apply_config(kind, {})
    if scheme in ("s3", "s3a"):
        usual: dict[str, Any] = {
            "max_pool_connections": _CONNECTIONS,  # or ten requests are under way at a time
            # Some servers give the whole file's checksum with a range.
            "response_checksum_validation": "when_required",
        }
        options["config_kwargs"] = usual | users.get("config_kwargs", {})
    elif is_http(root):  # or aiohttp ignores ~/.netrc, and ends each download after five minutes
        limits = dict.fromkeys(("sock_connect", "sock_read"), _SILENT_SECONDS)
        timeout = import_extra("aiohttp", "remote").ClientTimeout(**limits)
        usual = {"trust_env": True, "timeout": timeout}
        options["client_kwargs"] = usual | users.get("client_kwargs", {})
    return kind(skip_instance_cache=True, **options)


def _described(info: dict[str, Any]) -> StoredObject:
    mark = next(filter(None, map(info.get, _VERSION_KEYS)), None) or secrets.token_hex(8)
    return StoredObject(info["size"], f"{info['size']} {mark}".replace('"', ""))


def _require_size(found: int, expected: int | None) -> None:
    if expected not in (None, found):
        raise EOFError(f"found {found} bytes, expected {expected}")
