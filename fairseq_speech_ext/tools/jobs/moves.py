"""Moving finished files into an output folder, so that the next run can finish after a kill."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...formats.atomic import stays_inside, write_bytes
from ...formats.digests import stamp_of
from ...formats.job_record import PENDING_MOVES
from ...problems import ConfigError, DataError


class Move(NamedTuple):
    """What happens to one name in the output folder. All paths start at that folder."""

    name: str
    found: str | None
    """The stamp of the file that had this name when the move was decided."""
    new: str | None = None
    """The file that takes the name. With None, the name is left free."""
    aside: str | None = None
    """Where the file that has the name goes. With None, it is deleted."""


def stamp_at(path: Path) -> str | None:
    return stamp_of(path.lstat()) if os.path.lexists(path) else None


def make_moves(out: Path, moves: Sequence[Move]) -> None:
    write_bytes(out / PENDING_MOVES, json.dumps(moves).encode())
    finish_moves(out)


def finish_moves(out: Path) -> None:
    """Make those of the folder's pending moves that are not made yet."""
    if not (out / PENDING_MOVES).exists():
        return
    for name, found, new, aside in _read_moves(out / PENDING_MOVES):
        path, stamp = out / name, stamp_at(out / name)
        if new and not os.path.lexists(out / new):
            continue
        if stamp not in (None, found):
            if new:
                fix = "Move it away, and give the command again."
                raise ConfigError("changed while the output was put in place", path=path, fix=fix)
            continue
        if stamp and aside:
            _move(path, out / aside)
        if new:
            _move(out / new, path)
        else:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # an empty folder could be taken for a split
                for parent in list(Path(name).parents)[:-1]:
                    (out / parent).rmdir()
    (out / PENDING_MOVES).unlink()


def _read_moves(path: Path) -> list[Move]:
    try:
        moves = [Move(*values) for values in json.loads(path.read_bytes())]
        if all(stays_inside(name) for m in moves for name in (m.name, m.new, m.aside) if name):
            return moves
    except (ValueError, TypeError, AttributeError):
        pass
    fix = "Delete it, and write the folder again with --overwrite."
    raise DataError("is damaged", path=path, fix=fix)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)  # a sub-folder may be a link to another disk
