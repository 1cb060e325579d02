"""`SPLIT_list.txt`, with lines of `path|speaker`, and the optional `speakers.txt`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...formats.folders import listed_path
from ...formats.lines import Lines
from ...formats.table import unquote, whole_number
from ...formats.text import TextFile
from ...problems import STRICT, DataError, PathLike, Problems
from ...training.fairseq_patches import launch_directory

SPEAKER_NAMES = "speakers.txt"

_MAX_SPEAKERS = 1_000_000  # without num_domains, the model grows with the highest number
_EMPTY_CELLS = "| \t"  # a spreadsheet leaves them at the end of a row


def list_path(data: PathLike, split: str) -> Path:
    """The original calls its validation list `val_list.txt`."""
    path, original = Path(data, f"{split}_list.txt"), Path(data, "val_list.txt")
    return original if split == "valid" and not path.exists() and original.exists() else path


def read_speaker_names(data: PathLike, problems: Problems = STRICT) -> list[str]:
    """The name of each speaker index, or none."""
    path = Path(data, SPEAKER_NAMES)
    lines: dict[str, int] = {}
    for number, line in TextFile(path).numbered() if path.exists() else ():
        if lines.setdefault(line.strip(), number) != number:
            problem = f"repeats the name {line.strip()[:80]!r}"
            problems.reject(DataError(problem, path=path, line=number, fix="Rename one."))
    return list(lines)


class ClipList:
    """A list as NumPy columns. `num_domains` bounds the speakers, unless it is 0."""

    def __init__(self, path: Path, num_domains: int = 0, problems: Problems = STRICT) -> None:
        self.path, self._problems = path, problems
        self._working = launch_directory()
        self._names = bytearray()
        limit = num_domains or _MAX_SPEAKERS
        blocks = [np.zeros((4, 0), np.int64)]
        TextFile(path, scan=lambda lines: blocks.append(self._scan(lines, limit)))
        self.lines, self.speakers, self._starts, self._ends = np.concatenate(blocks, axis=1)
        if not len(self):
            raise DataError("lists no clips", path=path, fix="Add lines of the form path|speaker.")
        self._by_speaker = np.argsort(self.speakers, kind="stable")
        self._sorted_speakers = self.speakers[self._by_speaker]

    def __len__(self) -> int:
        return len(self.speakers)

    def name(self, row: int) -> str:
        """The path as it is written."""
        return self._names[self._starts[row] : self._ends[row]].decode()

    def audio_path(self, row: int) -> str:
        """A relative path starts at the working directory or, failing that, beside the list."""
        return listed_path(self.name(row), self._working, self.path)

    def rows_of(self, speaker: int) -> np.ndarray:
        first, end = np.searchsorted(self._sorted_speakers, [speaker, speaker + 1])
        return self._by_speaker[first:end]

    def _scan(self, lines: Lines, limit: int) -> np.ndarray:
        """Line numbers, speakers and names' spans. Only unusual lines are parsed one by one."""
        bars, behind_bars = lines.separators("|").span(-1)
        speakers = lines.numbers(behind_bars, lines.words().span(-1)[1])
        plain = (speakers >= 0) & (speakers < limit) & (bars > lines.starts)
        plain &= lines.ink[lines.starts] & lines.ink[bars - 1] & (lines.data[bars - 1] != ord('"'))
        starts, ends = len(self._names) + lines.starts, len(self._names) + bars
        self._names += lines.raw
        for line in np.flatnonzero(~plain).tolist():
            speakers[line] = -1
            if lines[line].strip().strip(_EMPTY_CELLS):
                try:
                    name, speakers[line] = self._parse(lines[line], lines.number(line), limit)
                except DataError as error:
                    self._problems.reject(error)
                    continue
                starts[line], ends[line] = len(self._names), len(self._names) + len(name)
                self._names += name
        numbers = lines.number(0) + np.arange(len(lines))
        return np.stack([numbers, speakers, starts, ends])[:, speakers >= 0]

    def _parse(self, line: str, number: int, limit: int) -> tuple[bytes, int]:
        parts = line.rstrip(_EMPTY_CELLS).rpartition("|")
        name, _, field = (unquote(part.strip()) for part in parts)
        speaker = whole_number(field)
        if not name or speaker is None:
            raise DataError(
                f"found {line[-120:]!r}, expected path|speaker",
                path=self.path,
                line=number,
                fix="End each line with a bar and the speaker's number, counted from 0.",
            )
        if not 0 <= speaker < limit:
            raise DataError(
                f"found speaker {speaker}, expected 0 to {limit - 1}",
                path=self.path,
                line=number,
                item=name[-200:],
                fix="Number the speakers from 0, and set num_domains to their count.",
            )
        return name.encode(), speaker
