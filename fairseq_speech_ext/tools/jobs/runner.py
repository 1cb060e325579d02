"""One run of a job: decide what is done already, do the rest, and put the files in place."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...formats.digests import TICK_SECONDS, Digests, stamp_of, value_digest
from ...formats.folders import find_files
from ...formats.job_record import JobRecord, Work
from ...formats.members import is_stored
from ...problems import ConfigError, DataError
from ..parallel import map_unordered
from .output import Output, merged_record
from .plan import Done, OutputKind, Plan, Unit
from .workspace import Staged, Workspace

logger = logging.getLogger(__name__)

_NOT_SETTINGS = ("out", "workers", "shard", "overwrite", "device")
_LOG_FILE_SECONDS = 60  # between two progress lines that go to no terminal


class Runner:
    """One run of a `Job`, which does the units of the plan that the job returned."""

    def __init__(self, job: Any, plan: Plan) -> None:
        if plan.file:
            plan = plan._replace(scope=plan.file.name, writes=[plan.file.name, *plan.writes])
        self._job, self._plan, self._name = job, plan, job.name or type(job).__name__
        self._out = Path(os.path.abspath(plan.file.parent if plan.file else job.out))
        self._digests = Digests()
        self._space = Workspace(self._out, self._name, plan.scope, self._digests)
        self._units = f"{job.unit_name}s"
        for name, times in Counter(unit.name for unit in plan.units).most_common(1):
            if times > 1:
                raise DataError(f"is the name of {times} {self._units}", item=name)

    def run(self) -> None:
        part, parts = self._job.shard
        own = self._plan.units[part - 1 :: parts]
        with self._space.open(self._job.shard):
            self._settings = self._shared_settings(for_work=True)
            self._run_key = value_digest(self._settings)
            with self._space.locked():
                self._read_state()
                self._output.require_free(self._plan)
            self._digests.read_ahead(path for unit in own for path in unit.inputs)
            is_finished = (parts == 1 or not self._job.publishes_units) and self._is_finished()
            todo = [] if is_finished else [unit for unit in own if not self._find(unit)]
            failures = self._do(todo) if todo else {}
            if own:
                counts = len(todo) - len(failures), len(own) - len(todo), len(failures)
                logger.info("%s: %d done now, %d done earlier, %d failed", self._units, *counts)
            if failures and (parts > 1 or len(failures) == len(own)):
                raise self._failure(failures, is_written=False)
            with self._space.locked():
                self._read_state()
                self._finish(failures)

    def _shared_settings(self, *, for_work: bool) -> dict[str, Any]:
        """Return the options and inputs that all units, or else the join, depend on."""

        def described(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return list(map(described, value))
            if not isinstance(value, Path):
                return value
            is_read = value.is_file() or (for_work and value.is_dir())
            return {"sha256": self._digests.of(value)} if is_read else os.path.abspath(value)

        for path in self._plan.inputs:
            if not os.path.exists(path):
                raise DataError("no such file or folder", path=path, fix="Correct the path.")
        inputs = self._plan.inputs if for_work else self._plan.join_inputs
        self._digests.read_ahead(inputs)
        options = {name: described(value) for name, value in self._options(for_work).items()}
        settings = self._plan.settings if for_work else self._plan.join_settings
        job = [self._name, self._job.version]
        return _plain([job, options, settings, list(map(self._digests.of, inputs))])

    def _options(self, for_work: bool | None = None) -> dict[str, Any]:
        return {
            field.name: getattr(self._job, field.name)
            for field in dataclasses.fields(self._job)
            if field.name not in _NOT_SETTINGS
            and for_work in (None, field.metadata["affects_work"])
        }

    def _shared_inputs(self) -> list[str]:
        """Return the files that the options and the plan name, apart from those of single units."""
        values = [v if isinstance(v, (list, tuple)) else [v] for v in self._options().values()]
        paths = [each for value in values for each in value if isinstance(each, Path)]
        files = [*filter(Path.is_file, paths), *self._plan.inputs, *self._plan.join_inputs]
        return list(map(os.path.abspath, files))

    def _read_state(self) -> None:
        inputs = [*self._shared_inputs(), *(p for unit in self._plan.units for p in unit.inputs)]
        for folder in filter(os.path.isdir, self._plan.inputs):
            inputs += [Path(folder, name) for name in find_files(folder, ("",))]
        blank = JobRecord(self._name, self._plan.scope, self._job.kind.value)
        self._output = Output(self._space, blank, inputs, overwrite=self._job.overwrite)
        self._staged = self._space.staged()

    def _blank_work(self, unit: Unit) -> Work:
        digests = list(map(self._digests.of, unit.inputs))
        key = value_digest([self._run_key, unit.name, unit.settings, digests])
        inputs = dict(zip(map(os.path.abspath, unit.inputs), digests))
        return Work(key, self._run_key[:8], inputs, {}, None)

    def _find(self, unit: Unit) -> Staged | None:
        """Return the unit's finished work, from the output folder or from a journal."""
        record = self._output.record
        placed = record.units.get(unit.name) or record.left_over.get(unit.name)
        if not (placed or unit.name in self._staged):
            return None
        blank = self._blank_work(unit)
        candidates = [Staged(placed, self._out)] if placed and self._job.publishes_units else []
        for work, folder in (*candidates, *self._staged.get(unit.name, {}).values()):
            files = work.files.items()
            if work.key == blank.key and all(self._space.digest(folder / n) == d for n, d in files):
                return Staged(work._replace(inputs=blank.inputs), folder)
        return None

    def _join_key(self, keys: Sequence[str]) -> str:
        return value_digest([self._run_key, self._shared_settings(for_work=False), keys])

    def _is_finished(self) -> bool:
        """Return whether the folder holds just what this run would write."""
        record, units = self._output.record, self._plan.units
        if self._plan.join_settings is None or record.joined is None:
            return False
        return (
            list(record.units) == [unit.name for unit in units]
            and record.joined.key == self._join_key([self._blank_work(unit).key for unit in units])
            and all(map(self._output.holds, (record.joined, *record.units.values())))
            and not self._job.overwrite  # there may be other files to clear away
        )

    def _do(self, units: Sequence[Unit]) -> dict[str, DataError]:
        """Stage the units' files, and return the errors of those that failed."""
        self._job.start()
        failures = {}
        blanks = {unit.name: self._blank_work(unit) for unit in units}
        space = Workspace(self._out, self._name, self._plan.scope, Digests())
        worker = _Worker(self._job, space, blanks)
        outcomes = map_unordered(worker, units, min(self._job.worker_count(), len(units)))
        pause = 0.1 if sys.stderr.isatty() else _LOG_FILE_SECONDS
        progress = {"unit": self._job.unit_name, "mininterval": pause, "maxinterval": 10 * pause}
        for unit, outcome in tqdm(outcomes, self._name, len(units), delay=1, **progress):
            if isinstance(outcome, DataError):
                failures[unit.name] = outcome
            else:
                folder, files, result = outcome
                work = blanks[unit.name]._replace(files=files, result=result)
                self._space.note(unit.name, Staged(work, folder))
        return {unit.name: failures[unit.name] for unit in units if unit.name in failures}

    def _finish(self, failures: dict[str, DataError]) -> None:
        """Join the units and put all files in place, unless other shards are still to come."""
        if not failures and self._is_finished():
            logger.info("%s is up to date", self._plan.file or self._job.out)
            return _print(self._output.record.joined)
        found = {}
        for unit in self._plan.units:
            if staged := self._find(unit):
                found[unit.name] = staged
            elif self._job.shard[1] > 1:
                return logger.info("this part is done; the last part to end finishes the output")
            elif unit.name not in failures:
                problem = "its input or its work changed during the run"
                raise DataError(problem, item=unit.name, fix="Give the command again.")
        if failures and not self._may_write_without_failed(found):
            raise self._failure(failures, is_written=False)
        self._job.failures = failures
        joined = self._join(found)
        self._commit(found, joined)
        _print(joined.work)
        if failures:
            raise self._failure(failures, is_written=True)

    def _may_write_without_failed(self, found: dict[str, Staged]) -> bool:
        """A run that fails may add to an earlier result, but takes nothing from it."""
        earlier = self._output.record.units.items()
        only_adds = all(name in found and found[name].work.key == w.key for name, w in earlier)
        return self._job.tolerates_failures and (only_adds or self._job.kind is OutputKind.RESULTS)

    def _join(self, found: dict[str, Staged]) -> Staged:
        pairs = ((unit, *found[unit.name]) for unit in self._plan.units if unit.name in found)
        done = [Done(unit, work.result, folder, work.inputs) for unit, work, folder in pairs]
        key = self._join_key([staged.work.key for staged in found.values()])
        inputs = {path: self._digests.of(path) for path in self._shared_inputs()}
        with self._space.new_folder() as folder:
            message = self._job.join(done, folder)
            files = self._space.finish_folder(folder)
        return Staged(Work(key, self._run_key[:8], inputs, files, message), folder)

    def _commit(self, found: dict[str, Staged], joined: Staged) -> None:
        if not self._job.publishes_units:
            found = {name: Staged(s.work._replace(files={}), s.folder) for name, s in found.items()}
        everything = [*found.values(), joined]
        for name, times in Counter(n for s in everything for n in s.work.files).most_common(1):
            if times > 1:
                fix = "Give the inputs different names."
                raise DataError("would be written twice", path=self._out / name, fix=fix)
        settings = {"job": self._name, "options": self._options(), "settings": self._plan.settings}
        runs = {joined.work.run: _plain({**settings, "inputs": joined.work.inputs})}
        units = {name: staged.work for name, staged in found.items()}
        record = JobRecord(
            self._name, self._plan.scope, self._job.kind.value, runs, units, joined.work
        )
        record.notes = {name: note(self._digests) for name, note in self._plan.notes.items()}
        record = merged_record(self._output.record, record)
        self._output.commit(self._plan, record, [s for s in everything if s.folder != self._out])
        if self._job.kind is OutputKind.CORPUS and record.left_over:
            kept = len(record.left_over), self._units, min(record.left_over)
            logger.info("kept the files of %d earlier %s, such as %s, but do not list them", *kept)
        self._remember_stamps(everything)

    def _remember_stamps(self, everything: Sequence[Staged]) -> None:
        """Spare the next run from reading the inputs and the outputs again."""
        stamps = {path: seen for path, seen in self._digests.known.items() if is_stored(path)}
        for name, digest in (pair for each in everything for pair in each.work.files.items()):
            stamps[str(self._out / name)] = [stamp_of((self._out / name).lstat()), digest]
        self._space.clear(stamps)
        time.sleep(TICK_SECONDS)  # so that any edit after the run changes a stamp

    def _failure(self, failures: dict[str, DataError], *, is_written: bool) -> DataError:
        if len(self._plan.units) == 1:
            return next(iter(failures.values()))
        outcome = "The others are in" if is_written else "Nothing was changed in"
        return DataError(
            "\n".join(
                [
                    f"{len(failures)} of {len(self._plan.units)} {self._units} failed:",
                    *dict.fromkeys(map(str, failures.values())),  # units may share a bad input
                    f"{outcome} {self._job.out}. The next run does only what is missing.",
                ]
            )
        )


class _Worker:
    """Does one unit, in this process or in another."""

    def __init__(self, job: Any, space: Workspace, blanks: dict[str, Work]) -> None:
        self._job, self._space, self._blanks = job, space, blanks

    def __call__(self, unit: Unit) -> tuple[Path, dict[str, str], Any] | DataError:
        self._job._memo_folder = self._space.memo_folder(self._blanks[unit.name].key)
        try:
            with self._space.new_folder() as folder:
                result = _plain(self._job.work(unit, folder))
                return folder, self._space.finish_folder(folder), result
        except ConfigError:
            raise
        except DataError as error:
            # A copy, since a traceback would keep the unit's memory and temporary files.
            return error.at(None if error.path or not unit.inputs else unit.inputs[0])


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=os.fspath))


def _print(joined: Work | None) -> None:
    if joined and joined.result:
        print(joined.result.encode(errors="backslashreplace").decode(), flush=True)
