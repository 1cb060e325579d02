"""A label file's vocabulary, with the calls that scripts for the original make."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .vocabulary import Vocabulary


class LabelProcessor:
    def __init__(self, vocabulary: Vocabulary, append_eos: bool) -> None:
        self._vocabulary, self.dictionary = vocabulary, vocabulary.dictionary
        self._ending = [self.dictionary.eos()] * append_eos

    def __call__(self, label: str) -> Tensor:
        """A line of the label file as int64 indices."""
        return torch.tensor([*self._vocabulary.encode(label), *self._ending], dtype=torch.int64)

    def decode(self, tokens: Any, symbols_ignore: Iterable[int] | None = None) -> str:
        """Plain words, without <s>, </s>, <pad> and the indices in `symbols_ignore`."""
        ignored = {self.dictionary.pad(), *(symbols_ignore or ())}
        spelled = self.dictionary.string(tokens, extra_symbols_to_ignore=ignored)
        return self._vocabulary.decode(spelled)
