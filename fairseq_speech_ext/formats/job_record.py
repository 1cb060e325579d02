"""The record that a job keeps in its output folder, of the files that it wrote and their origin."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..problems import DataError, PathLike
from .atomic import stays_inside
from .binary import reading

STATE_FOLDER = ".fairseq-speech"
"""The hidden folder, in an output folder, that holds the records and all unfinished work."""
PENDING_MOVES = f"{STATE_FOLDER}/moves.json"
"""This file exists only while finished files are moved into place."""
RECORD_FORMAT = 1


class Work(NamedTuple):
    """What one unit of a job, or the joining of all units, has made."""

    key: str
    """A digest of everything that the work depended on."""
    run: str
    """The key of its settings in `JobRecord.runs`."""
    inputs: dict[str, str | None]
    """The digest of each file that it read, by absolute path."""
    files: dict[str, str]
    """The digest of each file that it wrote, by its path below the output folder."""
    result: Any


@dataclass
class JobRecord:
    job: str
    scope: str = ""
    kind: str = "data"
    runs: dict[str, Any] = field(default_factory=dict)
    """The settings and the shared inputs of the runs that made the files."""
    units: dict[str, Work] = field(default_factory=dict)
    joined: Work | None = None
    left_over: dict[str, Work] = field(default_factory=dict)
    """The work of earlier runs that is still in the folder, but was no part of the last run."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What the job wants to know in its next run, such as the split of each recording."""

    def current_files(self) -> dict[str, Work]:
        """Return the work that made each file of the last run."""
        works = [*self.units.values(), *([self.joined] if self.joined else [])]
        return {name: work for work in works for name in work.files}

    def files(self) -> dict[str, Work]:
        """Return the work that made each file, of the last run or an earlier one."""
        earlier = {name: work for work in self.left_over.values() for name in work.files}
        return {**earlier, **self.current_files()}

    def to_json(self) -> str:
        def named(value: Any) -> Any:
            if isinstance(value, Work):
                return value._asdict()
            return {k: named(v) for k, v in value.items()} if isinstance(value, dict) else value

        return json.dumps({"format": RECORD_FORMAT, **named(vars(self))}, indent=1)


def read_records(folder: PathLike) -> dict[str, JobRecord]:
    """Return the records of all jobs that have written into the folder, by their files' names."""
    paths = sorted(Path(folder, STATE_FOLDER).glob("*.record.json"))
    return {path.name: _read_record(path) for path in paths}


def files_of_job(folder: PathLike, job: str, scope: str) -> set[str]:
    """Return the files below the folder that this job has written there for this scope."""
    records = (each for each in read_records(folder).values() if each.job == job)
    return {name for record in records if record.scope == scope for name in record.files()}


def read_known_digests(folder: PathLike) -> dict[str, list[str]]:
    """Return the stamps and digests that the folder's jobs have kept, for `Digests.known`."""
    known: dict[str, list[str]] = {}
    for path in Path(folder, STATE_FOLDER).glob("*.digests.json"):
        with suppress(OSError, ValueError, TypeError):
            known.update(json.loads(path.read_bytes()))
    return known


def require_finished(folder: PathLike) -> None:
    """Raise if the folder holds a mixture of two runs, as a kill at the very end can leave it."""
    if os.path.exists(os.path.join(folder, PENDING_MOVES)):
        fix = "Give the command that writes it once more, which finishes it."
        raise DataError("is unfinished: not all its files are in place", path=folder, fix=fix)


def _read_record(path: Path) -> JobRecord:
    with reading(path) as stream:
        content = stream.read()
    try:
        values = json.loads(content)
        if (version := values.pop("format")) > RECORD_FORMAT:
            problem = f"has format {version}; we read up to {RECORD_FORMAT}"
            raise DataError(problem, path=path, fix="Upgrade fairseq_speech_ext.")
        for key in ("units", "left_over"):
            values[key] = {name: Work(**work) for name, work in values[key].items()}
        record = JobRecord(**{**values, "joined": values["joined"] and Work(**values["joined"])})
        if outside := [name for name in record.files() if not stays_inside(name)]:
            raise ValueError(f"{outside[0]!r} lies outside the folder")
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        fix = "Restore it. Or delete it, and then write the folder again with --overwrite."
        raise DataError(f"is a damaged record ({error})", path=path, fix=fix) from error
    return record
