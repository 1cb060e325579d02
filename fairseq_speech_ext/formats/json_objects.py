"""Files of JSON objects: one on each line, or one list of them. Either may be gzipped."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..problems import DataError
from .binary import REPLACE, reading
from .limits import MAX_GZIP_EXPANSION, MAX_LINE_BYTES
from .text import TextFile

JSON_SUFFIXES = (".jsonl.gz", ".jsonl", ".json.gz", ".json")
_FREE_CHARACTERS = 1 << 20  # a small file may pack as well as it likes


def read_objects(path: Path, *, by_line: bool) -> Generator[tuple[int, dict[str, Any]], None, None]:
    """Yield each object with its line. In a JSON list, its place stands for the line."""
    rows: Iterable[tuple[int, str]] = enumerate(_lines(path), 1)
    for line, row in rows if by_line else [(1, "\n".join(_lines(path)))]:
        found = parse_json(row, path, line) if row.strip() else []
        for place, item in enumerate(found if isinstance(found, list) else [found]):
            if not isinstance(item, dict):
                raise DataError("is not a JSON object", path=path, line=line, fix=REPLACE)
            yield line if by_line else place + 1, item


def parse_json(text: str, path: Path | None = None, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem, line = f"is not JSON ({error.msg})", first_line + error.lineno - 1
        raise DataError(problem, path=path, line=line if path else None, fix=REPLACE) from error
    except (RecursionError, ValueError) as error:
        problem = "has lists that are nested too deeply, or a number that is too long"
        raise DataError(
            problem, path=path, line=first_line if path else None, fix=REPLACE
        ) from error


def _lines(path: Path) -> Iterator[str]:
    if path.suffix != ".gz":
        yield from TextFile(path)
        return
    with reading(path) as packed, gzip.open(packed, "rt", encoding="utf-8-sig") as text:
        try:
            size, allowed = 0, _FREE_CHARACTERS
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    problem = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
                    raise DataError(problem, line=number, fix="Write it as JSON lines.")
                size += len(line)
                if size > allowed and size > (allowed := MAX_GZIP_EXPANSION * packed.tell()):
                    problem = f"unpacks to over {MAX_GZIP_EXPANSION} times its size, the limit"
                    raise DataError(
                        problem, line=number, fix="If it is a real manifest, unpack it."
                    )
                yield line.rstrip("\n")
        except (EOFError, zlib.error, UnicodeError) as error:
            raise DataError(f"is cut short or damaged ({error})", fix=REPLACE) from error
