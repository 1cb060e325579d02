"""Parts of files by memory map."""

from __future__ import annotations

import mmap
import resource
from contextlib import suppress

# A small part is fetched in one request. Of a large one, usually only a window is wanted.
_WHOLE_BYTES = 4 << 20
_POPULATE = getattr(mmap, "MAP_POPULATE", 0)
_OPEN_FILES = 10240  # the most that macOS allows


def allow_many_maps() -> None:
    """Each map holds a file descriptor, and a large batch has more maps than the usual limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def map_bytes(descriptor: int, start: int, stop: int) -> memoryview:
    """Read-only. The map closes with its last user, so a worker's memory stays flat.

    Raises ValueError if the file ends before `stop`.
    """
    lead = start % mmap.ALLOCATIONGRANULARITY
    flags = mmap.MAP_SHARED | (_POPULATE if stop - start <= _WHOLE_BYTES else 0)
    mapped = mmap.mmap(descriptor, lead + stop - start, flags, mmap.PROT_READ, offset=start - lead)
    return memoryview(mapped)[lead:]
