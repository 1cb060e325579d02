"""Text to indices and back."""

from __future__ import annotations

from itertools import repeat

import sentencepiece
from fairseq.data import Dictionary

from ..errors import DataError
from ..formats.text import TextFile

_PIECE_SPACE = "\u2581"
_LETTER_SPACE = "|"
_OVERWRITE = "#fairseq:overwrite"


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
        self._space: str | None = None
        if any(symbol.startswith(_PIECE_SPACE) for symbol in symbols):
            self._space = _PIECE_SPACE
        elif _LETTER_SPACE in self._indices:
            self._space = _LETTER_SPACE

    def tokenize(self, text: str) -> list[str]:
        if self._processor is None:
            return text.split()
        return self._processor.encode(text.lower(), out_type=str)

    def encode(self, text: str) -> list[int]:
        return list(map(self._indices.get, self.tokenize(text), repeat(self.dictionary.unk())))

    def decode(self, tokens: str) -> str:
        """Space-separated tokens as plain words. fairseq-generate calls this on its `bpe`."""
        if self._space is not None:
            tokens = tokens.replace(" ", "").replace(self._space, " ")
        return " ".join(tokens.split())

    def reference(self, text: str) -> str:
        """A label line as the words that a perfect recogniser would give."""
        return " ".join(text.lower().split()) if self._processor else self.decode(text)


def read_symbols(path: str) -> list[str]:
    """The symbols of a fairseq dictionary file, `symbol count` on each line."""
    symbols = []
    seen = set(Dictionary().symbols)
    for number, line in TextFile(path).numbered():
        fields = line.split()
        overwrite = fields[-1] == _OVERWRITE
        if len(fields) != 2 + overwrite or not fields[1].lstrip("-").isdecimal():
            raise DataError(
                f"found {line[:80]!r}, expected a symbol and a count",
                path=path,
                line=number,
                fix="Write each line like 'hello 1'.",
            )
        if fields[0] in seen and not overwrite:
            raise DataError(
                f"the symbol {fields[0]!r} is in the dictionary already",
                path=path,
                line=number,
                fix="List each symbol once, and leave out <s>, <pad>, </s> and <unk>.",
            )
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
