"""An output folder and its records: which files a run may replace, and replacing them."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from ...formats.job_record import STATE_FOLDER, JobRecord, Work, read_records
from ...formats.members import stored_file
from ...problems import ConfigError, PathLike
from .moves import Move, finish_moves, make_moves, stamp_at
from .plan import OutputKind, Plan
from .workspace import Staged, Workspace

logger = logging.getLogger(__name__)

_EARLIER = "earlier"


class Output:
    """Make one only while the folder is locked. `inputs` are all the files that the run reads."""

    def __init__(
        self, space: Workspace, blank: JobRecord, inputs: Collection[PathLike], *, overwrite: bool
    ) -> None:
        self._space, self._out, self._inputs, self._overwrite = space, space.out, inputs, overwrite
        self._kind = OutputKind(blank.kind)
        finish_moves(self._out)
        records = read_records(self._out)
        self.record = records.pop(space.record_name, blank)
        self._ours = self.record.files()
        self._others = {
            name: (record.job, work.files[name])
            for record in records.values()
            for name, work in record.files().items()
        }

    def holds(self, work: Work) -> bool:
        """Return whether all files of this work are in place, as they were written."""
        return all(self._digest(name) == digest for name, digest in work.files.items())

    def require_free(self, plan: Plan) -> None:
        """Raise if a file that the run is known to touch is not its own to replace."""
        works = {**self.record.left_over, **self.record.units}
        touched = {
            name for unit in plan.units if unit.name in works for name in works[unit.name].files
        }
        if self._kind is not OutputKind.RESULTS:
            touched |= self.record.current_files().keys()
        self._require_replaceable({*touched, *plan.writes, *self._claimed(plan)})

    def commit(self, plan: Plan, record: JobRecord, staged: Iterable[Staged]) -> None:
        """Put the staged files in place, and clear away those that the new record lacks."""
        new = record.files()
        sources = {name: each.folder / name for each in staged for name in each.work.files}
        for name in list(sources):
            is_known = self._is_ours(name) or self._is_others(name)
            if is_known and self._digest(name) == new[name].files[name]:
                del sources[name]  # the same file keeps its dates
        dropped = {name for name in self._ours if name not in self._others} | self._claimed(plan)
        dropped = {name for name in dropped - new.keys() if os.path.lexists(self._out / name)}
        outdated = self._outdated(plan, record) - new.keys()
        foreign = {name for name in outdated if not self._is_others(name)}
        self._require_replaceable({*sources, *dropped, *foreign}, is_changing=True)
        dropped |= outdated

        present = {digest for work in record.units.values() for digest in work.inputs.values()}
        moves = [
            Move(name, stamp_at(self._out / name), self._relative(sources.get(name)), aside)
            for name in (*sorted(dropped), *sources)
            for aside in [self._place_aside(name, name in sources, present)]
        ]
        with self._space.new_folder() as folder:
            texts = self._notes_for_earlier(moves)
            texts[f"{STATE_FOLDER}/{self._space.record_name}"] = record.to_json()
            for number, text in enumerate(texts.values()):
                (folder / str(number)).write_text(text + "\n")
            self._space.finish_folder(folder)
        notes = [
            Move(name, stamp_at(self._out / name), self._relative(folder / str(number)))
            for number, name in enumerate(texts)
        ]
        make_moves(self._out, [*moves, *notes])
        self._log(moves)

    def _digest(self, name: str) -> str | None:
        return self._space.digest(self._out / name)

    def _is_ours(self, name: str) -> bool:
        return name in self._ours and self._ours[name].files[name] == self._digest(name)

    def _is_others(self, name: str) -> bool:
        return name in self._others and self._others[name][1] == self._digest(name)

    def _outdated(self, plan: Plan, record: JobRecord) -> set[str]:
        """Return the derived files that are there, if the units are not those of the last run."""
        then, now = ([work.key for work in each.units.values()] for each in (self.record, record))
        return {name for name in plan.derived if then != now and os.path.lexists(self._out / name)}

    def _relative(self, path: Path | None) -> str | None:
        return path.relative_to(self._out).as_posix() if path else None

    def _claimed(self, plan: Plan) -> set[str]:
        paths = (path for pattern in plan.claims for path in self._out.glob(pattern))
        names = (path.relative_to(self._out).as_posix() for path in paths if not path.is_dir())
        return {name for name in names if "/." not in f"/{name}"}

    def _require_replaceable(self, names: Collection[str], *, is_changing: bool = False) -> None:
        for folder in {parent for name in names for parent in Path(name).parents}:
            if os.path.lexists(path := self._out / folder) and not path.is_dir():
                raise ConfigError("is in the way of a folder", path=path, fix="Move it away.")
        there = sorted(name for name in names if os.path.lexists(self._out / name))
        inputs = set(map(_identity, self._inputs)) - {None} if there else set()
        obstacles = {}
        for name in there:
            path = self._out / name
            if not path.is_symlink() and not path.is_file():
                raise ConfigError("is in the way of a file", path=path, fix="Name another --out.")
            if _identity(path) in inputs and not (path.is_symlink() and self._is_ours(name)):
                problem = "is an input of this command, and would be overwritten"
                raise ConfigError(problem, path=path, fix="Name another --out.")
            if name in self._others and (is_changing or name not in self._ours):
                obstacles[name] = f"belongs to another run of `{self._others[name][0]}`"
            elif name in self._ours and not self._is_ours(name):
                obstacles[name] = "was changed after this command wrote it"
            elif name not in self._ours and path.lstat().st_size:  # `mktemp` leaves an empty one
                obstacles[name] = "is in the way, and no record says that this command wrote it"
        if obstacles and not self._overwrite:
            name, reason = next(iter(obstacles.items()))
            more = f" ({len(obstacles) - 1} more files are in the way)" * (len(obstacles) > 1)
            fix = "Nothing was changed. Name another --out, or add --overwrite to replace it."
            raise ConfigError(reason + more, path=self._out / name, fix=fix)

    def _place_aside(self, name: str, is_replaced: bool, present: set[str | None]) -> str | None:
        """Return where a file goes that leaves its place, or None if it can be deleted."""
        if not os.path.lexists(self._out / name):
            return None
        if not self._is_ours(name):  # --overwrite allows replacing it, and no more
            return None if is_replaced else self._free_place(f"{STATE_FOLDER}/{_EARLIER}", name)
        work = self._ours[name]
        if self._kind is OutputKind.RESULTS:
            return self._free_place(f"{_EARLIER}/{work.run}", name)
        gone = (digest for path, digest in work.inputs.items() if not os.path.exists(path))
        if not is_replaced and any(digest and digest not in present for digest in gone):
            return self._free_place(f"{STATE_FOLDER}/{_EARLIER}", name)  # it cannot be made again
        return None

    def _free_place(self, folder: str, name: str) -> str:
        places = (f"{folder}{f'-{number}' * (number > 1)}/{name}" for number in count(1))
        return next(place for place in places if not os.path.lexists(self._out / place))

    def _notes_for_earlier(self, moves: Iterable[Move]) -> dict[str, str]:
        """Return the text of an `earlier/RUN.json` for each run whose results move there."""
        runs = {self._ours[m.name].run for m in moves if (m.aside or "").startswith(_EARLIER)}
        notes = {
            f"{_EARLIER}/{run}.json": json.dumps(self.record.runs[run], indent=1) for run in runs
        }
        return {name: text for name, text in notes.items() if not (self._out / name).exists()}

    def _log(self, moves: Collection[Move]) -> None:
        written = sum(bool(move.new) for move in moves)
        removed = sum(not (move.new or move.aside) for move in moves)
        logger.info(
            "wrote %d files to %s%s", written, self._out, f", removed {removed}" * bool(removed)
        )
        if aside := [move.aside for move in moves if move.aside]:
            logger.info(
                "moved %d earlier files aside, such as %s", len(aside), self._out / aside[0]
            )


def merged_record(earlier: JobRecord, new: JobRecord) -> JobRecord:
    """Add the earlier work that stays in the folder to the new record, and return that."""
    kind, taken = OutputKind(new.kind), new.current_files()
    works: Mapping[str, Work] = (
        {} if kind is OutputKind.DATA else {**earlier.left_over, **earlier.units}
    )
    if kind is OutputKind.RESULTS and earlier.joined:
        works = {**works, f"/{earlier.joined.key}": earlier.joined}
    for name, work in works.items():
        files = {file: digest for file, digest in work.files.items() if file not in taken}
        if files and name not in new.units:
            key = work.key if files == work.files else ""  # a part of it cannot be used again
            new.left_over[name] = work._replace(key=key, files=files)
    runs = {work.run for work in (*new.units.values(), *new.left_over.values())}
    new.runs = {**{run: earlier.runs[run] for run in runs & earlier.runs.keys()}, **new.runs}
    return new


def _identity(path: PathLike) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        return (status := os.stat(stored_file(path))).st_dev, status.st_ino
    return None
