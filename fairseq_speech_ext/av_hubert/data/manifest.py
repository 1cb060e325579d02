"""`{split}.tsv`: a root folder, then id, video, audio, frames and samples on each line."""

from __future__ import annotations

import os
from array import array
from typing import NamedTuple

import numpy as np

from ...api import launch_directory
from ...formats.cache import Columns
from ...formats.folders import as_stored, base_folder, where_paths_start
from ...formats.table import split_fields, whole_number
from ...formats.text import TextFile
from ...problems import STRICT, DataError, Problems

_FIELDS = 5
_LAYOUT = "Give each row: id, video path, audio path, video frames, audio samples."
_ROWS_THAT_LOCATE_THE_ROOT = 20


class Row(NamedTuple):
    utt_id: str
    video: str
    audio: str
    line: int


class Manifest:
    """The rows of an AV-HuBERT manifest, `SPLIT.tsv`.

    Only the ids and frame counts are kept; the rest of a row is read when it is needed.

    `lines` has each row's line number. `bad_lines` is empty unless errors are being collected.
    """

    def __init__(self, path: str, problems: Problems = STRICT) -> None:
        self.path, self._text = os.path.abspath(path), TextFile(path)
        columns = self._text.indexed("manifest", lambda: self._scan(problems), problems)
        self.lines, self.frames, self.bad_lines, self._ids, self._id_ends, root = columns
        self._listed_root = os.path.expanduser(root.item())
        self.root = self._locate(self._listed_root)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, row: int) -> Row:
        utt_id, video, audio = split_fields(self.text(row))[:3]
        return Row(utt_id, self._below_root(video), self._below_root(audio), int(self.lines[row]))

    def utt_id(self, row: int) -> str:
        return self._ids[self._id_ends.item(row) : self._id_ends.item(row + 1)].tobytes().decode()

    def text(self, row: int) -> str:
        return self._text[self.lines[row] - 1]

    def cite(self, error: DataError, row: int) -> DataError:
        """The error as met in this row. For a missing file, it says where paths start."""
        listed = self[row]
        names = zip((listed.video, listed.audio), split_fields(self.text(row))[1:3])
        relative = [path for path, name in names if not os.path.isabs(name)]
        if error.path in relative and not os.path.lexists(error.path):
            fix = f"Correct the path, which starts at the first line's root, {self._listed_root!r}."
            if not os.path.isabs(self._listed_root):
                fix += f" {where_paths_start(launch_directory(), self.path)}"
            error = DataError(error.cause, path=error.path, fix=fix)
        return error.at(self.path, listed.line, listed.utt_id)

    def _scan(self, problems: Problems) -> Columns:
        root: str | None = None
        lines, frames, bad_lines = array("q"), array("q"), array("q")
        ids, id_ends = bytearray(), array("q", [0])
        for number, line in enumerate(self._text, 1):
            fields = split_fields(line)
            if not any(fields):
                continue
            if root is None and not any(fields[1:]):
                root = fields[0]
                continue
            if number == 1:  # otherwise the root line is there, if only empty
                problem = "found tab-separated fields where the root folder belongs"
                fix = "Start the file with the folder that its paths are relative to, or with '/'."
                problems.reject(DataError(problem, path=self.path, line=number, fix=fix))
            root = root or ""
            try:
                frames.append(_frame_count(fields, line))
                lines.append(number)
                ids += fields[0].encode()
                id_ends.append(len(ids))
            except DataError as error:
                problems.reject(error.at(self.path, number))
                bad_lines.append(number)
        return list(map(np.asarray, (lines, frames, bad_lines, ids, id_ends, root or "")))

    def _below_root(self, path: str) -> str:
        return as_stored(path if path.startswith("/") else self.root + path)  # os.path.join is slow

    def _locate(self, root: str) -> str:
        """The absolute root, with a final slash."""
        if not os.path.isabs(root):
            rows = range(min(len(self), _ROWS_THAT_LOCATE_THE_ROOT))
            paths = [path for row in rows for path in split_fields(self.text(row))[1:3]]
            names = [os.path.join(root, path) for path in paths if path[:1] not in ("", "/")]
            root = os.path.join(base_folder(names, launch_directory(), self.path), root)
        return os.path.join(os.path.abspath(root), "")


def _frame_count(fields: list[str], line: str) -> int:
    while len(fields) > _FIELDS and not fields[-1]:
        fields.pop()
    count = whole_number(fields[-2]) if len(fields) >= _FIELDS else None
    # The original takes the last field but one, which an added column can make the wrong one.
    if len(fields) != _FIELDS and (
        len(fields) < _FIELDS or whole_number(fields[3]) not in (count, None)
    ):
        problem = f"found {len(fields)} tab-separated fields in {line[:80]!r}, expected {_FIELDS}"
        raise DataError(problem, fix=_LAYOUT)
    if count is None or count < 0:
        problem = f"the frame count is {fields[-2][:80]!r}, expected a whole number"
    elif not (fields[1] or fields[2]):
        problem = "has neither a video path nor an audio path"
    else:
        return count
    raise DataError(problem, item=fields[0][:80], fix=_LAYOUT)
