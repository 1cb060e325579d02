"""The settings of a search, and what the searches of both kinds of recogniser share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...problems import ConfigError, PathLike
from ..data.vocabulary import Vocabulary
from .fusion import Fusion
from .spelling import Hypothesis, spell_tokens

_LM_ORDERS = range(2, 7)  # what KenLM is built for
_MAX_BEAM = 10_000


@dataclass(frozen=True)
class Search:
    """How to decode. The fields are the flags of `infer`, and keywords of `transcribe`."""

    beam: int = 50
    lenpen: float = 1.0
    nbest: int = 1
    lm: PathLike | None = None
    lm_order: int = 4
    lm_weight: float = 0.5
    word_score: float = 1.0
    mirror: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= _MAX_BEAM:
            raise ConfigError(f"beam is {self.beam}, expected 1 to {_MAX_BEAM}")
        if not 1 <= self.nbest <= self.beam:
            raise ConfigError(f"nbest is {self.nbest}, expected 1 to the beam of {self.beam}")
        if self.lm_order not in _LM_ORDERS:
            raise ConfigError(f"lm_order is {self.lm_order}, expected 2 to 6")
        if not 0 <= self.lm_weight < math.inf:
            raise ConfigError(f"lm_weight is {self.lm_weight}, expected a number from 0 up")
        for name in ("lenpen", "word_score"):
            if not math.isfinite(getattr(self, name)):
                raise ConfigError(f"{name} is {getattr(self, name)}, expected a finite number")
        if self.lm is not None and self.beam == 1:
            raise ConfigError("a language model needs a beam of more than 1")
        for name in ("lm_order", "lm_weight", "word_score") if self.lm is None else ():
            if getattr(self, name) != getattr(Search, name):
                raise ConfigError(f"{name} has no effect without a language model")


class Decoder:
    """Decodes batches with a model that is in evaluation mode."""

    def __init__(self, model: Any, vocabulary: Vocabulary, search: Search) -> None:
        self.model, self.vocabulary, self.search = model, vocabulary, search
        self.spellings = spell_tokens(vocabulary)
        settings = search.lm_order, search.lm_weight, search.word_score
        self.fusion = None if search.lm is None else Fusion(search.lm, vocabulary, *settings)

    def decode(self, net_input: Mapping[str, Any]) -> list[list[Hypothesis]]:
        """Return from 1 to `nbest` hypotheses for each clip of a batch, the best first."""
        raise NotImplementedError
