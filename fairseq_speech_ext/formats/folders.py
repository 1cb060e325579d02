"""Finding files in a folder tree."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from ..problems import STRICT, DataError, PathLike, Problems
from .limits import MAX_FOLDER_DEPTH, MAX_PATHS_TO_FOLDER
from .members import stored_file


def find_files(
    folder: PathLike, suffixes: tuple[str, ...], problems: Problems = STRICT
) -> list[str]:
    """Return the sorted paths of the files below `folder` with these lower-case suffixes.

    Links are followed. Hidden names are passed over: unfinished outputs and macOS's `._` files.
    """
    return sorted(_walk(os.fspath(folder), "", suffixes, (), Counter(), problems))


def base_folder(names: Sequence[str], working: str, listing: PathLike) -> str:
    """Return where a list's paths start: `working` if any is there, else beside the list."""
    if any(exists(os.path.join(working, name)) for name in names):
        return working
    return os.path.dirname(listing)


def listed_path(name: str, working: str, listing: PathLike) -> str:
    """Return the file that a list names."""
    if os.path.isabs(name):
        return as_stored(name)
    return as_stored(os.path.join(base_folder([name], working, listing), name))


def where_paths_start(working: str, listing: PathLike) -> str:
    """Return a `fix` for a relative path that `base_folder` found in neither place."""
    return (
        f"Relative paths start at the working directory, {working}, or else at the list's folder, "
        f"{os.path.abspath(os.path.dirname(listing))}. Run from the right folder, or correct them."
    )


def exists(path: PathLike) -> bool:
    """Return whether a listed path leads to something, or to a member of an archive that exists."""
    return os.path.exists(as_stored(stored_file(path)))


def as_stored(path: str) -> str:
    """Return the path in the Unicode form that it has on the disk, if there is such a file."""
    if path.isascii() or os.path.lexists(path):
        return path
    parent, name = os.path.split(path)
    parent = as_stored(parent)
    forms = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next(filter(os.path.lexists, (os.path.join(parent, form) for form in forms)), path)


def _walk(
    folder: str,
    prefix: str,
    suffixes: tuple[str, ...],
    parents: tuple[str, ...],
    visits: Counter[str],
    problems: Problems,
) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in parents:  # a link back to a folder above
        return
    visits[real] += 1
    if visits[real] > MAX_PATHS_TO_FOLDER:
        problem = f"links lead to this folder by more than {MAX_PATHS_TO_FOLDER} paths, the limit"
        raise DataError(problem, path=real, fix="Remove the links between the folders.")
    if len(parents) > MAX_FOLDER_DEPTH:
        problem = f"holds folders that are nested more than {MAX_FOLDER_DEPTH} deep, the limit"
        raise DataError(problem, path=parents[0], fix="Move the files further up.")
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
    except OSError as error:
        problem = f"cannot be listed ({error.strerror})"
        problems.reject(DataError(problem, path=folder, fix="Name a readable folder."))
        return
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # a link may loop
            below = f"{prefix}{entry.name}/"
            yield from _walk(entry.path, below, suffixes, (*parents, real), visits, problems)
        elif entry.name.lower().endswith(suffixes):
            yield prefix + entry.name
