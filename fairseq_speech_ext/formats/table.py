"""Tables whose first line names the columns. Ours are tab-separated."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ..problems import DataError, PathLike
from . import limits
from .atomic import write_lines
from .text import TextFile

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(\.00?|(\.[0-9]{1,20})?[eE]\+?0?[0-9])?")
_BREAKS = re.compile("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
# What a spreadsheet computes. Apostrophes in front count too, so that adding one can be undone.
_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?$)'*[=+@-]")


def read_table(
    path: PathLike, required: Sequence[str], *, short_rows: bool = False, delimiter: str = "\t"
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its fields by lower-case column name.

    With `short_rows`, a row may stop early, and its other fields are empty.
    """
    rows = split_rows(path, delimiter)
    number, names = next(rows, (1, [""]))
    header, columns = delimiter.join(names), [name.lower() for name in names]
    while columns and not columns[-1]:
        columns.pop()
    if len(columns) > limits.MAX_COLUMNS:
        problem = f"the header has {len(columns)} columns, and the limit is {limits.MAX_COLUMNS}"
        raise DataError(problem, path=path, line=number, fix="Check that this is the right file.")
    missing = [name for name in required if name not in columns]
    if missing:
        raise DataError(
            f"the header {header[:80]!r} lacks the column {', '.join(missing)}",
            path=path,
            line=number,
            fix=f"Start the file with a tab-separated header that has {', '.join(required)}.",
        )
    if len(set(filter(None, columns))) < len(list(filter(None, columns))):
        problem = f"the header {header[:80]!r} repeats a column"
        raise DataError(problem, path=path, line=number, fix="Rename or remove one.")
    separated = "tab-separated " if delimiter == "\t" else ""
    for number, fields in rows:
        if short_rows:
            fields += [""] * (len(columns) - len(fields))
        if len(fields) < len(columns) or any(fields[len(columns) :]):
            raise DataError(
                f"found {len(fields)} {separated}fields, expected {len(columns)} as in the "
                f"header {header[:80]!r}",
                path=path,
                line=number,
                fix="Start with the header, and keep tabs and line breaks out of the fields.",
            )
        yield number, dict(zip(columns, fields))


def split_rows(path: PathLike, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that is not blank.

    Commas and semicolons mean CSV, whose quoted fields may hold those and line breaks.
    """
    if delimiter not in ",;":
        yield from ((n, split_fields(line, delimiter)) for n, line in TextFile(path).numbered())
        return
    lines = (f"{line}\n" for line in TextFile(path))
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for fields in reader:
            if any(fields := list(map(str.strip, fields))):
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        fix = "Put such a field in quotes, and double the quotation marks inside it."
        raise DataError(f"is not CSV ({error})", path=path, line=number, fix=fix) from error


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table that `read_table`, CSV readers and spreadsheets all take for the same text."""
    write_lines(path, table_lines(columns, rows))


def table_lines(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    yield join_fields(columns)
    yield from map(join_fields, rows)


def join_fields(fields: Iterable[object]) -> str:
    """Return one line that `split_fields` can read. Tabs and line breaks become spaces.

    Quotation marks are escaped as in CSV, and what looks like a formula gets an apostrophe.
    """
    texts = (_BREAKS.sub(" ", str(field)).strip() for field in fields)
    line = io.StringIO()
    writer = csv.writer(line, delimiter="\t", lineterminator="")
    writer.writerow(f"'{text}" if _FORMULA.match(text) else text for text in texts)
    return line.getvalue()


def split_fields(line: str, delimiter: str = "\t") -> list[str]:
    """Split a line, and strip each field of spaces, quotes and a formula's apostrophe."""
    fields = list(map(unquote if '"' in line else str.strip, line.split(delimiter)))
    if "'" in line:
        return [text.removeprefix("'") if _FORMULA.match(text) else text for text in fields]
    return fields


def unquote(field: str) -> str:
    """Remove CSV quotes from one field alone, so that an open quotation swallows no other."""
    try:
        (text,) = next(csv.reader([field.strip()], delimiter="\t", strict=True))
    except (csv.Error, ValueError):  # quotation marks in running text
        return field.strip()
    return text


@lru_cache(maxsize=1 << 12)  # a column of a million lengths or speakers has few distinct ones
def whole_number(field: str) -> int | None:
    """Parse a whole number, also as pandas and NumPy write it (75.0, 7.5e+01), or return None.

    1.000 is refused, because it may mean a thousand.
    """
    if field.isdecimal() and len(field) <= 15:
        return int(field)
    if _WHOLE_NUMBER.fullmatch(field) and (value := float(field)).is_integer():
        return int(value) if abs(value) < 1e15 else None
    return None
