"""The callables that turn a line of a label file into indices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fairseq.data import Dictionary
from torch import Tensor


class LabelEncoder:
    """Turns a line of symbols into int64 indices."""

    def __init__(self, dictionary: Dictionary) -> None:
        self.dictionary = dictionary

    def __call__(self, label: str) -> Tensor:
        return self.dictionary.encode_line(label, append_eos=False, add_if_not_exist=False).long()


class LabelEncoderS2SToken:
    """Turns a transcript into the int64 indices of its lower-case subwords, followed by </s>."""

    def __init__(self, dictionary: Dictionary, bpe_tokenizer: Any) -> None:
        self.dictionary, self.bpe_tokenizer = dictionary, bpe_tokenizer

    def __call__(self, label: str) -> Tensor:
        pieces = self.bpe_tokenizer.encode(label.lower()) if self.bpe_tokenizer else label.lower()
        return self.dictionary.encode_line(pieces, append_eos=True, add_if_not_exist=False).long()

    def decode(self, tokens: Any, symbols_ignore: Iterable[int] | None = None) -> str:
        """Return the text of indices, without </s> and those in `symbols_ignore`."""
        pieces = self.dictionary.string(tokens, extra_symbols_to_ignore=symbols_ignore)
        return self.bpe_tokenizer.decode(pieces) if self.bpe_tokenizer else pieces
