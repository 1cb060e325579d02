"""`crops` on made-up edits of GRID videos, with known answers.

python -m benchmarks.mouth_crops GRID_FOLDER [MORE_FOLDERS]

The folders hold whole-face videos of 3 s with sound, named `TALKER_SENTENCE` or `TALKER/SENTENCE`.
"""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.av_hubert.crops.face_video import FaceVideo, Mouths
from fairseq_speech_ext.av_hubert.crops.networks import FaceNetworks
from fairseq_speech_ext.av_hubert.crops.speaker import choose_face
from fairseq_speech_ext.av_hubert.crops.speech import measure_speech
from fairseq_speech_ext.av_hubert.crops.tracking import track_faces
from fairseq_speech_ext.av_hubert.tools.crops import Crops
from fairseq_speech_ext.formats.audio.clips import write_wav
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.video.container import is_video
from fairseq_speech_ext.formats.video.frames import read_grey_video, write_video
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack

_FRAMES, _RATE, _SENTENCES = 75, 16000, 6
_TUNED_ON_EVERY = 4
_LISTENING = np.pad(np.arange(63, _FRAMES), (0, 63), "reflect")  # the silent end, to and fro
_CANVAS = 360, 768, 3
_PLACES: dict[int, Any] = {
    1: [[(200, 40, 1)], [(20, 100, 0.8)], [(300, 0, 1.25)]],
    2: [[(10, 40, 1), (440, 90, 0.8)]],
    3: [[(0, 120, 0.7), (258, 60, 0.7), (516, 120, 0.7)]],
}
"""For each number of faces, the shots that take turns: each face's x, y and scale."""


class Edit(NamedTuple):
    faces: int
    others_move: bool = False
    """Whether those who are not heard say other sentences. If not, they listen."""
    has_voice_over: bool = False
    """Whether every second sentence comes from nobody in view."""


_EDITS = {
    "Cuts": Edit(1),
    "Two faces take turns": Edit(2),
    "Three faces take turns": Edit(3),
    "Two faces move, one is heard": Edit(2, others_move=True),
    "Voice-over on a listener": Edit(1, has_voice_over=True),
    "Voice-over on a moving mouth": Edit(1, others_move=True, has_voice_over=True),
}


