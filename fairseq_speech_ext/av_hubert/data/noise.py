"""`{noise_wav}/{split}.tsv`: one audio file on each line."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...api import launch_directory
from ...dsp.filterbank import RATE
from ...dsp.noise import add_noise, average_noises
from ...formats.audio.clips import INT16_SCALE, audio_info, log_once, read_audio
from ...formats.folders import listed_path, where_paths_start
from ...formats.members import is_stored
from ...formats.table import split_fields
from ...formats.text import TextFile
from ...problems import DataError, Problems, citing
from ..config import AVHubertTaskConfig

_FILES_CHECKED_AT_START = 10_000
_REPLACEMENTS = 100


def noise_list_path(config: AVHubertTaskConfig, split: str) -> str:
    return os.path.join(config.noise_wav or "", f"{split}.tsv")


def noise_files(path: str) -> list[str]:
    """Return the noise list and each distinct file that it names."""
    names = dict.fromkeys(split_fields(line.strip())[0] for _, line in TextFile(path).numbered())
    return [path, *(listed_path(name, launch_directory(), path) for name in names)]


class NoiseMixer:
    def __init__(self, config: AVHubertTaskConfig, path: str, problems: Problems) -> None:
        self._config = config
        self._text = TextFile(path)
        self._working = launch_directory()
        lines = array("q")
        found: set[str] = set()
        for number, line in self._text.numbered():
            # The usual lists repeat their files many times.
            if len(found) < _FILES_CHECKED_AT_START and line not in found:
                found.add(line)
                with problems.rejecting():
                    self._locate(line, number)
            lines.append(number)
        if not lines:
            raise DataError(
                "lists no noise files", path=self._text.path, fix="Put one path on each line."
            )
        self._lines = np.array(lines, np.int64)

    def __call__(self, speech: Any, rng: np.random.Generator, problems: Problems) -> Any:
        """Return the samples, on the int16 scale, with noise in a share `noise_prob` of draws.

        Otherwise they are returned as they came, unread.
        """
        if rng.random() >= self._config.noise_prob:
            return speech
        numbers = rng.choice(self._lines, self._config.noise_num).tolist()
        noise = average_noises(
            [self._read_or_replace(number, len(speech), rng, problems) for number in numbers]
        )
        snr = self._config.noise_snr
        drawn = snr[0] if len(snr) == 1 else rng.integers(int(snr[0]), int(snr[1]), endpoint=True)
        return add_noise(np.asarray(speech, np.float32), noise, float(drawn))

    def check_files(self, problems: Problems) -> None:
        """Read the header of each distinct file."""
        firsts: dict[str, int] = {}
        for number, line in self._text.numbered():
            if firsts.setdefault(line, number) == number:
                with problems.rejecting(), self._file(number) as path:
                    audio_info(path)

    def _read_or_replace(
        self, number: int, samples: int, rng: np.random.Generator, problems: Problems
    ) -> np.ndarray:
        """Read a noise file or, if it is bad and bad items are skipped, another random one."""
        read = partial(self._read, samples=samples)
        for _ in range(_REPLACEMENTS):
            noise = problems.replaceable(partial(read, number))
            if not isinstance(noise, DataError):
                return noise
            log_once(f"drawing other noise in place of {noise}")
            number = int(rng.choice(self._lines))
        return read(number)

    def _read(self, number: int, samples: int) -> np.ndarray:
        with self._file(number) as path:
            return read_audio(path, RATE, stop=samples) * INT16_SCALE

    @contextmanager
    def _file(self, number: int) -> Iterator[str]:
        path = self._locate(self._text[number - 1], number)
        with citing(self._text.path, number):
            yield path

    def _locate(self, line: str, number: int) -> str:
        name, *others = split_fields(line.strip())
        path = listed_path(name, self._working, self._text.path)
        if is_stored(path) and not any(others):
            return path
        fix = "Put one path on each line, with no root line and no other fields."
        if not (os.path.isabs(name) or any(others)):
            fix += f" {where_paths_start(self._working, self._text.path)}"
        raise DataError(
            f"no such noise file: {line.strip()[:200]!r}",
            path=self._text.path,
            line=number,
            fix=fix,
        )
