"""The job that writes the sample corpus."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...data.draws import keyed_generator
from ...formats.atomic import write_lines
from ...formats.audio.clips import write_wav
from ...formats.table import write_table
from ...formats.video.frames import write_grey_video
from ..jobs.job import Job
from ..jobs.options import REQUIRED, flag
from ..jobs.plan import Done, OutputKind, Plan, Unit
from .voice import FPS, RATE, VOCABULARY, VOICES, speak

_README = """\
SYNTHETIC DATA, written by `fairseq-speech sample`. No person was recorded.
Scores on it show that training works, and say nothing about real speech.

audio/ID.wav     16 kHz mono, from a formant synthesiser
video/ID.mp4     a drawn mouth, 96x96 at 25 fps
transcripts.tsv  id, speaker, text
words.tsv        id, word, start, end: exact boundaries in seconds"""


@dataclass
class Sample(Job):
    """write a small synthetic corpus of speech and mouth video

    A sentence has three to five made-up words, and each voice speaks an equal share.
    """

    out: Path = flag(REQUIRED, "the folder to write", positional=True)
    utterances: int = flag(240, "how many", minimum=1, metavar="N", affects_work=False)
    seed: int = flag(1, "chooses the sentences")

    name, kind, unit_name = "sample", OutputKind.CORPUS, "clip"
    example = "fairseq-speech sample corpus"

    def plan(self) -> Plan:
        speakers = (
            list(VOICES)[n * len(VOICES) // self.utterances] for n in range(self.utterances)
        )
        units = [Unit(f"{speaker}_{n:05d}", (n, speaker)) for n, speaker in enumerate(speakers)]
        return Plan(units, writes=["transcripts.tsv", "words.tsv", "README.txt"], join_settings=[])

    def work(self, unit: Unit, folder: Path) -> list[tuple[str, str, str]]:
        number, speaker = unit.item
        rng = keyed_generator(self.seed, number, "sample")
        words = rng.choice(VOCABULARY, rng.integers(3, 6)).tolist()
        samples, frames, spans = speak(words, VOICES[speaker], rng)
        write_wav(folder / "audio" / f"{unit.name}.wav", samples, RATE)
        write_grey_video(folder / "video" / f"{unit.name}.mp4", frames, FPS)
        return [(word.text, f"{word.start / RATE:.3f}", f"{word.end / RATE:.3f}") for word in spans]

    def join(self, done: Sequence[Done], folder: Path) -> None:
        texts = [(d.unit.name, d.unit.item[1], " ".join(w[0] for w in d.result)) for d in done]
        words = [(each.unit.name, *word) for each in done for word in each.result]
        write_table(folder / "transcripts.tsv", ("id", "speaker", "text"), texts)
        write_table(folder / "words.tsv", ("id", "word", "start", "end"), words)
        write_lines(folder / "README.txt", [_README])
