"""The transcripts, dictionaries and tokenizer that `manifests` writes."""

from __future__ import annotations

import io
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Union

import sentencepiece

from ...api import ConfigError, Recording, citing_checkpoint, read_checkpoint
from ...formats.text import TextFile, composed
from ..config import AVHubertTaskConfig
from ..data.vocabulary import Vocabulary, read_symbols, read_tokenizer
from ..model.published import stored_vocabularies

logger = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.model"
_LABELS = ("wrd", "ltr")
_SPECIAL_PIECES: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}

Files = dict[str, Union[list[str], bytes]]
"""The lines or the bytes of each file, by its name."""


def label_files(splits: Mapping[str, list[Recording]], subwords: int | None, like: Files) -> Files:
    """Return all files. A dictionary that `like` lacks comes from the training text alone."""
    texts = {
        split: lines
        for split, clips in splits.items()
        if (lines := [clip.text for clip in clips if clip.text is not None])
    }
    if subwords and "train" not in texts:
        raise ConfigError("--subwords needs training clips with transcripts")
    if barred := sum("|" in line for lines in texts.values() for line in lines):
        logger.warning("%d transcripts hold '|', which only the word labels can keep", barred)
    files: dict[str, Any] = {}
    for label in _LABELS:
        given = _vocabulary(like, label)
        case = str.upper if given and _is_upper_case(given.symbols) else str.lower
        for split, lines in texts.items():
            words = [composed(case(line)) for line in lines]
            files[f"{split}.{label}"] = list(map(_spell, words)) if label == "ltr" else words
            if given:
                _warn_of_unknown(f"{split}.{label}", files[f"{split}.{label}"], given)
        if "train" in texts:
            files[f"dict.{label}.txt"] = _count_symbols(files[f"train.{label}"])
    if subwords:
        files[TOKENIZER_FILE], files["dict.wrd.txt"] = _train_tokenizer(
            files["train.wrd"], subwords
        )
    return {**files, **like}


def vocabulary_files(source: Path) -> Files:
    """Return the dictionaries of words and letters, and the tokenizer, of a folder or a model."""
    files = _files_in_folder(source) if source.is_dir() else _files_in_checkpoint(source)
    if not files.keys() - {TOKENIZER_FILE}:
        fix = "Give --like a folder that `manifests` wrote from text, or a fine-tuned model."
        raise ConfigError("has no dictionary of words or letters", path=source, fix=fix)
    return files


def _files_in_folder(folder: Path) -> Files:
    files: Files = {}
    for path in (folder / f"dict.{label}.txt" for label in _LABELS):
        if path.exists() and read_symbols(str(path)):
            files[path.name] = [line for _, line in TextFile(path).numbered()]
    if (folder / TOKENIZER_FILE).exists():
        files[TOKENIZER_FILE] = read_tokenizer(str(folder / TOKENIZER_FILE))
    return files


def _files_in_checkpoint(path: Path) -> Files:
    state, files = read_checkpoint(path), Files()
    with citing_checkpoint(str(path)):
        labels = AVHubertTaskConfig.resolve(state["cfg"]["task"], ignore_unknown=True).labels
        for label, vocabulary in zip(labels, stored_vocabularies(state.get("task_state") or {})):
            if label in _LABELS:
                files[f"dict.{label}.txt"] = [f"{symbol} 1" for symbol in vocabulary.symbols]
                if vocabulary.tokenizer:
                    files[TOKENIZER_FILE] = vocabulary.tokenizer
    return files


def _vocabulary(files: Mapping[str, Any], label: str) -> Vocabulary | None:
    symbols = [line.split()[0] for line in files.get(f"dict.{label}.txt", ())]
    tokenizer = files.get(TOKENIZER_FILE) if label == "wrd" else None
    return Vocabulary(symbols, tokenizer, label) if symbols else None


def _is_upper_case(symbols: Sequence[str]) -> bool:
    return sum(map(str.isupper, symbols)) > sum(map(str.islower, symbols))


def _warn_of_unknown(name: str, lines: Sequence[str], vocabulary: Vocabulary) -> None:
    counts = Counter(token for line in lines for token in vocabulary.tokenize(line))
    if unknown := Counter({token: n for token, n in counts.items() if token not in vocabulary}):
        numbers = sum(unknown.values()), sum(counts.values())
        message = "%s: the dictionary of --like lacks %d of %d tokens, such as %r. They are <unk>."
        logger.warning(message, name, *numbers, unknown.most_common(1)[0][0])


def _spell(text: str) -> str:
    return " ".join("".join(f"{word}|" for word in text.replace("|", " ").split()))


def _count_symbols(lines: Sequence[str]) -> list[str]:
    counts = Counter(symbol for line in lines for symbol in line.split())
    for special in ("<s>", "<pad>", "</s>", "<unk>"):
        del counts[special]
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return [f"{symbol} {count}" for symbol, count in ranked]


def _train_tokenizer(texts: Sequence[str], pieces: int) -> tuple[bytes, list[str]]:
    """Return a unigram model of at most `pieces` pieces, and its dictionary's lines."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=pieces,
            hard_vocab_limit=False,
            character_coverage=1.0,
            num_threads=1,  # the result depends on the thread count
            minloglevel=2,
            **_SPECIAL_PIECES,
        )
    except RuntimeError as error:
        raise ConfigError(
            f"cannot train {pieces} pieces: {error}", fix="Raise --subwords."
        ) from error
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    indices = range(len(_SPECIAL_PIECES), processor.get_piece_size())
    return model.getvalue(), [f"{processor.id_to_piece(index)} 1" for index in indices]
