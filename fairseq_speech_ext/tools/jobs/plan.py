"""What a job tells the runner, and what the runner hands back to it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.digests import Digests
from ...problems import PathLike


class OutputKind(enum.Enum):
    """What a job writes. It decides what becomes of the files of an earlier run."""

    DATA = "data"
    """Training reads the folder, so files that this run would not write leave it."""
    CORPUS = "corpus"
    """Clips of recordings that are no longer listed stay, but are no part of the corpus."""
    RESULTS = "results"
    """The results of runs add up. One that is replaced by another moves to `earlier/`."""


class Unit(NamedTuple):
    """A piece of work that is done, shared out and resumed as a whole, such as one recording."""

    name: str
    """Unique in its job, and the same in every run."""
    item: Any = None
    """Whatever `work` needs. It is not recorded."""
    inputs: Sequence[PathLike] = ()
    """The files that `work` reads for this unit. Their content counts, and not their place."""
    settings: Any = None
    """All else that this unit's work depends on, such as its split, as JSON values."""


class Plan(NamedTuple):
    """The work of one run."""

    units: Sequence[Unit] = ()
    inputs: Sequence[PathLike] = ()
    """The files or folders that all units depend on. Options of the type `Path` count anyway."""
    settings: Mapping[str, Any] = {}
    """What all units depend on besides the options, as JSON values."""
    join_inputs: Sequence[PathLike] = ()
    """The other files that the job reads, such as a corpus's lists. They are never overwritten."""
    join_settings: Any = None
    """All else that `join` depends on, as JSON values. With None, `join` runs every time."""
    writes: Sequence[str] = ()
    """Files that the run is known to write. One in the way then stops it before any work."""
    claims: Sequence[str] = ()
    """Glob patterns, such as `train/**/*.npy`, of all files that would be taken for its output."""
    derived: Sequence[str] = ()
    """Files that other commands make from its units. They are moved aside when the units change."""
    scope: str = ""
    """Runs of one job with different scopes, such as splits, share a folder and keep apart."""
    file: Path | None = None
    """For an output that is a single file: its path. Write it under its name, as any other."""
    notes: Mapping[str, Callable[[Digests], Any]] = {}
    """Functions whose JSON values the record keeps under these names, for the next run's plan."""


class Done(NamedTuple):
    """A finished unit, as `join` gets it."""

    unit: Unit
    result: Any
    """What `work` returned, after a round trip through JSON."""
    folder: Path
    """The folder that holds the unit's files now."""
    digests: Mapping[str, str | None] = {}
    """The digest of each of the unit's inputs, by absolute path."""
