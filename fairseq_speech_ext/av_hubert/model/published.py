"""The dictionaries and the tokenizer that the original pickles into its checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from fairseq.data import Dictionary

from ..data.vocabulary import Vocabulary


class _Processor:
    def __setstate__(self, state: Any) -> None:
        # The model's bytes; a recent SentencePiece wraps them in a dict.
        self.model = state["model_proto"] if isinstance(state, dict) else state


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
