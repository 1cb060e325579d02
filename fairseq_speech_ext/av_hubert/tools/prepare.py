"""Manifests, transcripts and dictionaries from a folder of recordings."""

from __future__ import annotations

import io
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece
from tqdm import tqdm

from ...dsp.filterbank import RATE
from ...formats.atomic import stays_inside
from ...formats.audio.clips import write_wav
from ...formats.file_set import write_file_set
from ...formats.table import join_fields, split_fields
from ...formats.text import TextFile
from ...formats.video.frames import video_info
from ...formats.video.soundtrack import read_soundtrack
from ...problems import ConfigError, DataError, Problems
from ..config import VIDEO_FPS, AVHubertTaskConfig
from ..data.expectations import examine_video
from ..data.features import count_samples
from .corpus import Clip, Corpus

logger = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.model"
_SPECIAL_PIECES: dict[str, Any] = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}


class _Measured(NamedTuple):
    manifest_row: str
    warnings: dict[str, str]


def write_manifests(
    source: Path,
    out: Path,
    *,
    valid_every: int = 8,
    valid_ids: Path | None = None,
    speakers: Sequence[str] = (),
    subsets: Sequence[str] = (),
    subwords: int | None = None,
) -> None:
    """Write the splits of a `Corpus`, with word (`wrd`) and letter (`ltr`) labels if it has text.

    With `subwords`, `dict.wrd.txt` lists the pieces of a new SentencePiece model instead of whole
    words. `train.tsv` appears last.
    """
    corpus = Corpus(source, speakers, subsets)
    splits = corpus.split(valid_every, valid_ids)
    files = _label_files(splits, subwords)
    rows = _Measurer(corpus, out).manifest_rows()
    for split, clips in splits.items():
        files[f"{split}.tsv"] = [str(corpus.folder), *(rows[clip.utt_id] for clip in clips)]
    _refuse_stale_labels(out, splits, files)
    write_file_set(out, files)
    counts = ", ".join(f"{len(clips)} {split}" for split, clips in reversed(splits.items()))
    logger.info("wrote %s clips to %s", counts, out)


def _refuse_stale_labels(out: Path, splits: Iterable[str], files: Mapping[str, Any]) -> None:
    """Labels that are not rewritten, such as clusters, would belong to other rows."""
    for split in splits:
        manifest = out / f"{split}.tsv"
        names = (f"{split}.{path.name[5:-4]}" for path in sorted(out.glob("dict.?*.txt")))
        kept = [name for name in names if name not in files and (out / name).exists()]
        if kept and manifest.exists() and list(TextFile(manifest))[1:] != files[manifest.name][1:]:
            raise ConfigError(
                f"would get other rows, which {kept[0]} does not label",
                path=manifest,
                fix="Name a new folder, or delete the earlier labels.",
            )


class _Measurer:
    """Where the only sound is in the videos, it is written to `OUT/audio/ID.wav`."""

    def __init__(self, corpus: Corpus, out: Path) -> None:
        self._corpus, self._wavs = corpus, out.resolve() / "audio"
        self._has_video = corpus.video.covers(corpus.clips)
        self._has_audio_files = corpus.audio.covers(corpus.clips) or not self._has_video

    def manifest_rows(self) -> dict[str, str]:
        clips = self._corpus.clips
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # the decoders release the GIL
            each = pool.map(self._measure_citing, clips)
            results = list(tqdm(each, "measuring", len(clips), unit="clip", disable=None))
        problems = Problems("collect")
        for error in results:
            if isinstance(error, DataError):
                problems.report(error)
        problems.raise_findings()
        measured = [result for result in results if isinstance(result, _Measured)]
        for kind, count in Counter(kind for clip in measured for kind in clip.warnings).items():
            first = next(clip.warnings[kind] for clip in measured if kind in clip.warnings)
            logger.warning("%d of %d clips are like %s", count, len(clips), first)
        return {clip.utt_id: found.manifest_row for clip, found in zip(clips, measured)}

    def _measure_citing(self, clip: Clip) -> _Measured | DataError:
        try:
            return self._measure(clip.utt_id)
        except ConfigError:
            raise
        except DataError as error:
            return error.at(clip.listed_in, clip.line, clip.utt_id) if clip.listed_in else error

    def _measure(self, utt_id: str) -> _Measured:
        corpus = self._corpus
        video, audio = corpus.video.path(utt_id), corpus.audio.path(utt_id)
        if not utt_id.isprintable() or split_fields(utt_id) != [utt_id]:
            raise DataError(
                "cannot stand in a manifest",
                path=corpus.folder,
                item=utt_id,
                fix="Rename it, without tabs, line breaks, or spaces or quotes at its ends.",
            )
        if self._has_audio_files:
            samples = count_samples(corpus.folder / audio)
        else:
            audio, samples = self._extract_sound(utt_id, corpus.folder / video)
        frames, warnings = -(-samples * VIDEO_FPS // RATE), {}
        if self._has_video:
            info = video_info(corpus.folder / video)
            frames, crop = info.frames, AVHubertTaskConfig.image_crop_size
            warnings = examine_video(corpus.folder / video, info, crop, samples)
            if not samples:
                warnings["silent"] = f"{video}: it has no sound. Train with modalities=[video]."
        # The original opens a path as it is written, so none may need a formula's apostrophe.
        paths = (f"./{p}" if join_fields([p]) == f"'{p}" else p for p in (video, audio))
        return _Measured(join_fields([utt_id, *paths, frames, samples]), warnings)

    def _extract_sound(self, utt_id: str, video: Path) -> tuple[str, int]:
        if not stays_inside(utt_id):
            raise DataError(
                f"this id would put its wav outside {self._wavs}",
                fix="Use the path below the video folder, without '..' or a leading '/'.",
            )
        wav, sound = self._wavs / f"{utt_id}.wav", read_soundtrack(video, RATE)
        if sound is not None:
            write_wav(wav, sound, RATE)
        return str(wav), 0 if sound is None else len(sound)


def _label_files(splits: Mapping[str, Sequence[Clip]], subwords: int | None) -> dict[str, Any]:
    """Dictionaries come from the training text alone."""
    texts = {
        split: [clip.text for clip in clips if clip.text is not None]
        for split, clips in splits.items()
    }
    if subwords and not texts.get("train"):
        raise ConfigError("--subwords needs training clips with transcripts")
    if barred := sum("|" in line for lines in texts.values() for line in lines):
        logger.warning("%d transcripts hold '|', which only the word labels can keep", barred)
    files: dict[str, Any] = {}
    for split, lines in texts.items():
        if lines:
            files.update({f"{split}.wrd": lines, f"{split}.ltr": list(map(_spell, lines))})
    if texts.get("train"):
        for label in ("wrd", "ltr"):
            files[f"dict.{label}.txt"] = _count_symbols(files[f"train.{label}"])
    if subwords:
        files[TOKENIZER_FILE], files["dict.wrd.txt"] = _train_tokenizer(texts["train"], subwords)
    return files


def _spell(text: str) -> str:
    return " ".join("".join(f"{word}|" for word in text.replace("|", " ").split()))


def _count_symbols(lines: Sequence[str]) -> list[str]:
    counts = Counter(symbol for line in lines for symbol in line.split())
    for special in ("<s>", "<pad>", "</s>", "<unk>"):
        del counts[special]
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return [f"{symbol} {count}" for symbol, count in ranked]


def _train_tokenizer(texts: Sequence[str], pieces: int) -> tuple[bytes, list[str]]:
    """A unigram model of at most `pieces` pieces, and its dictionary's lines."""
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
