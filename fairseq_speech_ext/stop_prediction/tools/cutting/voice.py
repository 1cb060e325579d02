"""Boundaries without a trained model: the pauses that silero-vad finds, scored by their length."""

from __future__ import annotations

import numpy as np
import scipy

from ....formats.audio.stream import stream_audio
from ....pretrained.silero import SILERO_FRAME, SILERO_RATE, Silero
from ....problems import PathLike
from .scan import Scan
from .sound import sound_runs

PAUSE_THRESHOLD = 0.5  # the score of a pause of `_SENTENCE_PAUSE`
_VOICE_PROBABILITY = 0.5
_BREATH_DB = 28  # below the loudest sound nearby
# In seconds:
_SENTENCE_PAUSE = 0.4
_HANGOVER = 0.03  # silero-vad hears a word go on after its end
_SHORTEST_SENTENCE, _LONGEST_BREATH, _NEARBY = 0.2, 1.2, 3.0


def find_voice(silero: Silero, scan: Scan, path: PathLike) -> np.ndarray:
    """Return whether silero-vad hears speech in each slot."""
    with stream_audio(path, SILERO_RATE) as stream:
        runs = sound_runs(silero(stream) > _VOICE_PROBABILITY) * (SILERO_FRAME / SILERO_RATE)
    voice = np.zeros_like(scan.sound)
    for first, last in np.rint((runs - [0, _HANGOVER]) / scan.slot_seconds).astype(int):
        voice[first:last] = True
    return voice


def score_pauses(scan: Scan, voice: np.ndarray) -> Scan:
    """Return the scan with an end and a start at each pause, and without the breaths in it.

    silero-vad can miss a word. So what it rejects is still sound, unless it is short and faint.
    """
    slot, sound = scan.slot_seconds, scan.sound | voice
    level = scan.level.astype(np.float32)
    is_loud = level > scipy.ndimage.maximum_filter1d(level, round(2 * _NEARBY / slot)) - _BREATH_DB
    for first, last in sound_runs(scan.sound & ~voice):
        if (last - first) * slot < _LONGEST_BREATH:
            sound[first:last] = is_loud[first:last]

    scores = np.zeros_like(scan.scores)
    phrases = scipy.ndimage.binary_opening(voice, np.ones(round(_SHORTEST_SENTENCE / slot)))
    for first, last in sound_runs(~phrases):
        seconds = (last - first) * slot
        score = seconds / (seconds + _SENTENCE_PAUSE)
        scores[0, last : last + 1] = scores[1, first - 1 : first] = score
    strays = tuple(stray for stray in scan.strays if not voice[stray].any())
    return scan._replace(scores=scores, sound=sound, strays=strays)
