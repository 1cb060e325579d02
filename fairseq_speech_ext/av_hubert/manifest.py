"""`{split}.tsv`: a root folder, then id, video, audio, frames and samples on each line."""

from __future__ import annotations

import os
from array import array
from typing import NamedTuple

import numpy as np

from ..core.config import absolute_path
from ..errors import DataError
from ..formats.text import TextFile

_FIELDS = 5
_LAYOUT = "id, video path, audio path, video frames, audio samples"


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
            frames.append(int(self._split(line, number)[-2]))
        self._lines = np.array(lines, np.int64)
        self.frames = np.array(frames, np.int64)
        self._root = self._locate(root or "")

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, row: int) -> Row:
        return self._row(row, self._root)

    def _row(self, row: int, root: str) -> Row:
        number = int(self._lines[row])
        utt_id, video, audio = (
            field.strip() for field in self._split(self._text[number - 1], number)[:3]
        )
        return Row(utt_id, os.path.join(root, video), os.path.join(root, audio), number)

    def _parse_root(self, line: str, number: int) -> str:
        if "\t" not in line.strip():
            return line.strip()
        if number > 1:  # the root line is there, but empty
            return ""
        raise DataError(
            "found tab-separated fields where the root folder belongs",
            path=self.path,
            line=number,
            fix="Start the file with the folder that its paths are relative to, or with '/'.",
        )

    def _split(self, line: str, number: int) -> list[str]:
        fields = line.split("\t")
        while len(fields) > _FIELDS and not fields[-1].strip():
            fields.pop()
        if len(fields) < _FIELDS:
            raise DataError(
                f"found {len(fields)} tab-separated fields in {line[:80]!r}, expected {_FIELDS}",
                path=self.path,
                line=number,
                fix=f"Give each row: {_LAYOUT}.",
            )
        count = fields[-2].strip()
        if not (count.isdecimal() and len(count) < 16):
            raise DataError(
                f"the frame count is {count[:80]!r}, expected a whole number",
                path=self.path,
                line=number,
                item=fields[0],
                fix=f"Give each row: {_LAYOUT}.",
            )
        return fields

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
