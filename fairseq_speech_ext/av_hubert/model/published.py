"""The dictionaries and the tokenizer that the original pickles into its checkpoints."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sentencepiece
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE

from ...api import Importer
from ..config import TASK_NAME
from ..data.vocabulary import Vocabulary


class _Processor:
    def __getstate__(self) -> bytes:
        return self.model

    def __setstate__(self, state: Any) -> None:
        # The model's bytes; a recent SentencePiece wraps them in a dict.
        self.model: bytes = state["model_proto"] if isinstance(state, dict) else state

    def serialized_model_proto(self) -> bytes:
        return self.model


class _Tokenizer:
    sp: _Processor


class AVHubertImporter(Importer):
    """The original's files are fairseq's checkpoints, with Python objects in the task's state."""

    # A pickle can call any class that is allowed, and the real tokenizer classes would then open
    # the path or the URL that it names. So inert ones stand in for them.
    allowed_classes = (
        Dictionary,
        (_Tokenizer, "fairseq.data.encoders.sentencepiece_bpe.SentencepieceBPE"),
        (_Processor, "sentencepiece.SentencePieceProcessor"),
        int,  # a recent SentencePiece pickles its output type
    )

    def recognises(self, path: Path, contents: Mapping[str, Any]) -> bool:
        try:
            is_ours = "vocabularies" in (contents.get("task_state") or {})
            return contents["cfg"]["task"]["_name"] == TASK_NAME and not is_ours
        except (LookupError, TypeError):
            return False

    def read(self, path: Path, contents: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        task = {"stack_order_audio": 1, **contents["cfg"]["task"]}  # the original's default
        return {**contents, "cfg": {**contents["cfg"], "task": task}, "original": None}


def stored_vocabularies(task_state: Mapping[str, Any]) -> list[Vocabulary]:
    """Return the vocabularies in a checkpoint of ours, or those that the original has pickled."""
    if "vocabularies" in task_state:
        return [Vocabulary(**stored) for stored in task_state["vocabularies"]]
    target, bpe = task_state.get("target_dictionary"), task_state.get("s2s_tokenizer")
    dictionaries = task_state.get("dictionaries") or [] if target is None else [target]
    tokenizer = None if bpe is None else bpe.sp.serialized_model_proto()
    return [Vocabulary(known.symbols[known.nspecial :], tokenizer) for known in dictionaries]


@functools.lru_cache(maxsize=4)
def fairseq_tokenizer(model: bytes) -> SentencepieceBPE:
    """Build fairseq's tokenizer from a model's bytes. Its constructor takes only a path."""
    tokenizer = SentencepieceBPE.__new__(SentencepieceBPE)
    tokenizer.sp = sentencepiece.SentencePieceProcessor(model_proto=model)
    tokenizer.enable_sampling, tokenizer.alpha = False, None
    return tokenizer
