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


class Result(NamedTuple):
    model: str
    score: str
    first: float
    last: float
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
        folder, never = self.out / arch, 10**9
        words = [
            *(data, "--user-dir", "fairseq_speech_ext", "--arch", arch, *flags),
            *("--max-update", updates, "--save-dir", folder, "--no-epoch-checkpoints"),
            *("--validate-interval-updates", max(updates // _VALIDATIONS, 2)),
            *("--validate-interval", never, "--save-interval", never, "--num-workers", 0),
            *("--distributed-world-size", 1, "--log-format", "json", "--log-interval", 5),
        ]
        print("\n$ fairseq-train", *words, flush=True)
        folder.mkdir()
        scores = _follow([str(_BIN / "fairseq-train"), *map(str, words)], folder, updates, score)
        return Result(arch, score, scores[0], scores[-1], folder)


def _follow(command: list[str], folder: Path, updates: int, score: str) -> list[float]:
    scores, log_path = [], folder / "train.log"
    process = subprocess.Popen(
        command, cwd=_CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    with process, open(log_path, "w") as log, tqdm(total=updates, unit="update") as bar:
        for line in process.stdout or ():
            log.write(line)
            if '{"epoch"' not in line:
                continue
            stats = json.loads(line[line.index('{"epoch"') :])
            if f"valid_{score}" in stats:
                scores.append(float(stats[f"valid_{score}"]))
                bar.set_postfix({score: scores[-1]})
            done = stats.get("num_updates") or stats.get("valid_num_updates") or bar.n
            bar.update(int(done) - bar.n)
    if process.returncode:
        ending = "".join(log_path.read_text().splitlines(keepends=True)[-15:])
        raise SystemExit(f"{ending}\nfairseq-train failed; its whole log is {log_path}")
    return scores
