"""The lists and transcripts that corpora come with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....formats.table import read_table, split_fields, unquote
from ....formats.text import TextFile, composed
from ....problems import DataError, PathLike
from ..recordings import path_key


class Row(NamedTuple):
    """What a list says of one recording."""

    key: str
    text: str | None = None
    speaker: str | None = None
    line: int = 0


Parser = Callable[[Path], Iterator[Row]]


def keys_and_texts(path: Path) -> Iterator[Row]:
    """Read Kaldi's `text`, and LibriSpeech's transcripts."""
    texts: dict[str, str] = {}
    for number, line in TextFile(path).numbered():
        key, *words = composed(line).split()
        if texts.setdefault(key, text := " ".join(words)) != text:
            problem, fix = "has another text on an earlier line", "Keep one of them."
            raise DataError(problem, path=path, line=number, item=key, fix=fix)
        yield Row(key, text, line=number)


def first_fields(path: Path) -> Iterator[Row]:
    """Read one of LRS2's lists, whose lines start with a clip's id."""
    return (Row(path_key(unquote(line.split()[0]), 2)) for _, line in TextFile(path).numbered())


def common_voice(path: Path) -> Iterator[Row]:
    for _, row in read_table(path, ["client_id", "path", "sentence"]):
        yield Row(path_key(row["path"], 1), row["sentence"], composed(row["client_id"]))


def auto_avsr(path: Path) -> Iterator[Row]:
    """Read lines of `corpus,video,frames,token ids`, which tell the splits of LRS2's `main`."""
    for number, line in TextFile(path).numbered():
        if len(fields := line.split(",")) < 2:
            problem = f"found {line[:80]!r}, expected corpus,video,frames,tokens"
            raise DataError(problem, path=path, line=number, fix="Separate the fields with commas.")
        folder, _, key = path_key(unquote(fields[1]), 3).partition("/")
        if folder == "main":
            yield Row(key)


def muavic(path: Path) -> Iterator[Row]:
    """Read an AV-HuBERT manifest, `LANG/SPLIT.tsv`, with its texts in `SPLIT.LANG`."""
    rows = list(TextFile(path).numbered())[1:]
    texts = parallel_lines(path.with_suffix(f".{path.parent.name}"), len(rows), path.name)
    for (number, line), text in zip(rows, texts):
        if len(fields := split_fields(line)) < 3:
            problem = f"found {len(fields)} tab-separated fields, expected id, video and audio"
            raise DataError(problem, path=path, line=number, fix="Correct the line.")
        yield Row(path_key(fields[2], 3), text)


def parallel_lines(path: PathLike, count: int, other: str) -> list[str]:
    """Return one text for each of the `count` rows of the file `other`."""
    texts = list(TextFile(path))
    if len(filled := [text for text in texts if text.strip()]) == count:
        return filled
    if len(texts) != count:
        raise DataError(
            f"has {len(texts)} lines, but {other} has {count}",
            path=path,
            fix="Give every clip one line, in the same order.",
        )
    return texts
