"""Files that belong together, in a folder that may hold others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from .atomic import as_utf8, atomic_file


def write_file_set(folder: Path, files: Mapping[str, Iterable[str] | bytes | None]) -> None:
    """Write lines or bytes under each name; None only removes an earlier file of that name.

    Earlier files stay until all new ones are written, and never stand beside new ones. The new
    ones then appear in the given order, so the last tells that the set is whole.
    """
    with ExitStack() as renames:
        written = {name: content for name, content in files.items() if content is not None}
        for name, content in reversed(written.items()):
            with open(renames.enter_context(atomic_file(folder / name)), "wb") as stream:
                if isinstance(content, bytes):
                    stream.write(content)
                else:
                    stream.writelines(as_utf8(f"{line}\n") for line in content)
        for name in reversed(list(files)):
            (folder / name).unlink(missing_ok=True)
