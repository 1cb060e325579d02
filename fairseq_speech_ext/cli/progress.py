"""Turns the log of fairseq's training into a progress bar and a few readable lines."""

from __future__ import annotations

import io
import json
import logging
import math
import sys
import time
from typing import Any

from tqdm import tqdm

_LINE_SECONDS = 30  # between lines of progress, where there is no terminal for a bar
_NOT_SCORES = ("epoch", "num_updates", "wps", "wpb", "bsz", "ntokens", "nsentences")
_TEXT = "{percentage:3.0f}% {n:.0f}/{total:.0f} {unit}s, {elapsed} gone, {remaining} left{postfix}"


class TrainingProgress(logging.Handler):
    """Shows the progress, the validation scores, warnings, and our own notes once each.

    It counts updates if `max_update` is set, and otherwise epochs.
    """

    def __init__(self, max_update: int, max_epoch: int) -> None:
        super().__init__()
        self._unit, self._total = ("update", max_update) if max_update else ("epoch", max_epoch)
        self._is_terminal = sys.stderr.isatty()
        self._bar: Any = None
        self._next_line = 0.0
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.module == "progress_bar" and message.startswith("{"):
            # fairseq names the logger after the split, and puts that name before each key.
            items = json.loads(message).items()
            stats = {key.removeprefix(f"{record.name}_"): value for key, value in items}
            if "wall" in stats:  # only training has it; a split named train may be validated too
                self._advance(stats)
            elif "num_updates" in stats:
                scores = (f"{key} {stats[key]}" for key in stats if key not in _NOT_SCORES)
                self._write(f"update {stats['num_updates']}, {record.name}: {', '.join(scores)}")
        elif _is_for_the_user(record, message) and message not in self._shown:
            self._shown.add(message)
            self._write(f"{record.levelname}: {message}")

    def close(self) -> None:
        if self._bar is not None:
            if not self._is_terminal:
                self._write(str(self._bar))
            self._bar.close()
            self._bar = None
        super().close()

    def _advance(self, stats: dict[str, Any]) -> None:
        epochs = stats.get("update", stats["epoch"])  # the former has the fraction of an epoch
        done = float(stats.get("num_updates", 0) if self._unit == "update" else epochs)
        if self._bar is None:  # only now, so that neither loading nor resuming skews the estimate
            self._bar = self._start_bar(done)
        if "loss" in stats:
            self._bar.set_postfix_str(f"loss {stats['loss']}", refresh=False)
        self._bar.update(max(done - self._bar.n, 0))
        if not self._is_terminal and time.monotonic() >= self._next_line:
            self._write(str(self._bar))
            self._next_line = time.monotonic() + _LINE_SECONDS

    def _start_bar(self, done: float) -> tqdm:
        look: dict[str, Any] = {"bar_format": "{bar:20}" + _TEXT}
        if not self._is_terminal:
            look = {"bar_format": _TEXT, "file": io.StringIO(), "mininterval": math.inf}
        if not self._total:
            look["bar_format"] = "{n:.0f} {unit}s, {elapsed} gone{postfix}"
        return tqdm(total=self._total or None, initial=done, unit=self._unit, smoothing=0, **look)

    def _write(self, line: str) -> None:
        tqdm.write(line, file=sys.stderr)


def _is_for_the_user(record: logging.LogRecord, message: str) -> bool:
    is_ours = record.name.startswith("fairseq_speech_ext")
    return record.levelno >= logging.WARNING or is_ours or message.startswith("Loaded checkpoint")
