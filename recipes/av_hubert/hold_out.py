"""usage: hold_out.py FACES OUT. Link a corpus into OUT, with test and validation clips marked."""

import sys
from pathlib import Path

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.table import read_table, write_table

TABLE = "transcripts.tsv"


def split_of(number: int) -> str:
    """Return the split of a row, counted from 1: one in 8 is for testing, one in 16 for tuning."""
    return "test" if number % 8 == 4 else "valid" if number % 16 == 0 else "train"


def hold_out(faces: Path, out: Path) -> None:
    """Add the column `split`, unless the table has it."""
    listed = enumerate(read_table(faces / TABLE, ["text"]), 1)
    if not (rows := [{"split": split_of(number), **row} for number, (_, row) in listed]):
        raise DataError("lists no clips", path=faces / TABLE)
    out.mkdir(parents=True, exist_ok=True)
    for link in filter(Path.is_symlink, list(out.iterdir())):
        link.unlink()
    for entry in faces.resolve().iterdir():
        if entry.name != TABLE and not out.resolve().is_relative_to(entry):
            (out / entry.name).symlink_to(entry)
    write_table(out / TABLE, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    try:
        hold_out(*map(Path, sys.argv[1:]))
    except DataError as error:
        sys.exit(str(error))
