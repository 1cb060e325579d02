"""A split from LibriTTS's book tables and the recordings of whole chapters."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import api
from ...formats.audio.clips import open_clip
from ...formats.audio.stream import stream_clip
from ...formats.audio.suffixes import AUDIO_SUFFIXES
from ...formats.table import split_fields
from ...formats.text import TextFile
from ...problems import DataError
from .clips import GUARD_SECONDS, MARGIN_SECONDS, OVERSHOOT_SECONDS, ClipWriter, Passage
from .prepare import PrepareClips, Source

_COLUMNS = ("id", "original text", "normalised text", "aligned", "start", "end", "SNR")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class BookRow(NamedTuple):
    line: int
    name: str
    aligned: bool
    start: float = math.nan
    end: float = math.nan


@dataclass
class PrepareLibriTTS(PrepareClips):
    """one split from LibriTTS's book tables and whole chapters"""

    source: Path = api.flag(
        api.REQUIRED,
        "a folder with READER/CHAPTER/READER_CHAPTER.book.tsv",
        positional=True,
        affects_work=False,
    )
    chapters: Path = api.flag(
        api.REQUIRED, "a folder with READER/CHAPTER/CHAPTER.mp3", affects_work=False
    )
    split: str = api.flag("train", "the split to write")

    unit_name = "chapter"
    example = (
        "fairseq-speech prepare stop_prediction libritts LibriTTS/test-clean --chapters mp3 "
        "--out data --split valid"
    )

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus(find=".book.tsv") as corpus:
            units = []
            for table in corpus.as_split(self.split)[self.split]:
                source = Source(self.split, posixpath.basename(table.name), [table])
                unit = corpus.unit(table, item=source)
                units.append(unit._replace(inputs=[table.path, self._audio_of(table.path)]))
            yield corpus.extend(self.plan_splits(units, self.split))

    def write_clips(self, unit: api.Unit, writer: ClipWriter) -> None:
        (table, audio), rate = map(Path, unit.inputs), self.config.sample_rate
        rows = read_book_table(table)
        writer.left_out = sum(not row.aligned for row in rows)
        if writer.left_out == len(rows):
            return
        if not audio.is_file():
            fix = "Point --chapters at the folder that holds READER/CHAPTER/CHAPTER.mp3."
            raise DataError(f"has no recording {audio}", path=table, fix=fix)
        with stream_clip(open_clip(audio), rate) as (stream, length):
            for passage in _passages(rows, length, rate, table):
                writer.add(passage, stream, audio)

    def _audio_of(self, table: Path) -> Path:
        """Return the recording of a table's chapter, or the usual path if there is none."""
        reader, chapter = table.parts[-3:-1]
        folder = self.chapters / reader / chapter
        candidates = (folder / (chapter + suffix) for suffix in AUDIO_SUFFIXES)
        return next(filter(Path.is_file, candidates), folder / f"{chapter}.mp3")


def read_book_table(path: Path) -> list[BookRow]:
    """Read a book table, which has no header and no quoting. Negative times mean unaligned."""
    rows: list[BookRow] = []
    latest = 0.0
    for line, text in TextFile(path).numbered():
        fields = split_fields(text)
        try:
            row = _parse_row(line, fields)
            if row.aligned and row.start < latest:
                raise ValueError(f"starts at {row.start:g} s, before an earlier row's {latest:g} s")
        except ValueError as error:
            fix = (
                f"Give each sentence, in order, these tab-separated fields: {', '.join(_COLUMNS)}."
            )
            raise DataError(
                str(error), path=path, line=line, item=fields[0][:80], fix=fix
            ) from error
        latest = row.start if row.aligned else latest
        rows.append(row)
    return rows


def _parse_row(line: int, fields: Sequence[str]) -> BookRow:
    if len(fields) < 4:
        raise ValueError(f"found {len(fields)} fields, expected {len(_COLUMNS)}")
    if fields[3].lower() not in _FLAGS:
        raise ValueError(f"found the aligned flag {fields[3][:80]!r}, expected true or false")
    if not _FLAGS[fields[3].lower()]:
        return BookRow(line, fields[0], False)
    try:
        start, end = map(float, fields[4:6])
    except ValueError:
        raise ValueError(
            f"found the times {fields[4:6]}, expected two numbers of seconds"
        ) from None
    if start < 0 or end < 0:
        return BookRow(line, fields[0], False)
    if not start < end < math.inf:
        raise ValueError(f"runs from {start:g} to {end:g} s, expected start < end")
    return BookRow(line, fields[0], True, start, end)


def _passages(rows: Sequence[BookRow], length: int, rate: int, table: Path) -> Iterator[Passage]:
    """Yield a passage for each run of aligned rows."""
    latest_start = 0  # the audio is read forwards only
    for aligned, members in groupby(rows, lambda row: row.aligned):
        run = list(members)
        if not aligned:
            continue
        for row in run:
            if row.start * rate >= length or row.end > length / rate + OVERSHOOT_SECONDS:
                raise DataError(
                    f"ends at {row.end:g} s, but the recording lasts {length / rate:.2f} s",
                    path=table,
                    line=row.line,
                    item=row.name,
                    fix="Use the original recording of this chapter.",
                )
        before = MARGIN_SECONDS if run[0] is rows[0] else GUARD_SECONDS
        after = MARGIN_SECONDS if run[-1] is rows[-1] else GUARD_SECONDS
        times = np.array([(row.start, row.end) for row in run])
        passage = Passage.around(times, before, after, length, rate)
        yield passage._replace(first=max(passage.first, latest_start))
        latest_start = int(passage.starts[-1])
