"""How a recogniser's tokens make words, be they words, letters or subwords."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from ...formats.text import composed
from ..data.vocabulary import Vocabulary


class Spelling(NamedTuple):
    """The text that a token adds, and whether a word ends before it and after it."""

    text: str
    opens: bool
    closes: bool


class Token(NamedTuple):
    """A token of a hypothesis. Only CTC gives it `frames`."""

    id: int
    probability: float
    frames: range = range(0)


class Hypothesis(NamedTuple):
    """One reading of a clip. `score` is a natural logarithm, and `words` holds their tokens."""

    score: float
    tokens: list[Token]
    words: list[tuple[str, list[Token]]]

    @property
    def text(self) -> str:
        return " ".join(word for word, _ in self.words)


class Transcript(NamedTuple):
    """An entry of an n-best list, with a confidence from 0 to 1 for each word."""

    text: str
    score: float
    confidences: tuple[float, ...]

    @classmethod
    def of(cls, hypothesis: Hypothesis) -> Transcript:
        confidences = tuple(confidence(tokens) for _, tokens in hypothesis.words)
        return cls(hypothesis.text, hypothesis.score, confidences)

    def cells(self) -> tuple[float, str, str]:
        """Return the score, the text and the confidences as a table shows them."""
        return round(self.score, 3), self.text, " ".join(f"{each:.3f}" for each in self.confidences)


def confidence(tokens: Iterable[Token]) -> float:
    """Return the probability that the network gave to the least certain of a word's tokens."""
    return min(token.probability for token in tokens)


def as_words(vocabulary: Vocabulary, tokens: Tensor, *, escape_unk: bool = False) -> str:
    dictionary = vocabulary.dictionary
    spelled = dictionary.string(
        tokens.cpu(), escape_unk=escape_unk, extra_symbols_to_ignore=[dictionary.pad()]
    )
    return vocabulary.decode(spelled)


@lru_cache(maxsize=1)  # validation makes a search for each batch
def spell_tokens(vocabulary: Vocabulary) -> list[Spelling]:
    """Return the spelling of each index of the dictionary."""
    dictionary, spellings = vocabulary.dictionary, []
    for index, symbol in enumerate(dictionary.symbols):
        between = vocabulary.decode(f"x {symbol} x")
        if index in (dictionary.bos(), dictionary.pad(), dictionary.eos()):
            spellings.append(Spelling("", False, False))
        else:
            text = vocabulary.decode(symbol)
            spellings.append(Spelling(text, between.startswith("x "), between.endswith(" x")))
    return spellings


def make_hypothesis(score: float, tokens: list[Token], spellings: Sequence[Spelling]) -> Hypothesis:
    groups: list[list[Token]] = [[]]
    for token in tokens:
        text, opens, closes = spellings[token.id]
        if opens:
            groups.append([])
        if text:
            groups[-1].append(token)
        if closes:
            groups.append([])
    words = [
        (composed("".join(spellings[token.id].text for token in group)), group)
        for group in filter(None, groups)
    ]
    return Hypothesis(score, tokens, words)


def best_of_each_text(hypotheses: Iterable[Hypothesis], count: int) -> list[Hypothesis]:
    """Return up to `count` hypotheses that differ in their words, the best first."""
    best: dict[str, Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda each: -each.score):
        best.setdefault(hypothesis.text, hypothesis)
    return list(best.values())[:count]
