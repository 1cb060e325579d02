"""`SPLIT_list.txt`, with lines of `path|speaker`, and the optional `speakers.txt`."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from ...api import launch_directory
from ...formats.cache import Columns
from ...formats.folders import exists, listed_path, where_paths_start
from ...formats.table import unquote, whole_number
from ...formats.text import TextFile
from ...problems import STRICT, DataError, PathLike, Problems, citing

SPEAKER_NAMES = "speakers.txt"

MAX_SPEAKERS = 1_000_000  # without num_domains, the model grows with the highest number
_EMPTY_CELLS = "| \t"  # a spreadsheet leaves them at the end of a row


def list_path(data: PathLike, split: str) -> Path:
    """Return a split's list. The original calls its validation list `val_list.txt`."""
    path, original = Path(data, f"{split}_list.txt"), Path(data, "val_list.txt")
    return original if split == "valid" and not path.exists() and original.exists() else path


def read_speaker_names(data: PathLike, problems: Problems = STRICT) -> list[str]:
    """Return the name of each speaker number; an empty list if the folder names none."""
    path = Path(data, SPEAKER_NAMES)
    lines: dict[str, int] = {}
    for number, line in TextFile(path).numbered() if path.exists() else ():
        if lines.setdefault(line.strip(), number) != number:
            problem = f"repeats the name {line.strip()[:80]!r}"
            problems.reject(DataError(problem, path=path, line=number, fix="Rename one."))
    return list(lines)


class ClipList:
    """A list as NumPy columns. `num_domains` bounds the speakers, unless it is 0.

    With `texts`, the list's lines, `path` is only its name.
    """

    def __init__(
        self,
        path: Path,
        num_domains: int = 0,
        problems: Problems = STRICT,
        texts: Iterable[str] | None = None,
    ) -> None:
        self.path, self._working = path, launch_directory()
        limit, file = num_domains or MAX_SPEAKERS, TextFile(path)
        scan = partial(self._scan, file if texts is None else texts, limit, problems)
        columns = file.cached(f"clips of {limit}", scan, problems) if texts is None else scan()
        self.lines, self.speakers, self._names, self._ends, self._by_speaker = columns
        if not len(self):
            raise DataError("lists no clips", path=path, fix="Add lines of the form path|speaker.")
        self._sorted_speakers = self.speakers[self._by_speaker]

    def __len__(self) -> int:
        return len(self.speakers)

    def name(self, row: int) -> str:
        """Return a row's path as it is written."""
        return self._names[self._ends.item(row) : self._ends.item(row + 1)].tobytes().decode()

    def audio_path(self, row: int) -> str:
        """A relative path starts at the working directory or, failing that, beside the list."""
        return listed_path(self.name(row), self._working, self.path)

    @contextmanager
    def citing(self, row: int) -> Iterator[str]:
        """Yield the audio's path. Errors in the block name the row."""
        name, path = self.name(row), self.audio_path(row)
        with citing(self.path, self.lines[row], name):
            if "|" in name and not exists(path):
                problem = f"has {name.count('|') + 2} columns, expected the two path|speaker"
                raise DataError(problem, fix="Remove the columns between them, such as a text.")
            if not (os.path.isabs(name) or exists(path)):
                fix = where_paths_start(self._working, self.path)
                raise DataError("no such audio file", path=path, fix=fix)
            yield path

    def rows_of(self, speaker: int) -> np.ndarray:
        first, end = self._sorted_speakers.searchsorted((speaker, speaker + 1)).tolist()
        return self._by_speaker[first:end]

    def _scan(self, texts: Iterable[str], limit: int, problems: Problems) -> Columns:
        lines, speakers, names, ends = array("q"), array("q"), bytearray(), array("q", [0])
        for number, line in enumerate(texts, 1):
            try:
                name, speaker = _parse_clip(line, limit)
            except DataError as error:
                if line.strip().strip(_EMPTY_CELLS):
                    problems.reject(error.at(self.path, number))
                continue
            names += name.encode()
            lines.append(number)
            speakers.append(speaker)
            ends.append(len(names))
        by_speaker = np.argsort(speakers, kind="stable")
        return list(map(np.asarray, (lines, speakers, names, ends, by_speaker)))


def _parse_clip(line: str, limit: int) -> tuple[str, int]:
    name, _, field = line.rstrip(_EMPTY_CELLS).rpartition("|")
    tidy = unquote if '"' in line else str.strip
    name, speaker = tidy(name), whole_number(tidy(field))
    if not name or speaker is None:
        fix = "End each line with a bar and the speaker's number, counted from 0."
        raise DataError(f"found {line[-120:]!r}, expected path|speaker", fix=fix)
    if not 0 <= speaker < limit:
        problem = f"found speaker {speaker}, expected 0 to {limit - 1}"
        fix = "Number the speakers from 0, and set num_domains to their count."
        raise DataError(problem, item=name[-200:], fix=fix)
    return name, speaker
