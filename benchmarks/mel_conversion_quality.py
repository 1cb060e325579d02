"""How often a classifier of real speech names the target speaker of converted validation clips."""

from __future__ import annotations

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fairseq_speech_ext import api
from fairseq_speech_ext.formats.atomic import write_lines
from fairseq_speech_ext.mel_conversion.config import SILENCE
from fairseq_speech_ext.mel_conversion.data.features import with_unit_peak
from fairseq_speech_ext.mel_conversion.data.lists import ClipList, list_path
from fairseq_speech_ext.mel_conversion.tools.converter import Converter

_CONTENT_PARTS = 8
_PLOTTED_SPEAKERS = 6


class Clip(NamedTuple):
    speaker: int
    content: str
    length: int
    mel: np.ndarray


class Judges:
    """Logistic regressions, fitted to the real mels of the training list."""

    def __init__(self, clips: list[Clip]) -> None:
        self.speaker = _fit([_voice(clip.mel) for clip in clips], [clip.speaker for clip in clips])
        self.content = None
        if len({clip.content for clip in clips}) > 1:
            self.content = _fit([_course(c.mel) for c in clips], [c.content for c in clips])

    def score(self, clips: list[Clip]) -> dict[str, float]:
        named = self.speaker.predict([_voice(clip.mel) for clip in clips])
        scores = {"clips": len(clips), "speaker": _percent(named, [c.speaker for c in clips])}
        if self.content is not None:
            predicted = self.content.predict([_course(clip.mel) for clip in clips])
            scores["content"] = _percent(predicted, [clip.content for clip in clips])
        return scores


def _fit(features: list[np.ndarray], labels: list[Any]) -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(features, labels)


def _voice(mel: np.ndarray) -> np.ndarray:
    return np.r_[mel.mean(1), mel.std(1)]


def _course(mel: np.ndarray) -> np.ndarray:
    """How the spectrum moves about its mean, coarsely."""
    parts = np.split(mel.repeat(_CONTENT_PARTS, 1), _CONTENT_PARTS, axis=1)
    return np.concatenate([(part.mean(1) - mel.mean(1)).reshape(-1, 4).mean(1) for part in parts])


def _percent(found: np.ndarray, wanted: list[Any]) -> float:
    return round(100 * float(np.mean(found == np.array(wanted))), 1)


def _read(converter: Converter, data: Path, split: str, content: str) -> list[Clip]:
    rows, clips = ClipList(list_path(data, split)), []
    for row, speaker in enumerate(rows.speakers.tolist()):
        with rows.citing(row) as path:
            mel, length = converter.read_mel(path, unit_peak=True)
        said = re.search(content, Path(rows.name(row)).name)
        clips.append(Clip(speaker, said[0] if said else "", length, mel[:, :]))
    return clips


def _convert(converter: Converter, clips: list[Clip], train: list[Clip]) -> dict[str, list[Clip]]:
    """Return every clip in every other voice, each labelled with its target."""
    rng, made = np.random.default_rng(1), defaultdict(list)
    voices = defaultdict(list)
    for clip in train:
        voices[clip.speaker].append(clip.mel)
    for clip in clips:
        for target in sorted(voices.keys() - {clip.speaker}):
            source, pick = torch.from_numpy(clip.mel), int(rng.integers(len(voices[target])))
            reference = torch.from_numpy(voices[target][pick])
            mel = converter.model.convert(source, target, reference=reference).numpy()
            audio = with_unit_peak(np.concatenate([*converter.synthesise(mel, clip.length)]))
            for way, result in {
                "not converted": clip.mel,
                "style from a latent": converter.model.convert(source, target, seed=pick).numpy(),
                "style from a reference": mel,
                "the same, after Griffin-Lim": converter.mel(audio).numpy(),
            }.items():
                made[way].append(clip._replace(speaker=target, mel=result))
    return made


def _plot(converter: Converter, clips: list[Clip], path: Path) -> None:
    sources = list({clip.speaker: clip for clip in clips}.values())[:_PLOTTED_SPEAKERS]
    figure = Figure((2 * len(sources) + 2, 1.8 * len(sources)), layout="constrained")
    for row, clip in zip(figure.subplots(len(sources), len(sources) + 1, squeeze=False), sources):
        mels = {f"real {clip.speaker}": clip.mel}
        for target in (source.speaker for source in sources):
            converted = converter.model.convert(torch.from_numpy(clip.mel), target)
            mels[f"{clip.speaker} to {target}"] = converted.numpy()
        for axes, (title, mel) in zip(row, mels.items()):
            axes.imshow(mel, origin="lower", aspect="auto", vmin=SILENCE, vmax=3.5)
            axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


@dataclass
class Score(api.Job):
    """A job that writes `scores.json` and `mels.png`."""

    data: Path = api.flag(
        api.REQUIRED, "the folder with the lists", positional=True, affects_work=False
    )
    checkpoint: Path = api.flag(api.REQUIRED, "the converter")
    content: str = api.flag("", "regex: the part of a name that is said")

    kind = api.OutputKind.RESULTS

    def plan(self) -> api.Plan:
        return api.Plan(writes=["scores.json", "mels.png"])

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        converter = Converter(self.checkpoint)
        train, valid = (_read(converter, self.data, s, self.content) for s in ("train", "valid"))
        if len({clip.speaker for clip in train}) < 2:
            raise api.DataError("scoring needs at least two speakers", path=self.data)
        judges = Judges(train)
        groups = {"real, own speaker": valid, **_convert(converter, valid, train)}
        scores = {name: judges.score(clips) for name, clips in groups.items()}
        write_lines(folder / "scores.json", [json.dumps(scores, indent=2)])
        _plot(converter, valid, folder / "mels.png")
        rows = (
            "  ".join([f"{name:<28}", *(f"{key} {value:5}" for key, value in score.items())])
            for name, score in scores.items()
        )
        return "\n".join(["Percent named correctly:", *rows])


def main() -> None:
    command, parser = Score.command(), argparse.ArgumentParser(description=__doc__)
    command.add_arguments(parser)
    try:
        command.run(parser.parse_args())
    except api.DataError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
