"""Manifests, transcripts and dictionaries from a corpus."""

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
from ...formats.text import TextFile, composed
from ...formats.video.frames import video_info
from ...formats.video.soundtrack import read_soundtrack
from ...problems import ConfigError, DataError
from ...tools.corpus.folders import find_clips
from ...tools.corpus.reader import Corpus, Splits, open_corpus
from ...tools.corpus.recordings import Recording
from ..config import VIDEO_FPS, AVHubertTaskConfig
from ..data.expectations import examine_video
from ..data.features import count_samples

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
    allow_pipes: bool = False,
    subwords: int | None = None,
) -> None:
    """Write the splits of a `Corpus`, with word (`wrd`) and letter (`ltr`) labels if it has text.

    With `subwords`, `dict.wrd.txt` lists the pieces of a new SentencePiece model instead of whole
    words. `train.tsv` appears last.
    """
    choice = {"subsets": subsets, "speakers": speakers, "allow_pipes": allow_pipes}
    with open_corpus(source, find=find_clips, with_text=True, **choice) as corpus:
        found = corpus.split(
            valid_every, valid_ids=valid_ids, by_speaker=False, needs_training=False
        )
        splits = dict(reversed(found.items()))
        files = _label_files(splits, subwords)
        rows = _RowBuilder(corpus, out).manifest_rows()
        for split, clips in splits.items():
            files[f"{split}.tsv"] = [str(corpus.root), *(rows[clip.name] for clip in clips)]
        _refuse_stale_labels(out, splits, files)
        write_file_set(out, files)
        counts = ", ".join(f"{len(clips)} {split}" for split, clips in found.items())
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


class _RowBuilder:
    """Sound that is not an audio file of its own is written to `OUT/audio/ID.wav`."""

    def __init__(self, corpus: Corpus, out: Path) -> None:
        self._corpus, self._wavs = corpus, out.resolve() / "audio"
        self._has_audio_files = any(each.path != each.video for each in corpus.recordings)
        for each in corpus.recordings:
            if each.video and each.span:
                problem = f"is only a part of the video {each.video}"
                raise each.cited(DataError(problem, fix="Run the step `crops`, which cuts it."))

    def manifest_rows(self) -> dict[str, str]:
        clips = self._corpus.recordings
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # the decoders release the GIL
            each = pool.map(self._measure_citing, clips)
            results = list(tqdm(each, "measuring", len(clips), unit="clip", disable=None))
        self._corpus.account.failed = [each for each in results if isinstance(each, DataError)]
        self._corpus.raise_failures()
        measured = [result for result in results if isinstance(result, _Measured)]
        for kind, count in Counter(kind for clip in measured for kind in clip.warnings).items():
            first = next(clip.warnings[kind] for clip in measured if kind in clip.warnings)
            logger.warning("%d of %d clips are like %s", count, len(clips), first)
        return {clip.name: found.manifest_row for clip, found in zip(clips, measured)}

    def _measure_citing(self, clip: Recording) -> _Measured | DataError:
        try:
            return self._measure(clip)
        except ConfigError:
            raise
        except DataError as error:
            return clip.cited(error)

    def _measure(self, clip: Recording) -> _Measured:
        root, utt_id = self._corpus.root, clip.name
        if not utt_id.isprintable() or split_fields(utt_id) != [utt_id]:
            raise DataError(
                "cannot stand in a manifest",
                path=root,
                item=utt_id,
                fix="Rename it, without tabs, line breaks, or spaces or quotes at its ends.",
            )
        if clip.is_file and clip.path != clip.video:
            audio, samples = self._below_root(clip.path), count_samples(clip.path)
        else:
            audio, samples = self._extract_sound(clip)
        frames, warnings = -(-samples * VIDEO_FPS // RATE), {}
        video = self._below_root(clip.video) if clip.video else f"video/{utt_id}.mp4"
        if clip.video:
            info = video_info(clip.video)
            frames, crop = info.frames, AVHubertTaskConfig.image_crop_size
            warnings = examine_video(clip.video, info, crop, samples)
            if not samples:
                warnings["silent"] = f"{video}: it has no sound. Train with modalities=[video]."
        # The original opens a path as it is written, so none may need a formula's apostrophe.
        paths = (f"./{p}" if join_fields([p]) == f"'{p}" else p for p in (video, audio))
        return _Measured(join_fields([utt_id, *paths, frames, samples]), warnings)

    def _below_root(self, path: Path) -> str:
        return str(path).removeprefix(os.path.join(self._corpus.root, ""))

    def _extract_sound(self, clip: Recording) -> tuple[str, int]:
        if not stays_inside(clip.name):
            raise DataError(
                f"this id would put its wav outside {self._wavs}",
                fix="Use the path below the video folder, without '..' or a leading '/'.",
            )
        wav = self._wavs / f"{clip.name}.wav"
        sound = read_soundtrack(clip.video, RATE) if clip.video else clip.read(RATE)
        if sound is not None:
            write_wav(wav, sound, RATE)
        elif self._has_audio_files:
            problem = "has neither an audio file nor a sound track, while other clips have sound"
            raise DataError(problem, path=clip.video, fix="Add its audio, or remove the clip.")
        return str(wav), 0 if sound is None else len(sound)


def _label_files(splits: Splits, subwords: int | None) -> dict[str, Any]:
    """Dictionaries come from the training text alone."""
    texts = {
        split: [_lower_case(clip.text) for clip in clips if clip.text is not None]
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


def _lower_case(text: str) -> str:
    return composed(text.lower())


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
