"""The dictionaries and the tokenizer that the original pickles into its checkpoints."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE

from ..data.vocabulary import Vocabulary


class _Processor:
    def __getstate__(self) -> bytes:
        return self.model

    def __setstate__(self, state: Any) -> None:
        # The model's bytes; a recent SentencePiece wraps them in a dict.
        self.model: bytes = state["model_proto"] if isinstance(state, dict) else state


class _Tokenizer:
    sp: _Processor


# A pickle can call any class that is allowed, and the real tokenizer classes would then open the
# path or the URL that it names. So inert ones stand in for them. This holds for the whole process,
# because fairseq's commands call torch.load themselves.
_ALLOWED: list[Any] = [
    Dictionary,
    (_Tokenizer, "fairseq.data.encoders.sentencepiece_bpe.SentencepieceBPE"),
    (_Processor, "sentencepiece.SentencePieceProcessor"),
    int,  # a recent SentencePiece pickles its output type
]
torch.serialization.add_safe_globals(_ALLOWED)


def pickled_vocabularies(task_state: Mapping[str, Any]) -> list[Vocabulary]:
    target, bpe = task_state.get("target_dictionary"), task_state.get("s2s_tokenizer")
    dictionaries = task_state.get("dictionaries") or [] if target is None else [target]
    tokenizer = None if bpe is None else bpe.sp.model
    return [Vocabulary(known.symbols[known.nspecial :], tokenizer) for known in dictionaries]


@functools.lru_cache(maxsize=4)
def fairseq_tokenizer(model: bytes) -> SentencepieceBPE:
    """From a SentencePiece model's bytes; fairseq's constructor takes only a path."""
    tokenizer = SentencepieceBPE.__new__(SentencepieceBPE)
    tokenizer.sp = sentencepiece.SentencePieceProcessor(model_proto=model)
    tokenizer.enable_sampling, tokenizer.alpha = False, None
    return tokenizer
