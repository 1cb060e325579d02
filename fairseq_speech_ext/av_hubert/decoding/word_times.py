"""Word times from CTC, and the test of whether a model can give them.

Nothing in CTC's loss ties a token to the moment at which it is spoken. A model whose attention
sees the whole clip may write the sentence at the clip's edges.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...problems import ConfigError
from ..config import MODALITIES
from .ctc import CtcDecoder, path_tokens
from .search import Decoder
from .spelling import Hypothesis, confidence, make_hypothesis

_MARGIN_SECONDS = 0.48
_TOLERANCE_SECONDS = 0.12
_LEAST_SHARE_OF_PROBABILITY = 0.1
_FASTEST_THREE_WORDS_SECONDS = 0.1  # from the first one's start to the third one's
_MOST_STRAYS = 0.15
_ALL = slice(None)
_FIX = "Fine-tune a CTC model with attention_window=4 and blank_margin=10, or do without times."


class Word(NamedTuple):
    """A word, with the times in seconds of its first and last token, and a confidence up to 1."""

    start: float
    end: float
    text: str
    confidence: float

    def cells(self) -> tuple[str, str, str, str]:
        return f"{self.start:.2f}", f"{self.end:.2f}", self.text, f"{self.confidence:.3f}"


def timed_words(hypothesis: Hypothesis, rate: float) -> list[Word]:
    """Return the words of a CTC hypothesis whose frames come at this rate."""
    return [
        Word(tokens[0].frames.start / rate, tokens[-1].frames.stop / rate, text, confidence(tokens))
        for text, tokens in hypothesis.words
    ]


class AlignmentTest:
    """Counts the words that stray from the speech, over all the clips that it is shown.

    A clip runs again with still margins at both ends. A word strays if it does not move with the
    speech, or if it comes faster than anyone speaks.
    """

    def __init__(self, decoder: Decoder) -> None:
        if not isinstance(decoder, CtcDecoder):
            raise ConfigError("a sequence-to-sequence model gives no word times", fix=_FIX)
        self.decoder, self._words, self._strays = decoder, 0, 0

    @property
    def passed(self) -> bool:
        return self._strays <= _MOST_STRAYS * self._words

    def require_passed(self) -> None:
        if not self.passed:
            raise ConfigError(
                f"this model cannot give word times: it writes {self._strays} of {self._words} "
                "words at places that do not follow the speech",
                fix=_FIX,
            )

    def add(
        self,
        net_input: Mapping[str, Any],
        row: int,
        log_probs: Tensor,
        rate: float,
        own: slice = _ALL,
    ) -> None:
        """Test the words that start in the frames `own` of one row, whose output is `log_probs`."""
        margin, tolerance = round(_MARGIN_SECONDS * rate), round(_TOLERANCE_SECONDS * rate)
        (moved,) = self.decoder.log_probs(_with_margins(net_input, row, len(log_probs), margin))
        tokens = path_tokens(log_probs.argmax(-1), log_probs)
        firsts = [word[0] for _, word in make_hypothesis(0, tokens, self.decoder.spellings).words]
        for place, token in enumerate(firsts):
            start, stop = token.frames.start, token.frames.stop
            if start in range(len(log_probs))[own]:
                near = moved[start + margin - tolerance : stop + margin + tolerance, token.id]
                is_lost = near.max().exp() < _LEAST_SHARE_OF_PROBABILITY * token.probability
                lapse = start - firsts[place - 2].frames.start if place >= 2 else torch.inf
                self._words += 1
                self._strays += bool(is_lost or lapse < _FASTEST_THREE_WORDS_SECONDS * rate)


def _with_margins(
    net_input: Mapping[str, Any], row: int, frames: int, margin: int
) -> dict[str, Any]:
    """Return one row as a batch, with its first and last frame repeated `margin` times."""
    source, padding = dict(net_input["source"]), net_input["padding_mask"]
    times = torch.arange(-margin, frames + margin, device=padding.device).clamp(0, frames - 1)
    for name in MODALITIES:
        if source.get(name) is not None:
            source[name] = source[name][row : row + 1].index_select(2, times)
    return {"source": source, "padding_mask": padding.new_zeros(1, len(times))}
