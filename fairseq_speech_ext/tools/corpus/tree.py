"""The files below a corpus folder, which is listed once."""

from __future__ import annotations

import os
from pathlib import Path

from ...formats.binary import reading
from ...formats.folders import as_stored, find_files
from ...formats.text import composed
from ...problems import PathLike, Problems
from .outputs import own_outputs

_HEAD_BYTES = 1 << 14


class Tree:
    """The listing of a corpus's files.

    `files` are sorted paths below `root`, with `/`. Those in `unused` have no known purpose yet.

    For a source that is a file, `root` is its folder and `files` has nothing else. What our own
    commands wrote there, such as the folder `out`, is in `outputs` and not in `files`.
    """

    def __init__(self, source: Path, out: Path | None = None) -> None:
        self.problems = Problems("collect")
        """The errors of the folders that cannot be listed."""
        self.outputs: set[str] = set()
        if source.is_file():
            self.root, self.files = source.parent.resolve(), [source.name]
        else:
            self.root = source.resolve()
            files = find_files(self.root, ("",), self.problems)
            self.outputs = own_outputs(self.root, files, out)
            self.files = [name for name in files if name not in self.outputs]
        self.prefix = os.path.join(self.root, "")
        self.unused = set(self.files)
        self.consulted: set[str] = set()
        """The absolute paths of the files that were found or used, inside `root` or not."""
        self._listed = {} if source.is_file() else {composed(name): name for name in self.files}

    def find(self, path: str) -> str | None:
        """Return the file at this absolute path, in either Unicode form, and count it as used."""
        if self._listed and path.startswith(self.prefix):
            name = self._listed.get(composed(path[len(self.prefix) :]))
            stored = name and self.prefix + name
        else:
            stored = stored if os.path.isfile(stored := as_stored(path)) else None
        if stored:
            self.use(stored)
        return stored

    def use(self, path: str | Path) -> None:
        self.unused.discard(self.relative(path))
        self.consulted.add(str(path))

    def relative(self, path: str | Path) -> str:
        """Return the path below the root. One outside it stays absolute."""
        return str(path).removeprefix(self.prefix)

    def has_folder(self, name: str) -> bool:
        """Return whether the top has this folder, and our own outputs are not all that it holds."""
        prefix = f"{name}/"
        if any(file.startswith(prefix) for file in self.outputs):
            return any(file.startswith(prefix) for file in self.files)
        return (self.root / name).is_dir()


def head_of(path: PathLike) -> str:
    """Return the ASCII in the start of a file, which may be another program's, in any encoding."""
    with reading(path) as stream:
        return stream.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore").lower()
