"""The files below a corpus folder, which is listed once."""

from __future__ import annotations

import os
from pathlib import Path

from ...formats.folders import as_stored, find_files
from ...formats.text import composed
from ...problems import Problems


class Tree:
    """`files` are sorted paths below `root`, with `/`. Those in `unused` have no known purpose yet.

    For a source that is a file, `root` is its folder and `files` has nothing else.
    """

    def __init__(self, source: Path) -> None:
        self.problems = Problems("collect")
        """Of folders that cannot be listed."""
        if source.is_file():
            self.root, self.files = source.parent.resolve(), [source.name]
        else:
            self.root = source.resolve()
            self.files = find_files(self.root, ("",), self.problems)
        self.prefix = os.path.join(self.root, "")
        self.unused = set(self.files)
        self._listed = {} if source.is_file() else {composed(name): name for name in self.files}

    def find(self, path: str) -> str | None:
        """The file at this absolute path, in either Unicode form. It then counts as used."""
        if self._listed and path.startswith(self.prefix):
            if (name := self._listed.get(composed(path[len(self.prefix) :]))) is None:
                return None
            self.unused.discard(name)
            return self.prefix + name
        return stored if os.path.isfile(stored := as_stored(path)) else None

    def use(self, path: str | Path) -> None:
        self.unused.discard(self.relative(path))

    def relative(self, path: str | Path) -> str:
        """A path outside the root stays absolute."""
        return str(path).removeprefix(self.prefix)
