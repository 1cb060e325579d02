"""Holding a task's data, in all its splits and folders, and its checkpoint to one origin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..formats.origin import Facts, Origin
from . import fairseq_patches
from .importers import read_contents


class OriginLedger:
    """Compares each origin with all before it. `stored_origin` finds one in a task's state."""

    def __init__(self, run: Any, stored_origin: Callable[[Mapping[str, Any]], Facts]) -> None:
        self._run, self._stored_origin = run, stored_origin
        self._checkpoint: Origin | None = None
        self._seen: list[Origin] = []

    def restore(self, state: Mapping[str, Any]) -> None:
        self._checkpoint = Origin("the checkpoint", self._stored_origin(state))
        self._seen = [self._checkpoint]

    def add(self, origins: Iterable[Origin], fix: str) -> None:
        for origin in origins:
            if origin.facts and origin not in self._seen:
                self._checkpoint = self._checkpoint or self._continued()
                for earlier in (*self._seen, self._checkpoint):
                    origin.require_same(earlier, fix)
                self._seen.append(origin)

    def facts(self) -> Facts:
        """Return the facts to save: those of the run's data, not of the weights it began with."""
        return {key: value for each in reversed(self._seen) for key, value in each.facts.items()}

    def _continued(self) -> Origin:
        """Read the origin from the file, since `fairseq-train` never hands the task its state."""
        path = fairseq_patches.checkpoint_to_continue(self._run)
        contents = read_contents(path) if path else None
        state = contents.get("task_state") if isinstance(contents, dict) else None
        return Origin(path or "", self._stored_origin(state or {}))
