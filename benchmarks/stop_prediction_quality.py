"""Boundary F1 of a model beside an energy threshold, both tuned on one split and scored on another.

python -m benchmarks.stop_prediction_quality DATA CHECKPOINT
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage

from fairseq_speech_ext.stop_prediction.model.boundaries import (
    count_hits,
    peaks_above,
    precision_recall_f1,
)
from fairseq_speech_ext.training.checkpoint import load_task_and_model

Boundaries = Sequence[np.ndarray]
"""The slots of a clip's starts and of its ends."""


class Clip(NamedTuple):
    levels: dict[tuple[str, int], np.ndarray]
    scores: np.ndarray
    truth: Boundaries


class EnergySetting(NamedTuple):
    reference: str
    decibels: int
    min_pause_frames: int
    smoothing_frames: int


_SMOOTHINGS = (1, 7, 15)
_ENERGY_SETTINGS = [
    EnergySetting(*level, pause, smoothing)
    for level, pause, smoothing in itertools.product(
        [*(("peak", -db) for db in range(9, 50, 3)), *(("floor", db) for db in range(3, 31, 3))],
        range(10, 82, 4),
        _SMOOTHINGS,
    )
]


def _levels(decibels: np.ndarray) -> dict[tuple[str, int], np.ndarray]:
    """Each frame's level above the clip's peak and above its noise floor, at each smoothing."""
    levels = {}
    for frames in _SMOOTHINGS:
        smooth = ndimage.median_filter(decibels, frames)
        levels["peak", frames] = smooth - smooth.max()
        levels["floor", frames] = smooth - np.percentile(smooth, 5)
    return levels


def _energy_boundaries(clip: Clip, setting: EnergySetting, stride: int) -> Boundaries:
    """A sentence ends where the level stays under a threshold for long enough."""
    level = clip.levels[setting.reference, setting.smoothing_frames]
    quiet = np.concatenate([[False], level < setting.decibels, [False]])
    pauses = np.flatnonzero(np.diff(quiet)).reshape(-1, 2)
    # A clip opens shortly before a sentence, so a first pause of any length counts.
    pauses = pauses[(pauses[:, 1] - pauses[:, 0] >= setting.min_pause_frames) | (pauses[:, 0] == 0)]
    ends, starts = pauses.T
    return starts[starts < len(level)] // stride, ends[ends > 0] // stride


def score(found: Iterable[Boundaries], clips: Sequence[Clip], tolerance: float) -> dict[str, float]:
    counts = np.zeros(3)
    for boundaries, clip in zip(found, clips):
        for ours, true in zip(boundaries, clip.truth):
            counts += count_hits(ours, true, tolerance), len(ours), len(true)
    return precision_recall_f1(*counts)


@torch.inference_mode()
def _clips(task: Any, model: Any, split: str) -> list[Clip]:
    dataset, clips = task.build_dataset(split, training=False), []
    for index in range(len(dataset)):
        batch = dataset.collater([dataset[index]])
        power = torch.logsumexp(2 * batch["net_input"]["mels"][0], dim=0)
        scores = torch.cat(model(**batch["net_input"])).sigmoid()
        truth = [np.flatnonzero(batch[key][0].numpy()) for key in ("labels_start", "labels_end")]
        clips.append(Clip(_levels(10 * power.numpy() / np.log(10)), scores.numpy(), truth))
    return clips


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--tune-on", default="valid", help="(default: %(default)s)")
    parser.add_argument("--score-on", default="test", help="(default: %(default)s)")
    parser.add_argument("--tolerance", type=float, default=0.2, help="(default: %(default)s s)")
    args = parser.parse_args(argv)
    task, model = load_task_and_model(args.checkpoint, {"data": args.data})
    config: Any = task.cfg
    tolerance = args.tolerance / config.slot_seconds
    tuning, scoring = (_clips(task, model, split) for split in (args.tune_on, args.score_on))
    print(f"{len(scoring)} clips, {sum(len(t) for c in scoring for t in c.truth)} boundaries")

    def report(name: str, detect: Callable[[Clip, Any], Boundaries], settings: list[Any]) -> None:
        def measure(setting: Any, clips: list[Clip]) -> dict[str, float]:
            return score((detect(clip, setting) for clip in clips), clips, tolerance)

        best = max(settings, key=lambda setting: measure(setting, tuning)["f1"])
        scores = ", ".join(f"{key} {value:.3f}" for key, value in measure(best, scoring).items())
        print(f"{name}: {scores} (F1 {measure(best, tuning)['f1']:.3f} in tuning, with {best})")

    def by_model(clip: Clip, threshold: float) -> Boundaries:
        return [peaks_above(row, threshold) for row in clip.scores]

    def by_energy(clip: Clip, setting: EnergySetting) -> Boundaries:
        return _energy_boundaries(clip, setting, config.label_compaction)

    report("model", by_model, [config.boundary_threshold])
    report("model, tuned", by_model, [step / 20 for step in range(1, 20)])
    report("energy, tuned", by_energy, _ENERGY_SETTINGS)


if __name__ == "__main__":
    main()
