"""What a process holds, as Linux's /proc tells it."""

import os
import re
import time
from pathlib import Path


def slabs(pid="self"):
    """The inode of each mapping of batch memory, by its range of addresses."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    found = re.findall(r"^(\w+)-(\w+) \S+ \S+ \S+ (\d+) +/memfd:batch", maps, re.MULTILINE)
    return {range(int(start, 16), int(end, 16)): inode for start, end, inode in found}


def holdings(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    return {
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
        "shared mappings": maps.count(" rw-s "),
    }


def have_ended(pids, seconds=20):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    end = time.monotonic() + seconds
    while any(map(is_running, pids)) and time.monotonic() < end:
        time.sleep(0.02)
    return not any(map(is_running, pids))
