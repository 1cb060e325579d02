"""A split from LibriTTS's book tables and the recordings of whole chapters."""

from __future__ import annotations

import logging
import math
import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...formats.audio.clips import audio_info
from ...formats.audio.stream import stream_audio
from ...formats.audio.suffixes import AUDIO_SUFFIXES
from ...formats.table import split_fields
from ...formats.text import TextFile
from ...problems import DataError
from ...tools.corpus.account import Account
from ...tools.corpus.folders import Found
from ...tools.corpus.reader import Corpus
from ...tools.corpus.recordings import Recording
from ...tools.corpus.tree import Tree
from ..config import StopPredictionTaskConfig
from .clips import MARGIN_SECONDS, OVERSHOOT_SECONDS, Passage, write_split

logger = logging.getLogger(__name__)

_BOOK = ".book.tsv"
_COLUMNS = ("id", "original text", "normalised text", "aligned", "start", "end", "SNR")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_GUARD_SECONDS = 0.1  # beside an unaligned sentence, whose speech may begin at any moment


class BookRow(NamedTuple):
    line: int
    name: str
    aligned: bool
    start: float = math.nan
    end: float = math.nan


def find_books(tree: Tree, account: Account) -> Found:
    """A chapter is a recording, and its `path` is its table."""
    tree.problems.raise_findings()
    if not (tables := [name for name in tree.files if name.lower().endswith(_BOOK)]):
        problem = f"holds no READER/CHAPTER/READER_CHAPTER{_BOOK}"
        raise DataError(problem, path=tree.root, fix="Name a LibriTTS subset.")
    tree.unused.difference_update(tables)
    account.expects_other_media = True  # the sentences, which lack the pauses between them
    return [(Recording(name[: -len(_BOOK)], "", tree.root / name), {}) for name in tables]


def write_libritts_split(
    corpus: Corpus, chapters: Path, out: Path, config: StopPredictionTaskConfig
) -> None:
    """Every table is checked against its recording's header before any audio is decoded."""
    rate, books = config.sample_rate, corpus.root
    plans, unaligned = [], 0
    for name, table in ((each.name, each.path) for each in corpus.recordings):
        rows = read_book_table(table)
        if not rows:
            logger.warning("%s is empty; leaving its chapter out", table)
        unaligned += sum(not row.aligned for row in rows)
        if any(row.aligned for row in rows):
            audio = _chapter_audio(chapters, table)
            passages = list(_passages(rows, audio_info(audio).samples_at(rate), rate, table))
            plans.append((posixpath.basename(name), audio, passages))
    if unaligned:
        logger.warning("%s: left out %d unaligned sentences and their audio", books, unaligned)
    with write_split(out, config, books) as writer:
        for name, audio, passages in tqdm(plans, unit="chapter", disable=None):
            with stream_audio(audio, rate) as stream:
                for passage in passages:
                    writer.add(name, passage, stream, audio)


def read_book_table(path: Path) -> list[BookRow]:
    """The table has no header and no quoting. Negative times count as unaligned."""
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


def _chapter_audio(chapters: Path, table: Path) -> Path:
    reader, chapter = table.absolute().parts[-3:-1]
    candidates = [chapters / reader / chapter / (chapter + suffix) for suffix in AUDIO_SUFFIXES]
    for candidate in filter(Path.is_file, candidates):
        return candidate
    raise DataError(
        f"has no recording {chapters / reader / chapter / chapter}.mp3",
        path=table,
        fix="Point --chapters at the folder that holds READER/CHAPTER/CHAPTER.mp3.",
    )


def _passages(rows: Sequence[BookRow], length: int, rate: int, table: Path) -> Iterator[Passage]:
    """One for each run of aligned rows."""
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
        before = MARGIN_SECONDS if run[0] is rows[0] else _GUARD_SECONDS
        after = MARGIN_SECONDS if run[-1] is rows[-1] else _GUARD_SECONDS
        times = np.array([(row.start, row.end) for row in run])
        passage = Passage.around(times, before, after, length, rate)
        yield passage._replace(first=max(passage.first, latest_start))
        latest_start = int(passage.starts[-1])
