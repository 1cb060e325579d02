"""The user's n-gram model, from a KenLM binary file, an ARPA file or plain text."""

from __future__ import annotations

import gzip
import importlib.util
import itertools
import math
import mmap
import os
import shutil
import tempfile
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...formats.binary import reading
from ...formats.text import TextFile, composed
from ...problems import ConfigError, DataError, PathLike
from .ngrams import END, START, UNKNOWN, estimate_arpa

MAX_TEXT_BYTES = 32 << 20

_BINARY_MAGIC = b"mmap lm "
_GZIP_MAGIC = b"\x1f\x8b"
_ARPA_HEAD = "\\data\\"
_COMMENT_LINES = 100  # some tools write a notice before an ARPA file's head
_LAST_CHARACTER = "\U0010ffff"
_NATS = math.log(10)  # KenLM's scores are logarithms to base 10


def has_flashlight() -> bool:
    """Return whether flashlight-text is installed. It has no wheel for Python 3.13."""
    return importlib.util.find_spec("flashlight") is not None


def require_flashlight(purpose: str) -> None:
    if not has_flashlight():
        fix = "Use Python 3.12 or earlier, where it is installed with this package."
        raise ConfigError(f"{purpose} needs the package flashlight-text", fix=fix)


class LanguageModel:
    """Scores words in natural logarithms. A word is found in any Unicode form, and any case.

    Plain text gives a model of this `order`. It loses the punctuation that is not in `alphabet`,
    and its case unless `alphabet` has both.
    """

    def __init__(self, path: PathLike, order: int, alphabet: str) -> None:
        require_flashlight("a language model")
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        with tempfile.TemporaryDirectory() as folder:
            try:
                file, words = _prepare(Path(path), Path(folder), order, alphabet)
                words = list(dict.fromkeys([UNKNOWN, *words]))
                self._kenlm = KenLM(os.fspath(file), Dictionary(words))
            except DataError as error:
                raise DataError(error.cause, path=path, line=error.line, fix=error.fix) from error
            except (RuntimeError, UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                cause = " ".join(str(error).partition("\n")[2].split()) or error
                raise DataError(
                    f"cannot be read as a language model ({cause})",
                    path=path,
                    fix="Give a whole ARPA or KenLM file of order 2 to 6, or plain text.",
                ) from error
        no_history = self._kenlm.start(True)
        alone = [self._kenlm.score(no_history, index)[1] * _NATS for index in range(len(words))]
        self.unknown_score = alone[0]
        self.words = {
            composed(word): index
            for index, word in enumerate(words)
            if word not in (START, END, UNKNOWN)
        }
        likeliest_last = sorted(self.words.items(), key=lambda pair: alone[pair[1]])
        self._folded = {word.casefold(): index for word, index in likeliest_last}
        self._sorted = sorted(self._folded)
        self._sorted_scores = np.array([alone[self._folded[word]] for word in self._sorted])

    def start(self) -> Any:
        """Return the history at the start of a sentence."""
        return self._kenlm.start(False)

    def find(self, word: str) -> int:
        """Return the word's index, or 0 if it is unknown."""
        return self.words.get(word) or self._folded.get(word.casefold(), 0)

    def score(self, history: Any, index: int) -> tuple[Any, float]:
        """Return the history after a word, and the word's score."""
        history, score = self._kenlm.score(history, index)
        return history, score * _NATS

    def end_score(self, history: Any) -> float:
        return self._kenlm.finish(history)[1] * _NATS

    def best_score(self, beginning: str) -> float:
        """Return the score, without history, of the likeliest word that begins like this."""
        folded = beginning.casefold()
        first, last = (bisect_left(self._sorted, folded + end) for end in ("", _LAST_CHARACTER))
        return float(self._sorted_scores[first:last].max(initial=-math.inf))


def _prepare(path: Path, folder: Path, order: int, alphabet: str) -> tuple[Path, list[str]]:
    """Return a file that KenLM can load, and its words. A new file is written into `folder`."""
    with reading(path) as stream:
        magic = stream.read(len(_BINARY_MAGIC))
    if magic == _BINARY_MAGIC:
        return path, _binary_words(path)
    if magic.startswith(_GZIP_MAGIC):
        with gzip.open(path) as packed, open(path := folder / "unpacked", "wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    lines: Iterator[str] = map(str.strip, TextFile(path))
    if _ARPA_HEAD in itertools.islice(lines, _COMMENT_LINES):
        lines = itertools.chain([_ARPA_HEAD], lines)
    else:
        lines = estimate_arpa(_sentences(path, alphabet), order)
    # Even an ARPA file is written again, because KenLM reads neither a BOM nor UTF-16.
    with open(arpa := folder / "model.arpa", "w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return arpa, list(_arpa_words(TextFile(arpa)))


def _binary_words(path: Path) -> list[str]:
    """Return the words that end a KenLM binary file, from <unk> on."""
    with reading(path) as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (start := content.rfind(f"{UNKNOWN}\0".encode())) < 0 or content[-1]:
            raise DataError(
                "is a KenLM binary file without its whole list of words",
                fix="Copy it again, or run build_binary without -v.",
            )
        return content[start:-1].decode().split("\0")


def _arpa_words(lines: Iterable[str]) -> Iterator[str]:
    section = itertools.dropwhile(lambda line: line != "\\1-grams:", lines)
    for line in itertools.islice(section, 1, None):
        if line.startswith("\\"):
            return
        yield from line.split("\t")[1:2]


def _sentences(path: Path, alphabet: str) -> list[list[str]]:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(
            f"is plain text of more than {MAX_TEXT_BYTES >> 20} MiB",
            fix="Estimate the model with KenLM's lmplz, and give its ARPA file.",
        )
    text = composed("\n".join(TextFile(path))).replace(START, " ").replace(END, " ")
    if alphabet in (alphabet.lower(), alphabet.upper()):
        text = text.casefold()
    table = {ord(each): " " for each in set(text) - set(alphabet) if _is_punctuation(each)}
    if "'" in alphabet and "\u2019" not in alphabet:
        table[ord("\u2019")] = "'"
    if not (sentences := list(filter(None, map(str.split, text.translate(table).split("\n"))))):
        raise DataError("has no words", fix="Write a sentence on each line.")
    return sentences


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
