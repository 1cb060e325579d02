"""`SPLIT_list.txt`, with lines of `path|speaker`, and the optional `speakers.txt`."""

from __future__ import annotations

import os
import re
from pathlib import Path

import numpy as np

from ..core.compat import launch_directory
from ..errors import DataError, PathLike
from ..formats.text import TextFile

SPEAKER_NAMES = "speakers.txt"

_SPEAKER = re.compile(r"[+-]?[0-9]{1,9}")
_EMPTY_CELLS = "| \t"  # a spreadsheet leaves them at the end of a row


def list_path(data: PathLike, split: str) -> Path:
    """The original calls its validation list `val_list.txt`."""
    path, original = Path(data, f"{split}_list.txt"), Path(data, "val_list.txt")
    return original if split == "valid" and not path.exists() and original.exists() else path


def read_speaker_names(data: PathLike) -> list[str]:
    """The name of each speaker index, or none."""
    path = Path(data, SPEAKER_NAMES)
    lines: dict[str, int] = {}
    for number, line in TextFile(path).numbered() if path.exists() else ():
        if lines.setdefault(line.strip(), number) != number:
            raise DataError(
                f"repeats the name {line.strip()!r}", path=path, line=number, fix="Rename one."
            )
    return list(lines)


class ClipList:
    """A list as NumPy columns. `num_domains` bounds the speakers, unless it is 0."""

    def __init__(self, path: Path, num_domains: int = 0) -> None:
        self.path = path
        self._folders = launch_directory(), str(path.parent)
        rows = [
            (number, *self._parse(line, number, num_domains))
            for number, line in TextFile(path, in_memory=True).numbered()
            if line.strip(_EMPTY_CELLS)
        ]
        if not rows:
            raise DataError("lists no clips", path=path, fix="Add lines of the form path|speaker.")
        lines, names, speakers = zip(*rows)
        self.lines, self.speakers = np.array(lines, np.int64), np.array(speakers, np.int64)
        self._names = b"".join(names)
        self._offsets = np.cumsum([0, *map(len, names)])
        self._by_speaker = np.argsort(self.speakers, kind="stable")
        self._sorted_speakers = self.speakers[self._by_speaker]

    def __len__(self) -> int:
        return len(self.speakers)

    def name(self, row: int) -> str:
        """The path as it is written."""
        return self._names[self._offsets[row] : self._offsets[row + 1]].decode()

    def audio_path(self, row: int) -> str:
        """A relative path starts at the working directory or, failing that, beside the list."""
        usual, beside = (os.path.join(folder, self.name(row)) for folder in self._folders)
        return beside if usual != beside and not os.path.exists(usual) else usual

    def rows_of(self, speaker: int) -> np.ndarray:
        first, end = np.searchsorted(self._sorted_speakers, [speaker, speaker + 1])
        return self._by_speaker[first:end]

    def _parse(self, line: str, number: int, num_domains: int) -> tuple[bytes, int]:
        name, _, speaker = (part.strip() for part in line.rstrip(_EMPTY_CELLS).rpartition("|"))
        if all(part.startswith('"') and part.endswith('"') for part in (name, speaker)):
            name, speaker = name[1:-1].replace('""', '"'), speaker[1:-1]
        if not (name and _SPEAKER.fullmatch(speaker)):
            raise DataError(
                f"found {line[-120:]!r}, expected path|speaker",
                path=self.path,
                line=number,
                fix="End each line with a bar and the speaker's number, counted from 0.",
            )
        if int(speaker) < 0 or 0 < num_domains <= int(speaker):
            expected = f"0 to {num_domains - 1}" if num_domains else "0 or more"
            raise DataError(
                f"found speaker {speaker}, expected {expected}",
                path=self.path,
                line=number,
                item=name,
                fix="Number the speakers from 0, and set num_domains to their count.",
            )
        return name.encode(), int(speaker)
