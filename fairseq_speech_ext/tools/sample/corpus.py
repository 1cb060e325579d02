"""The sample corpus on disk."""

from __future__ import annotations

import logging

from tqdm import trange

from ...data.draws import keyed_generator
from ...formats.atomic import atomic_folder, write_lines
from ...formats.audio.clips import write_wav
from ...formats.table import write_table
from ...formats.video.frames import write_grey_video
from ...problems import PathLike
from .voice import FPS, RATE, VOCABULARY, VOICES, speak

logger = logging.getLogger(__name__)

_README = """\
SYNTHETIC DATA, written by `fairseq-speech sample`. No person was recorded.
Scores on it show that training works, and say nothing about real speech.

audio/ID.wav     16 kHz mono, from a formant synthesiser
video/ID.mp4     a drawn mouth, 96x96 at 25 fps
transcripts.tsv  id, speaker, text
words.tsv        id, word, start, end: exact boundaries in seconds"""


def write_sample_corpus(out: PathLike, *, utterances: int = 240, seed: int = 1) -> None:
    """Write sentences of three to five made-up words; each voice speaks an equal share."""
    speakers = list(VOICES)
    transcripts, boundaries = [], []
    with atomic_folder(out) as folder:
        for index in trange(utterances, desc="synthesising", unit="clip", disable=None):
            rng = keyed_generator(seed, index, "sample")
            speaker = speakers[index * len(speakers) // utterances]
            name = f"{speaker}_{index:05d}"
            words = rng.choice(VOCABULARY, rng.integers(3, 6)).tolist()
            samples, frames, spans = speak(words, VOICES[speaker], rng)
            write_wav(folder / "audio" / f"{name}.wav", samples, RATE)
            write_grey_video(folder / "video" / f"{name}.mp4", frames, FPS)
            transcripts.append((name, speaker, " ".join(words)))
            boundaries += [
                (name, word.text, f"{word.start / RATE:.3f}", f"{word.end / RATE:.3f}")
                for word in spans
            ]
        write_table(folder / "transcripts.tsv", ("id", "speaker", "text"), transcripts)
        write_table(folder / "words.tsv", ("id", "word", "start", "end"), boundaries)
        write_lines(folder / "README.txt", [_README])
    logger.info("wrote %d synthetic utterances to %s", utterances, out)