class Sentence:
    """An unedited clip."""

    def __init__(self, path: Path, networks: FaceNetworks) -> None:
        self.path, self._networks = path, networks
        self.talker = path.stem.partition("_")[0] if "_" in path.stem else path.parent.name

    @cached_property
    def sound(self) -> np.ndarray:
        sound: Any = read_soundtrack(self.path, _RATE)
        return np.pad(sound, (0, _RATE))[: _FRAMES * _RATE // 25]

    @cached_property
    def is_speech(self) -> np.ndarray:
        """Marks the frames from the first to the last that is within 20 dB of the loudest."""
        power = (self.sound.reshape(_FRAMES, -1) ** 2).mean(axis=1)
        loud = np.flatnonzero(power > power.max() / 100)
        return (loud[0] <= np.arange(_FRAMES)) & (np.arange(_FRAMES) <= loud[-1])

    @cached_property
    def crops(self) -> np.ndarray:
        """Holds the grey crops of the frames that show a face."""
        faces = track_faces(video := FaceVideo(self.path), self._networks)
        track = choose_face(faces, measure_speech(None, len(faces.shots)))
        grey = [cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in Mouths(video, track)]
        return np.array(grey)[track.has_face]


class Scene(NamedTuple):
    """What is heard for 3 s, and which frames of which sentence each place shows."""

    heard: Sentence
    shown: list[tuple[Sentence, np.ndarray]]
    speaker: int | None


def _scenes(edit: Edit, pool: Sequence[Sentence], rng: np.random.Generator) -> Iterator[Scene]:
    by_talker = defaultdict(list)
    for each in pool:
        by_talker[each.talker].append(each)

    def draw(talker: str, unlike: Sentence | None = None) -> Sentence:
        choices = [each for each in by_talker[talker] if each is not unlike] or pool
        while len((sentence := choices[int(rng.integers(len(choices)))]).crops) != _FRAMES:
            pass  # some GRID clips lack frames
        return sentence

    talkers = np.resize(rng.permutation(sorted(by_talker)), _SENTENCES).tolist()
    for number in range(_SENTENCES):
        seated = talkers[: edit.faces] if edit.faces > 1 else [talkers[number]]
        speaker = None if edit.has_voice_over and number % 2 else int(rng.integers(edit.faces))
        sentences = [draw(talker) for talker in seated]
        heard = draw(talkers[number - 1], sentences[0]) if speaker is None else sentences[speaker]
        shown = [
            (each, np.arange(_FRAMES) if edit.others_move or place == speaker else _LISTENING)
            for place, each in enumerate(sentences)
        ]
        yield Scene(heard, shown, speaker)


def _pictures(scenes: Sequence[Scene]) -> Iterator[np.ndarray]:
    for number, scene in enumerate(scenes):
        shots = _PLACES[len(scene.shown)]
        pictures = np.full((_FRAMES, *_CANVAS), 90, np.uint8)
        for (sentence, frames), (x, y, scale) in zip(scene.shown, shots[number % len(shots)]):
            own = list(FaceVideo(sentence.path))
            width, height = round(360 * scale), round(288 * scale)
            for picture, frame in zip(pictures, frames):
                picture[y : y + height, x : x + width] = cv2.resize(own[frame], (width, height))
        yield from pictures


def _score(scenes: Sequence[Scene], out: Path, counts: Counter[str], shifts: list[float]) -> None:
    """Compare each written crop with those of the faces in view. The likest is the one taken."""
    counts["speech"] += sum(s.heard.is_speech.sum() for s in scenes if s.speaker is not None)
    for _, row in read_table(out / "crops.tsv", []):
        if "left out" in row["notes"]:
            continue
        crops = read_grey_video(out / f"video/{row['id']}.mp4").astype(np.float32)
        for position, crop in enumerate(crops, int(row["first_frame"])):
            scene, frame = scenes[position // _FRAMES], position % _FRAMES
            seen = [each.crops[frames[frame]].astype(np.float32) for each, frames in scene.shown]
            taken = int(np.argmin([abs(crop - each).mean() for each in seen]))
            is_speech, is_right = scene.heard.is_speech[frame], taken == scene.speaker
            counts.update(kept=1, kept_speech=int(is_speech), right=int(is_right))
            counts.update(right_speech=int(is_right and is_speech))
            shifts.append(shift_in_pixels(crop, seen[taken]))


def shift_in_pixels(crop: np.ndarray, reference: np.ndarray) -> float:
    """Return by how many pixels the middle of a crop lies from its place in the reference."""
    fits = cv2.matchTemplate(reference, crop[16:-16, 16:-16], cv2.TM_CCOEFF_NORMED)
    return float(np.hypot(*np.subtract(np.unravel_index(fits.argmax(), fits.shape), 16)))


def measure_edits(pool: Sequence[Sentence], videos: int, seed: int, scratch: Path) -> None:
    print("| Edit | Right face, all frames | Right face, in speech | Speech kept | Within 2 px |")
    for number, (name, edit) in enumerate(_EDITS.items()):
        counts: Counter[str] = Counter()
        shifts: list[float] = []
        for video in range(videos):
            scenes = list(_scenes(edit, pool, np.random.default_rng([seed, number, video])))
            raw, out = (scratch / f"{part}-{number}-{video}" for part in ("raw", "out"))
            write_video(raw / "a.mp4", _pictures(scenes), 25, codec="mpeg4", pixels="yuv420p")
            write_wav(raw / "a.wav", np.concatenate([each.heard.sound for each in scenes]), _RATE)
            with open(os.devnull, "w") as sink, redirect_stdout(sink):
                Crops(source=raw, out=out, workers=1).run()
            _score(scenes, out, counts, shifts)
        shares = (
            counts["right"] / counts["kept"],
            counts["right_speech"] / counts["kept_speech"],
            counts["right_speech"] / counts["speech"],
            np.mean(np.array(shifts) <= 2),
        )
        print(f"| {name} |", *(f"{share:.1%} |" for share in shares), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--videos", type=int, default=4, help="of 18 s, for each kind of edit")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    first, *more = (sorted(filter(is_video, folder.rglob("*"))) for folder in args.folders)
    # The settings of `crops` were tuned on every fourth clip of talker 1.
    paths = [path for n, path in enumerate(first) if n % _TUNED_ON_EVERY]
    networks = FaceNetworks(load_face_models())
    pool = [Sentence(path, networks) for folder in (paths, *more) for path in folder]
    with tempfile.TemporaryDirectory() as scratch:
        measure_edits(pool, args.videos, args.seed, Path(scratch))


if __name__ == "__main__":
    main()
