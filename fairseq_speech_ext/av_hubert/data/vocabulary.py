"""Text to indices and back."""

from __future__ import annotations

import re

import numpy as np
import sentencepiece
from fairseq.data import Dictionary

from ...formats.text import TextFile
from ...problems import STRICT, DataError, Problems

_PIECE_SPACE = "\u2581"
_LETTER_SPACE = "|"
_OVERWRITE = "#fairseq:overwrite"
_CLUSTER_ID = re.compile("0|[1-9][0-9]{0,5}")
_LEADING_ZERO = re.compile(b" 0[0-9]")


class Vocabulary:
    """A fairseq dictionary of words, letters, subword pieces or cluster ids.

    `symbols` leaves out the four special ones. `tokenizer` is a SentencePiece model's bytes.
    """

    def __init__(self, symbols: list[str], tokenizer: bytes | None = None) -> None:
        self.symbols = symbols
        self.tokenizer = tokenizer
        self.dictionary = Dictionary()
        for symbol in symbols:
            self.dictionary.add_symbol(symbol, overwrite=True)
        # A copy, because fairseq-generate adds the words that it prints to the dictionary.
        self._indices = dict(self.dictionary.indices)
        self._processor = (
            sentencepiece.SentencePieceProcessor(model_proto=tokenizer) if tokenizer else None
        )
        self._by_cluster = None if tokenizer else self._cluster_table()
        self._space: str | None = None
        self.has_pieces = any(symbol.startswith(_PIECE_SPACE) for symbol in symbols)
        if self.has_pieces:
            self._space = _PIECE_SPACE
        elif _LETTER_SPACE in self._indices:
            self._space = _LETTER_SPACE

    def tokenize(self, text: str) -> list[str]:
        if self._processor is None:
            return text.split()
        return self._processor.encode(text.lower(), out_type=str)

    def encode(self, text: str) -> np.ndarray:
        """int64 indices. A line of plain cluster ids is parsed in C, which is four times faster."""
        if self._by_cluster is not None and (line := text.strip().encode()):
            other = line.translate(None, b" 0123456789") or _LEADING_ZERO.search(b" " + line)
            if not other:
                return self._by_cluster.take(np.fromstring(line, np.int64, sep=" "), mode="clip")
        unknown = self.dictionary.unk()
        return np.array(
            [self._indices.get(word, unknown) for word in self.tokenize(text)], np.int64
        )

    def decode(self, tokens: str) -> str:
        """Space-separated tokens as plain words. fairseq-generate calls this on its `bpe`."""
        if self._space is not None:
            tokens = tokens.replace(" ", "").replace(self._space, " ")
        return " ".join(tokens.split())

    def reference(self, text: str) -> str:
        """A label line as the words that a perfect recogniser would give."""
        return " ".join(text.lower().split()) if self._processor else self.decode(text)

    def _cluster_table(self) -> np.ndarray | None:
        """Indices by cluster id, and then <unk>, if all symbols are such ids."""
        if not all(map(_CLUSTER_ID.fullmatch, self.symbols)):
            return None
        ids = range(max(map(int, self.symbols), default=0) + 2)
        return np.array([self._indices.get(str(id), self.dictionary.unk()) for id in ids], np.int64)


def read_symbols(path: str, problems: Problems = STRICT) -> list[str]:
    """The symbols of a fairseq dictionary file, `symbol count` on each line."""
    symbols = []
    seen = set(Dictionary().symbols)
    for number, line in TextFile(path).numbered():
        fields = line.split()
        overwrite = fields[-1] == _OVERWRITE
        if len(fields) != 2 + overwrite or not fields[1].lstrip("-").isdecimal():
            problem = f"found {line[:80]!r}, expected a symbol and a count"
            problems.reject(
                DataError(problem, path=path, line=number, fix="Write each line like 'hello 1'.")
            )
        elif fields[0] in seen and not overwrite:
            problem = f"the symbol {fields[0][:80]!r} is in the dictionary already"
            fix = "List each symbol once, and leave out <s>, <pad>, </s> and <unk>."
            problems.reject(DataError(problem, path=path, line=number, fix=fix))
        seen.add(fields[0])
        symbols.append(fields[0])
    if not symbols:
        raise DataError(
            "lists no symbols", path=path, fix="Write one line for each, like 'hello 1'."
        )
    return symbols


def read_tokenizer(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            model = stream.read()
        sentencepiece.SentencePieceProcessor().LoadFromSerializedProto(model)
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"cannot be read as a SentencePiece model ({error})",
            path=path,
            fix="Set tokenizer_bpe_model to the .model file.",
        ) from error
    return model
