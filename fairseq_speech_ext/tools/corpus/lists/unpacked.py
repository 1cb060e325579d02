"""The plain tars in which media lie that cannot be read in place, such as those in Parquet."""

from __future__ import annotations

import functools
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from ....formats.archives import decompress, is_compressed, list_members
from ....formats.atomic import atomic_file
from ....formats.digests import Digests, value_digest
from ....formats.job_record import STATE_FOLDER, read_known_digests, read_records
from ....formats.members import Member, stored_file
from ....problems import citing
from ..tree import Tree

logger = logging.getLogger(__name__)

_FOLDER = ".unpacked"  # hidden, so that it is taken neither for a split nor for a corpus


class Unpacked:
    """The plain tars that hold media which cannot be read in place.

    Each tar is named by the content that it was made from, so it is written only once.

    They lie below `out` or, without that, in a folder that lasts as long as the process.
    """

    def __init__(self, tree: Tree, out: Path | None) -> None:
        self._tree, self._out = tree, out and out.resolve()
        self._earlier = self._recorded()

    def members(self, archive: Path) -> dict[str, Member]:
        """Return the files in an archive by name, in place if it is not compressed."""
        self._tree.unused.discard(self._tree.relative(archive))
        if is_compressed(archive):
            return self.written(archive, functools.partial(decompress, archive))
        return list_members(archive)

    def written(
        self, source: Path, write: Callable[[BinaryIO], None], settings: Any = None
    ) -> dict[str, Member]:
        """Return the files in the tar that `write` makes of `source` with these settings."""
        self._tree.use(source)
        folder = self._out / _FOLDER if self._out else Path(_scratch().name)
        path = folder / f"{value_digest([self._digests.of(source), settings])[:24]}.tar"
        if not path.exists():
            logger.info("unpacking %s into %s", source, folder)
            with atomic_file(path) as partial, open(partial, "wb") as tar:
                write(tar)
        with citing(source):
            return list_members(path)

    def put_unused_aside(self) -> None:
        """Move the tars that only an earlier run has used to where jobs keep such files."""
        if self._out and self._earlier:
            for path in filter(Path.exists, self._earlier - self._recorded()):
                os.renames(path, self._out / STATE_FOLDER / "earlier" / path.name)

    @functools.cached_property
    def _digests(self) -> Digests:
        digests = Digests()
        digests.known.update(read_known_digests(self._out) if self._out else {})
        return digests

    def _recorded(self) -> set[Path]:
        """Return the tars that the records in `out` name as inputs."""
        if not (self._out and (folder := self._out / _FOLDER).is_dir()):
            return set()
        works = (
            work for record in read_records(self._out).values() for work in record.units.values()
        )
        files = {stored_file(path) for work in works for path in work.inputs}
        return {path for path in map(Path, files) if path.parent == folder}


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fairseq-speech-")
