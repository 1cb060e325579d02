"""`{split}.tsv`: a root folder, then id, video, audio, frames and samples on each line."""

from __future__ import annotations

import os
from array import array
from typing import NamedTuple

import numpy as np

from ..core.config import absolute_path
from ..errors import DataError
from ..formats.table import split_fields
from ..formats.text import TextFile

_FIELDS = 5
_LAYOUT = "Give each row: id, video path, audio path, video frames, audio samples."


class Row(NamedTuple):
    utt_id: str
    video: str
    audio: str
    line: int


class Manifest:
    """Only the frame counts are kept; the rest of a row is read when it is needed."""

    def __init__(self, path: str) -> None:
        self._text = TextFile(path)
        self.path = self._text.path
        root: str | None = None
        lines, frames = array("q"), array("q")
        for number, line in self._text.numbered():
            if root is None:
                root = self._parse_root(line, number)
                if root:
                    continue
            lines.append(number)
            frames.append(self._parse_frames(line, number))
        self._lines = np.array(lines, np.int64)
        self.frames = np.array(frames, np.int64)
        self._root = self._locate(root or "")

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, row: int) -> Row:
        return self._row(row, self._root)

    def _row(self, row: int, root: str) -> Row:
        number = int(self._lines[row])
        utt_id, video, audio = split_fields(self._text[number - 1])[:3]
        return Row(utt_id, os.path.join(root, video), os.path.join(root, audio), number)

    def _parse_root(self, line: str, number: int) -> str:
        root, *others = split_fields(line)
        if not any(others):
            return root
        if number > 1:  # the root line is there, but empty
            return ""
        raise DataError(
            "found tab-separated fields where the root folder belongs",
            path=self.path,
            line=number,
            fix="Start the file with the folder that its paths are relative to, or with '/'.",
        )

    def _parse_frames(self, line: str, number: int) -> int:
        fields = split_fields(line)
        while len(fields) > _FIELDS and not fields[-1]:
            fields.pop()
        if len(fields) < _FIELDS:
            problem = (
                f"found {len(fields)} tab-separated fields in {line[:80]!r}, expected {_FIELDS}"
            )
            raise DataError(problem, path=self.path, line=number, fix=_LAYOUT)
        try:
            count = float(fields[-2])  # pandas writes 75.0
        except ValueError:
            count = -1.0
        if not (count.is_integer() and 0 <= count < 2**53):
            problem = f"the frame count is {fields[-2][:80]!r}, expected a whole number"
            raise DataError(problem, path=self.path, line=number, item=fields[0], fix=_LAYOUT)
        return int(count)

    def _locate(self, root: str) -> str:
        """A relative root counts from the working directory, or failing that from the manifest."""
        candidates = [
            absolute_path(root or ".") or "",
            os.path.join(os.path.dirname(self.path), root),
        ]
        for folder in candidates if len(self) and not os.path.isabs(root) else []:
            first = self._row(0, folder)
            if os.path.isfile(first.audio) or os.path.isfile(first.video):
                return folder
        return candidates[0]
