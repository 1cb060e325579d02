"""Normalising transcripts, and counting their errors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import editdistance
from whisper_normalizer.basic import BasicTextNormalizer


def normalize_text(text: str, language: str = "en") -> str:
    """Apply Whisper's normaliser, which drops case, punctuation and what stands in brackets.

    In English it also gives numbers, contractions and British spellings one form.
    """
    straight = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(_normalizer(language == "en")(straight).split())


@functools.cache
def _normalizer(is_english: bool) -> Callable[[str], str]:
    if is_english:
        from whisper_normalizer.english import EnglishTextNormalizer  # it is seldom needed

        return EnglishTextNormalizer()
    return BasicTextNormalizer(preserve_marks=True)  # many scripts write their vowels as marks


def count_word_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[int, int]:
    """Return the edit distance in words, and the number of words in the references."""
    pairs = [(ref.split(), hypo.split()) for ref, hypo in zip(references, hypotheses)]
    return sum(editdistance.eval(*pair) for pair in pairs), sum(len(ref) for ref, _ in pairs)


def count_character_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[int, int]:
    """Return the edit distance and the references' length in characters, spaces included."""
    return sum(map(editdistance.eval, references, hypotheses)), sum(map(len, references))
