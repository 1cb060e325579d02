"""A few fixed validation items, written as audio and spectrograms whenever fairseq validates."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from fairseq.logging import progress_bar

from ...data.dataset import Batch, SpeechDataset
from ...data.draws import keyed_global_state
from ...data.wrappers import unwrap
from ...dsp.mel import MelSpectrogram
from ...formats.atomic import write_bytes
from ...formats.audio.clips import write_wav

logger = logging.getLogger(__name__)

_RANGE_DB = 80
_ZOOM = 2
_LONGEST_NAME = 60


class Clip(NamedTuple):
    samples: np.ndarray
    rate: int
    decibels: np.ndarray
    """[bands, frames]."""

    @classmethod
    def of_audio(cls, samples: np.ndarray, rate: int) -> Clip:
        energies = MelSpectrogram(rate, 1024, 256, 1024, 128, 0, rate / 2, power=2)(samples)
        return cls(samples, rate, 10 * np.log10(energies + 1e-12))


Clips = Callable[[Batch], Mapping[str, Clip]]


class ExampleWriter:
    """Writes examples to TensorBoard if the run uses it, or else to a folder `examples`."""

    def __init__(self, run: Any, count: int) -> None:
        logdir = run.common.tensorboard_logdir
        self._folder, self._count = Path(logdir or run.checkpoint.save_dir, "examples"), count
        self._uses_events = bool(logdir and progress_bar.SummaryWriter)
        self._events: Any = None
        self._update: int | None = None
        self._loudest: dict[str, float] = {}

    def write(self, dataset: Any, inputs: Clips, outputs: Clips, update: int) -> None:
        """Write the outputs, and the first time also the inputs, which set the colour scale."""
        if update == self._update:  # fairseq has validated on a further split
            return
        self._update = update
        try:
            if (dataset := unwrap(dataset)) is None:
                raise TypeError("the validation split is not a SpeechDataset")
            with torch.no_grad(), keyed_global_state(dataset.seed, "examples"):
                for name, batch in self._batches(dataset):
                    if name not in self._loudest:
                        self._write_clips(name, inputs(batch), None)
                    self._write_clips(name, outputs(batch), update)
            if self._events is not None:
                self._events.flush()
        except Exception as error:  # a full disk or a user's own model is no reason to stop a run
            logger.warning(
                "could not write the validation examples (%s: %s); valid_examples=0 turns them off",
                *(type(error).__name__, error),
            )

    def _batches(self, dataset: SpeechDataset) -> Iterator[tuple[str, Batch]]:
        view = dataset.at_epoch(dataset.epoch)  # whose bad items are not counted again
        count = min(self._count, len(view))
        for number in range(count):
            item = view[number * len(view) // count]
            if "skipped" not in item:
                name = re.sub(r"[^\w-]+", "_", item["utt_id"])[-_LONGEST_NAME:].strip("_")
                yield f"{number + 1}_{name}", view.collater([item])

    def _write_clips(self, name: str, clips: Mapping[str, Clip], update: int | None) -> None:
        for kind, clip in clips.items():
            samples = np.nan_to_num(clip.samples)
            samples = samples / max(1.0, np.abs(samples).max())
            picture = _picture(clip.decibels, self._loudest.setdefault(name, clip.decibels.max()))
            if self._uses_events:
                self._events = self._events or progress_bar.SummaryWriter(str(self._folder))
                step, tag = update or 0, f"{name}/{kind}"
                self._events.add_audio(tag, samples, step, clip.rate)
                rgb = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
                self._events.add_image(f"{tag}_spectrogram", rgb, step, dataformats="HWC")
            else:
                path = self._folder / name / (kind if update is None else f"{kind}_{update:07d}")
                write_wav(f"{path}.wav", samples, clip.rate)
                write_bytes(f"{path}.png", cv2.imencode(".png", picture)[1].tobytes())


def _picture(decibels: np.ndarray, loudest: float) -> np.ndarray:
    """Draw a spectrogram in BGR, with the low bands at the bottom."""
    levels = np.nan_to_num(1 + (decibels[::-1] - loudest) / _RANGE_DB).clip(0, 1)
    grey = (255 * levels).astype(np.uint8).repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
    return cv2.applyColorMap(grey, cv2.COLORMAP_MAGMA)
