"""The base classes of commands that write files."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar, Optional

import torch

from ...formats.atomic import write_bytes
from ...formats.digests import Digests, value_digest
from ...formats.job_record import PENDING_MOVES
from ...problems import ConfigError, DataError
from ...training.precision import without_tf32
from ..parallel import available_cores
from .moves import finish_moves
from .options import REQUIRED, Options, flag
from .plan import Done, OutputKind, Plan, Unit
from .runner import Runner
from .workspace import Workspace


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, found {text}")
    return int(match[1]), int(match[2])


@dataclasses.dataclass
class Job(Options):
    """A command that writes files. A subclass adds `flag`s, and writes `plan`, `work` and `join`.

    The runner shares the units out to workers and shards, skips those that are done, and moves the
    files into `out` when all are there. It never replaces a file that is not its own.
    """

    out: Path = flag(REQUIRED, "the folder to write")
    workers: Optional[int] = flag(None, "processes (default: all cores)", minimum=1, metavar="N")
    shard: tuple[int, int] = flag(
        (1, 1),
        "do part I of N, from 1; the last part to end finishes the output (default: all)",
        parse=_parse_shard,
        metavar="I/N",
    )
    overwrite: bool = flag(False, "replace files that this command did not write, or that changed")

    name: ClassVar[str] = ""
    """Tells this job's records from others, so it never changes. By default, the class's name."""
    version: ClassVar[int] = 1
    """Raise it when the same inputs come to give other files, so that old work is done again."""
    kind: ClassVar[OutputKind] = OutputKind.DATA
    unit_name: ClassVar[str] = "recording"
    tolerates_failures: ClassVar[bool] = False
    """Whether the good units are written although others failed. The exit status is still 1."""
    failures: ClassVar[Mapping[str, DataError]] = {}
    """In `join` of such a job: the errors of the units that failed, by their names."""
    publishes_units: ClassVar[bool] = True
    """With False, the files of `work` only serve `join`, and are then deleted."""
    last_flags = ("device", "workers", "shard", "overwrite")
    _memo_folder: ClassVar[Path]

    def plan(self) -> Plan | AbstractContextManager[Plan]:
        """List the work, and write nothing. A context manager stays open until the run ends."""
        raise NotImplementedError

    def start(self) -> None:
        """Load what `work` needs, such as a model. It is called once, and only if there is work."""

    def work(self, unit: Unit, folder: Path) -> Any:
        """Write the unit's files into the empty `folder`, at the paths that they get below `out`.

        Return JSON values for `join`. A `DataError` fails this unit alone. It may run in a worker.
        """
        raise NotImplementedError

    def join(self, done: Sequence[Done], folder: Path) -> str | None:
        """Write what needs all units, such as lists, into `folder`. Return a text to print."""
        return None

    def remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        """In `work`, return the JSON values that `compute` gives now, or gave in a killed run.

        So a long unit resumes in its middle. `key` tells this step from the unit's other steps.
        """
        path = self._memo_folder / f"{value_digest(key)}.json"
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
        write_bytes(path, content := json.dumps(compute()).encode())
        return json.loads(content)

    def run(self) -> None:
        if (self.out / PENDING_MOVES).exists():  # `plan` may read the folder, so it must be whole
            space = Workspace(self.out.absolute(), self.name, "", Digests())
            with space.open(self.shard), space.locked():
                finish_moves(space.out)
        plan = self.plan()
        with nullcontext(plan) if isinstance(plan, Plan) else plan as opened:
            Runner(self, opened).run()

    def worker_count(self) -> int:
        return self.workers or available_cores()


@dataclasses.dataclass
class DeviceJob(Job):
    """A job that runs a network. `device` is a usable torch device once the job is made."""

    device: str = flag("", "torch device (default: a GPU if there is one, in turn for each shard)")
    workers: Optional[int] = flag(None, "processes on a CPU (default: 1)", minimum=1, metavar="N")

    def __post_init__(self) -> None:
        self.device = str(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if self.device == "cuda" and self.shard[1] > 1 and torch.cuda.is_available():
            self.device = f"cuda:{(self.shard[0] - 1) % torch.cuda.device_count()}"
        try:
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError, ImportError) as error:  # torch uses all three
            cause = str(error).partition("\n")[0]
            raise ConfigError(f"--device: cannot use {self.device!r} ({cause})") from error
        if self.worker_count() > 1 and torch.device(self.device).type != "cpu":
            raise ConfigError("--workers cannot share a GPU", fix="Start a --shard for each GPU.")
        super().__post_init__()

    def run(self) -> None:
        with without_tf32():
            super().run()

    def worker_count(self) -> int:
        return self.workers or 1
