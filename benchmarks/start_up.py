"""How long the commands take that need no torch."""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
from pathlib import Path


def measure(rounds: int) -> dict[str, float]:
    """The median CPU seconds of the whole process."""
    program = Path(sys.executable).with_name("fairseq-speech")
    names = "--help", "--version", "user-dir", "config-dir"
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        **{f"{program.name} {name}": [str(program), name] for name in names},
    }
    return {
        name: statistics.median(_seconds(command) for _ in range(rounds))
        for name, command in commands.items()
    }


def _seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
