"""A language model of words as scores for a recogniser's tokens."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ...formats.text import composed
from ...problems import DataError, PathLike
from ..data.vocabulary import Vocabulary
from .language_model import LanguageModel
from .spelling import Spelling, spell_tokens

_CACHED_BEGINNINGS = 1 << 16


class Prefix(NamedTuple):
    """The whole words so far, and the unfinished one with the score that it has been lent."""

    history: Any
    word: str = ""
    tokens: int = 0
    lent: float = 0.0


class Fusion:
    """Adds `weight` times the log probability of each word, and `word_score`, as the word ends.

    Any word can be spelled. One that the language model lacks is <unk>, and each of its tokens is a
    blind guess. flashlight's search with a lexicon could never give such a word.
    """

    def __init__(
        self, path: PathLike, vocabulary: Vocabulary, order: int, weight: float, word_score: float
    ) -> None:
        alphabet = composed("".join(vocabulary.symbols))
        self._model = model = LanguageModel(path, order, alphabet)
        self._weight, self._word_score = weight, word_score
        self._spellings = spell_tokens(vocabulary)
        self._blind_guess = -math.log(len(self._spellings))
        self._best_score = lru_cache(_CACHED_BEGINNINGS)(model.best_score)
        pairs = list(zip(vocabulary.dictionary.symbols, self._spellings))
        if any(each.text != composed(symbol) and model.find(symbol) for symbol, each in pairs):
            # The model has the marks between words, so it is one of letters or subwords.
            self._spellings = [Spelling(composed(symbol), True, True) for symbol, _ in pairs]
        if all(each.closes for each in self._spellings if each.text):
            is_of_use = any(model.find(each.text) for each in self._spellings)
        else:
            letters = set(alphabet.casefold())
            is_of_use = any(letters.issuperset(word.casefold()) for word in model.words)
        if not is_of_use:
            fix = "Give a language model in the language and the script of its transcripts."
            raise DataError("has no word that the recogniser can write", path=path, fix=fix)

    def start(self) -> Prefix:
        return Prefix(self._model.start())

    def extend(self, prefix: Prefix, token: int) -> tuple[Prefix, float]:
        """Return the prefix with one more token, and what that adds to its score."""
        text, opens, closes = self._spellings[token]
        prefix, score = self._end_word(prefix) if opens else (prefix, 0.0)
        if text:
            prefix = Prefix(prefix.history, prefix.word + text, prefix.tokens + 1, prefix.lent)
        if closes:
            prefix, added = self._end_word(prefix)
            return prefix, score + added
        if not prefix.word:
            return prefix, score
        # Without a score for what it may become, an unfinished word would beat all finished ones.
        unknown = self._model.unknown_score + prefix.tokens * self._blind_guess
        lent = self._weight * max(self._best_score(composed(prefix.word)), unknown)
        return prefix._replace(lent=lent), score + lent - prefix.lent

    def finish(self, prefix: Prefix) -> float:
        prefix, score = self._end_word(prefix)
        return score + self._weight * self._model.end_score(prefix.history)

    def score_sentence(self, tokens: Iterable[int]) -> float:
        prefix, total = self.start(), 0.0
        for token in tokens:
            prefix, score = self.extend(prefix, token)
            total += score
        return total + self.finish(prefix)

    def _end_word(self, prefix: Prefix) -> tuple[Prefix, float]:
        if not prefix.word:
            return prefix, 0.0
        index = self._model.find(composed(prefix.word))
        history, score = self._model.score(prefix.history, index)
        if not index:
            score += prefix.tokens * self._blind_guess
        return Prefix(history), self._weight * score + self._word_score - prefix.lent
