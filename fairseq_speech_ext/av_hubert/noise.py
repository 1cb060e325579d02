"""`{noise_wav}/{split}.tsv`: one audio file on each line."""

from __future__ import annotations

import os

import numpy as np

from ..core.compat import launch_directory
from ..dsp.filterbank import RATE
from ..dsp.noise import add_noise, average_noises
from ..errors import DataError
from ..formats.audio import INT16_SCALE, read_audio
from ..formats.text import TextFile
from .config import AVHubertTaskConfig


class NoiseMixer:
    def __init__(self, config: AVHubertTaskConfig, split: str) -> None:
        self._config = config
        self._text = TextFile(os.path.join(config.noise_wav or "", f"{split}.tsv"))
        self._folders = (launch_directory(), os.path.dirname(self._text.path))
        lines, found = [], set()
        for number, line in self._text.numbered():
            if line not in found:  # the usual lists repeat their files many times
                self._locate(line, number)
                found.add(line)
            lines.append(number)
        if not lines:
            raise DataError(
                "lists no noise files", path=self._text.path, fix="Put one path on each line."
            )
        self._lines = np.array(lines, np.int64)

    def __call__(self, speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Samples on the int16 scale, with noise for a share `noise_prob` of the draws."""
        if rng.random() >= self._config.noise_prob:
            return speech
        numbers = rng.choice(self._lines, self._config.noise_num).tolist()
        noise = average_noises([self._read(number, len(speech)) for number in numbers])
        snr = self._config.noise_snr
        drawn = snr[0] if len(snr) == 1 else rng.integers(int(snr[0]), int(snr[1]), endpoint=True)
        return add_noise(speech, noise, float(drawn))

    def _read(self, number: int, samples: int) -> np.ndarray:
        path = self._locate(self._text[number - 1], number)
        try:
            return read_audio(path, RATE, stop=samples) * INT16_SCALE
        except DataError as error:
            raise DataError(str(error), path=self._text.path, line=number) from error

    def _locate(self, line: str, number: int) -> str:
        for folder in self._folders:
            if os.path.isfile(path := os.path.join(folder, line.strip())):
                return path
        raise DataError(
            f"no such noise file: {line.strip()!r}",
            path=self._text.path,
            line=number,
            fix="Put one path on each line, with no root line and no other fields.",
        )
