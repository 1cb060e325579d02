"""Arrays that an earlier start made, kept outside the corpus.

An entry is read and not mapped: its checksum needs every byte anyway, and a mapping would crash
the process if another machine replaced the file on NFS.
"""

from __future__ import annotations

import hashlib
import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

from .atomic import atomic_file

logger = logging.getLogger(__name__)

CACHE_VARIABLE = "FAIRSEQ_SPEECH_EXT_CACHE"
MAX_CACHE_BYTES = 4 << 30

_VERSION = b"3"  # raise it when any reader would store other arrays for the same files
_SUFFIX = ".index"
_LEAST_ENTRY_BYTES = 1 << 20  # what a smaller entry counts for, which bounds their number
_BLOCK_BYTES = 1 << 18
_CHECKSUM_BYTES = 32

Columns = list[np.ndarray]


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get(CACHE_VARIABLE) or usual / "fairseq_speech_ext")


def checksum(stream: BinaryIO, key: bytes = b"", longest_line: float = math.inf) -> bytes:
    """Return a digest of `key` and the rest of a stream. CRCs make it about as fast as reading.

    It is empty if a line has more bytes than `longest_line`, and the rest is then not read.
    """
    digest, unbroken = hashlib.sha256(_VERSION + key), 0
    while block := stream.read(_BLOCK_BYTES):
        unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
        if unbroken > longest_line:
            return b""
        digest.update(b"%d %d " % (len(block), google_crc32c.value(block)))
    return digest.digest()


def load_columns(name: str, key: bytes = b"") -> Columns | None:
    """Return what was stored with this name and key, or None if that is absent or damaged."""
    path = _entry(name)
    with suppress(OSError, ValueError, EOFError), open(path, "rb") as stream:
        if stream.read(_CHECKSUM_BYTES) == checksum(stream, key):
            with suppress(OSError):  # a cache that is read-only still serves
                os.utime(path)
            stream.seek(_CHECKSUM_BYTES)
            return [np.load(stream) for _ in range(np.load(stream))]
    return None


def store_columns(name: str, columns: Sequence[np.ndarray], key: bytes = b"") -> None:
    """Replace the entry of this name. Ranks that do so at once each rename a whole file."""
    path = _entry(name)
    try:
        with atomic_file(path) as partial, open(partial, "w+b") as stream:
            stream.seek(_CHECKSUM_BYTES)
            for column in (np.array(len(columns)), *columns):
                np.save(stream, column, allow_pickle=False)
            stream.seek(_CHECKSUM_BYTES)
            digest = checksum(stream, key)
            stream.seek(0)
            stream.write(digest)
    except OSError as error:
        logger.warning(
            "cannot keep the index in %s (%s), so the next start builds it again; set %s",
            *(path.parent, error.strerror or error, CACHE_VARIABLE),
        )
    with suppress(OSError):  # another process is at it too
        _evict(path.parent)


def _entry(name: str) -> Path:
    return cache_folder() / (hashlib.sha256(os.fsencode(name)).hexdigest()[:32] + _SUFFIX)


def _evict(folder: Path) -> None:
    """Keep the most recently used entries that fit. What a killed process left counts too."""
    entries = {path: path.stat() for path in folder.glob(f"*{'[0-9a-f]' * 32}{_SUFFIX}")}
    room = MAX_CACHE_BYTES
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        if (size := max(entries[path].st_size, _LEAST_ENTRY_BYTES)) > room:
            path.unlink()
        else:
            room -= size
