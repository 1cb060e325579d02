"""Manifests, transcripts and dictionaries from a folder of recordings."""

from __future__ import annotations

import io
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece
from tqdm import tqdm

from ..dsp.filterbank import RATE
from ..errors import ConfigError, DataError
from ..formats.atomic import atomic_file, write_lines
from ..formats.audio import audio_info
from ..formats.table import read_table
from ..formats.video import read_grey_video
from .config import VIDEO_FPS

logger = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.model"
_SPECIAL_PIECES: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}


class Clip(NamedTuple):
    utt_id: str
    text: str
    manifest_row: str


def write_manifests(
    source: Path,
    out: Path,
    *,
    valid_every: int = 8,
    speakers: Sequence[str] = (),
    subwords: int | None = None,
) -> None:
    """Write the splits `train` and `valid`, with word (`wrd`) and letter (`ltr`) labels.

    `source` holds `transcripts.tsv`, `audio/ID.wav` and, if there is video, `video/ID.mp4`. Clips
    are sorted by id and every `valid_every`th is held out. With `subwords`, `dict.wrd.txt` lists
    the pieces of a new SentencePiece model instead of whole words.
    """
    source = source.resolve()
    clips = sorted(_read_clips(source, speakers))
    valid = clips[valid_every - 1 :: valid_every]
    train = [clip for position, clip in enumerate(clips, 1) if position % valid_every]
    if not (train and valid):
        raise ConfigError(
            f"holding out one clip in {valid_every} of {len(clips)} leaves a split empty",
            path=source,
            fix="Check --speakers and --valid-every.",
        )
    texts = [clip.text for clip in train]
    words = _write_tokenizer(out, texts, subwords) if subwords else _count_symbols(texts)
    write_lines(out / "dict.wrd.txt", words)
    write_lines(out / "dict.ltr.txt", _count_symbols([_spell(text) for text in texts]))
    for split, members in (("valid", valid), ("train", train)):
        write_lines(out / f"{split}.wrd", (clip.text for clip in members))
        write_lines(out / f"{split}.ltr", (_spell(clip.text) for clip in members))
        write_lines(out / f"{split}.tsv", [str(source), *(clip.manifest_row for clip in members)])
    logger.info("wrote %d training and %d validation clips to %s", len(train), len(valid), out)


def _read_clips(source: Path, speakers: Sequence[str]) -> list[Clip]:
    table = source / "transcripts.tsv"
    rows = list(read_table(table, ["id", "text", *(["speaker"] if speakers else [])]))
    for unknown in set(speakers) - {row.get("speaker") for _, row in rows}:
        raise ConfigError(f"has no speaker {unknown!r}", path=table, fix="Check --speakers.")
    clips: dict[str, Clip] = {}
    for line, row in tqdm(rows, desc="measuring", unit="clip", disable=None):
        if speakers and row["speaker"] not in speakers:
            continue
        utt_id = row["id"]
        try:
            if utt_id in clips:
                raise DataError("this id stands on an earlier line too", fix="Keep one of them.")
            text = " ".join(row["text"].lower().split())
            clips[utt_id] = Clip(utt_id, text, _manifest_row(source, utt_id))
        except DataError as error:
            raise DataError(str(error), path=table, line=line, item=utt_id) from error
    return list(clips.values())


def _manifest_row(source: Path, utt_id: str) -> str:
    video, audio = f"video/{utt_id}.mp4", f"audio/{utt_id}.wav"
    samples = audio_info(source / audio).samples_at(RATE)
    if (source / "video").is_dir():
        # Decoded, because a header's frame count can be wrong.
        frames = len(read_grey_video(source / video))
    else:
        frames = -(-samples * VIDEO_FPS // RATE)
    return f"{utt_id}\t{video}\t{audio}\t{frames}\t{samples}"


def _spell(text: str) -> str:
    return " ".join("".join(f"{word}|" for word in text.split()))


def _count_symbols(lines: Sequence[str]) -> list[str]:
    counts = Counter(symbol for line in lines for symbol in line.split())
    for special in ("<s>", "<pad>", "</s>", "<unk>"):
        del counts[special]
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return [f"{symbol} {count}" for symbol, count in ranked]


def _write_tokenizer(out: Path, texts: Sequence[str], pieces: int) -> list[str]:
    """Train a unigram model of at most `pieces` pieces, and return its dictionary's lines."""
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
    with atomic_file(out / TOKENIZER_FILE) as partial:
        partial.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    indices = range(len(_SPECIAL_PIECES), processor.get_piece_size())
    return [f"{processor.id_to_piece(index)} 1" for index in indices]
