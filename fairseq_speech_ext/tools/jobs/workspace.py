"""A job's hidden place in its output folder: locks, and finished work that is not yet in place."""

from __future__ import annotations

import errno
import fcntl
import json
import logging
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.atomic import flush, write_bytes
from ...formats.digests import Digests, stamp_of, value_digest
from ...formats.job_record import STATE_FOLDER, Work
from ...problems import ConfigError, DataError

logger = logging.getLogger(__name__)

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)  # as some cluster file systems answer


class Staged(NamedTuple):
    """Finished work, and the folder that holds its files."""

    work: Work
    folder: Path


class Workspace:
    def __init__(self, out: Path, job: str, scope: str, digests: Digests) -> None:
        self.out, self._state, self._digests = out, out / STATE_FOLDER, digests
        label = re.sub(r"\W+", "-", f"{job} {scope}".strip(), flags=re.ASCII)[:60]
        self._id = f"{label}-{value_digest([job, scope])[:8]}"
        self.record_name = f"{self._id}.record.json"
        # Below this prefix, writers leave it to `finish_folder` to flush their files.
        self._folder = self._state / f".partial-{self._id}"
        self._cache = self._state / f"{self._id}.digests.json"
        self._journal = self._folder / f"{secrets.token_hex(8)}.jsonl"

    @contextmanager
    def open(self, shard: tuple[int, int]) -> Iterator[None]:
        """Make the hidden folder, and wait for any other run of the same job and shard."""
        if self.out.exists() and not self.out.is_dir():
            raise ConfigError("is a file, and no folder", path=self.out, fix="Name another --out.")
        made = [path for path in (self._state, *self._state.parents) if not path.exists()]
        self._state.mkdir(parents=True, exist_ok=True)
        with open(self._state / "lock", "ab") as self._lock_file:
            try:
                with self.locked(1 + zlib.crc32(f"{self._id} {shard}".encode()) // 4):
                    with suppress(OSError, ValueError, TypeError):
                        self._digests.known.update(json.loads(self._cache.read_bytes()))
                    yield
            finally:
                if made and shard[1] == 1:
                    self._leave_no_trace(made)

    @contextmanager
    def locked(self, byte: int = 0) -> Iterator[None]:
        """Hold one byte of the lock file. The first one stands for the whole output folder."""
        try:
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            logger.info("waiting for another command that writes %s", self.out)
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX, 1, byte)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.lockf(self._lock_file, fcntl.LOCK_UN, 1, byte)

    @contextmanager
    def new_folder(self) -> Iterator[Path]:
        """Yield an empty folder, which is removed if the block fails or leaves it empty."""
        folder = self._folder / secrets.token_hex(8)
        folder.mkdir(parents=True)
        try:
            yield folder
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            # The hidden name would mean nothing to the user.
            if isinstance(error, DataError) and (error.path or "").startswith(str(folder)):
                path = self.out / os.path.relpath(str(error.path), folder)
                raise type(error)(error.cause, path=path, item=error.item, fix=error.fix) from error
            if isinstance(error, OSError) and error.errno:
                name = str(error.filename or folder).replace(str(folder), str(self.out))
                raise OSError(error.errno, error.strerror, name) from error
            raise
        with suppress(OSError):
            folder.rmdir()

    def memo_folder(self, key: str) -> Path:
        """Return where the work with this key keeps its steps until the output is finished."""
        return self._folder / f"memo-{key}"

    def finish_folder(self, folder: Path) -> dict[str, str]:
        """Flush the files in a `new_folder` to the disk, and return their digests by name."""
        paths = sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
        for path in paths:
            flush(path)
        return {path.relative_to(folder).as_posix(): self.digest(path) or "" for path in paths}

    def digest(self, path: Path) -> str | None:
        """Return the digest of an output. That of a link stands for where it points."""
        if path.is_symlink():
            return value_digest(os.readlink(path))
        return self._digests.of(path) if path.is_file() else None

    def note(self, name: str, staged: Staged) -> None:
        """Add a finished unit to this run's journal, for a later run or another shard."""
        known = self._digests.known
        stamps = {path: known[path] for path in staged.work.inputs if path in known}
        for file, digest in staged.work.files.items():
            path = staged.folder / file
            stamps[str(path)] = known[str(path)] = [stamp_of(path.lstat()), digest]
        with open(self._journal, "a") as journal:
            journal.write(json.dumps([name, staged.work, staged.folder.name, stamps]) + "\n")

    def staged(self) -> dict[str, dict[str, Staged]]:
        """Return what all journals hold, by unit and then by key."""
        found: dict[str, dict[str, Staged]] = {}
        for path in self._folder.glob("*.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a kill may have cut the last line short
                    name, values, folder, stamps = json.loads(line)
                    work = Work(*values)
                    found.setdefault(name, {})[work.key] = Staged(work, self._folder / folder)
                    self._digests.known.update(stamps)
        return found

    def clear(self, stamps: dict[str, Any]) -> None:
        """Drop all staged work, and keep these stamps and digests for the next run."""
        write_bytes(self._cache, json.dumps(stamps).encode())
        shutil.rmtree(self._folder, ignore_errors=True)

    def _leave_no_trace(self, made: list[Path]) -> None:
        """Remove the folders that this run made, if it left nothing and no other run uses them."""
        with suppress(OSError):
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._folder.exists():
                self._folder.rmdir()
            if os.listdir(self._state) == ["lock"]:
                (self._state / "lock").unlink()
                for folder in made:
                    folder.rmdir()
