"""Runs the real commands for the demo, with a progress bar in place of their logs."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from fairseq_speech_ext.cli.main import main as fairseq_speech

_BIN = Path(sys.executable).parent
_CHECKOUT = Path(__file__).parents[2]
_QUICK_UPDATES = 4
_VALIDATIONS = 5

Curve = list[tuple[int, float]]
"""Pairs of update and value."""


class Result(NamedTuple):
    model: str
    score: str
    scores: Curve
    losses: Curve
    folder: Path


@dataclass
class Demo:
    out: Path
    quick: bool

    @property
    def corpus(self) -> Path:
        return self.out / "corpus"

    def command(self, *arguments: object) -> None:
        """Run `fairseq-speech`, in this process to save its start-up time."""
        words = list(map(str, arguments))
        print("\n$ fairseq-speech", *words, flush=True)
        if fairseq_speech(words):
            raise SystemExit(1)

    def train(
        self, arch: str, data: Path, flags: list[object], *, updates: int, score: str
    ) -> Result:
        """Run `fairseq-train`, validating at even steps. `score` is a key of its validation log."""
        updates = _QUICK_UPDATES if self.quick else updates
        folder, never, step = self.out / arch, 10**9, max(updates // _VALIDATIONS, 2)
        words = [
            *(data, "--user-dir", "fairseq_speech_ext", "--arch", arch, *flags),
            *("--max-update", updates, "--save-dir", folder, "--no-epoch-checkpoints"),
            *("--validate-interval-updates", step, "--log-interval", min(step, 5)),
            *("--validate-interval", never, "--save-interval", never, "--num-workers", 0),
            *("--distributed-world-size", 1, "--log-format", "json"),
        ]
        print("\n$ fairseq-train", *words, flush=True)
        folder.mkdir()
        curves = _follow([str(_BIN / "fairseq-train"), *map(str, words)], folder, updates, score)
        return Result(arch, score, *curves, folder)


def _follow(command: list[str], folder: Path, updates: int, score: str) -> tuple[Curve, Curve]:
    """The validation scores and the training losses."""
    scores, losses, log_path = [], [], folder / "train.log"
    process = subprocess.Popen(
        command, cwd=_CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    with process, open(log_path, "w") as log, tqdm(total=updates, unit="update") as bar:
        for line in process.stdout or ():
            log.write(line)
            if '{"epoch"' not in line:
                continue
            stats = json.loads(line[line.index('{"epoch"') :])
            done = int(stats.get("num_updates") or stats.get("valid_num_updates") or bar.n)
            if f"valid_{score}" in stats:
                scores.append((done, float(stats[f"valid_{score}"])))
                bar.set_postfix({score: scores[-1][1]})
            elif "loss" in stats:
                losses.append((done, float(stats["loss"])))
            bar.update(done - bar.n)
    if process.returncode:
        ending = "".join(log_path.read_text().splitlines(keepends=True)[-15:])
        raise SystemExit(f"{ending}\nfairseq-train failed; its whole log is {log_path}")
    return scores, losses
