"""Text to indices and back."""

from __future__ import annotations

import re
import unicodedata

import numpy as np
import sentencepiece
from fairseq.data import Dictionary

from ...formats.text import TextFile, composed
from ...problems import STRICT, DataError, Problems

_PIECE_SPACE = "\u2581"
_LETTER_SPACE = "|"
_TAG = re.compile(r"<.+>|\[.+\]")  # such as <noise>
_LONGEST_PHONE = 3
_OVERWRITE = "#fairseq:overwrite"
_CLUSTER_ID = re.compile("0|[1-9][0-9]{0,5}")
_LEADING_ZERO = re.compile(b" 0[0-9]")


class Vocabulary:
    """A fairseq dictionary of words, letters, subword pieces or cluster ids.

    `symbols` leaves out the four special ones. `tokenizer` is a SentencePiece model's bytes, and
    `label` the label files' extension. Symbols keep their indices and their spelling, and text
    finds them in any Unicode form; of two that differ only in form, it finds the first.
    """

    def __init__(
        self, symbols: list[str], tokenizer: bytes | None = None, label: str = "wrd"
    ) -> None:
        self.symbols = symbols
        self.tokenizer = tokenizer
        self.dictionary = Dictionary()
        for symbol in symbols:
            self.dictionary.add_symbol(symbol, overwrite=True)
        # A copy, because fairseq-generate adds the words that it prints to the dictionary.
        self._indices = {
            composed(symbol): index for symbol, index in reversed(self.dictionary.indices.items())
        }
        self._pieces = _Tokenizer(tokenizer) if tokenizer else None
        self._by_cluster = None if tokenizer else self._cluster_table()
        self._space: str | None = None
        self.has_pieces = any(symbol.startswith(_PIECE_SPACE) for symbol in symbols)
        if self.has_pieces:
            self._space = _PIECE_SPACE
        elif _spells_words(symbols, label):
            self._space = _LETTER_SPACE

    def __contains__(self, token: str) -> bool:
        return token in self._indices

    def tokenize(self, text: str) -> list[str]:
        if self._pieces is not None:
            return list(map(composed, self._pieces.split(text)))
        tokens = composed(text).split()
        if self._space == _LETTER_SPACE and not all(map(self.__contains__, tokens)):
            # An accent is a letter of its own in one form, and part of a letter in the other.
            joined = "".join(tokens)
            for letters in () if joined.isascii() else (composed(joined), _decomposed(joined)):
                if all(map(self.__contains__, letters)):
                    return list(letters)
        return tokens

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
        return " ".join(composed(tokens).split())

    def reference(self, text: str) -> str:
        """A label line as the words that a perfect recogniser would give."""
        if self._pieces is None:
            return self.decode(text)
        return " ".join(composed(self._pieces.normalised(text)).split())

    def _cluster_table(self) -> np.ndarray | None:
        """Indices by cluster id, and then <unk>, if all symbols are such ids."""
        if not all(map(_CLUSTER_ID.fullmatch, self.symbols)):
            return None
        ids = range(max(map(int, self.symbols), default=0) + 2)
        return np.array([self._indices.get(str(id), self.dictionary.unk()) for id in ids], np.int64)


class _Tokenizer:
    """Puts text into the case and form of a SentencePiece model's own pieces.

    That is lower case, as in the original, unless most pieces are in upper case.
    """

    def __init__(self, model: bytes) -> None:
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        every = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))
        pieces = [piece for piece in every if not _TAG.fullmatch(piece)]
        is_upper = sum(map(str.isupper, pieces)) > sum(map(str.islower, pieces))
        self._case = str.upper if is_upper else str.lower
        self._form = composed if any(_decomposed(each) != each for each in pieces) else _decomposed

    def split(self, text: str) -> list[str]:
        return self._processor.encode(self._form(self._case(text)), out_type=str)

    def normalised(self, text: str) -> str:
        """A model has rules of its own, such as three dots for an ellipsis."""
        return self._processor.decode_pieces(self.split(text)) or ""


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _spells_words(symbols: list[str], label: str) -> bool:
    """Whether `|` ends words of letters or phones. Among words it is one more, as in Hindi."""
    if _LETTER_SPACE not in symbols:
        return False
    longest = max(len(symbol) for symbol in symbols if not _TAG.fullmatch(symbol))
    return label == "ltr" or longest <= (1 if label == "wrd" else _LONGEST_PHONE)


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
