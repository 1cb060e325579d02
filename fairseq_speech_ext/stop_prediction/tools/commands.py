"""Stop prediction's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from ...formats.atomic import stays_inside
from ...problems import ConfigError, DataError
from ...tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_override_argument,
    parse_overrides,
    positive_int,
)
from ...tools.corpus.arguments import add_corpus_arguments, corpus_options
from ...tools.corpus.reader import open_corpus
from ...training.config import list_of
from ..config import StopPredictionTaskConfig
from .cutting.plan import CutOptions
from .infer import cut_recordings
from .joining import JoinOptions, write_joined_corpus
from .libritts import find_books, write_libritts_split
from .segments import write_segments_split

_PREPARE = "fairseq-speech prepare stop_prediction"


def _add_source(sources: Any, name: str, summary: str, holds: str, example: str) -> Any:
    parser = sources.add_parser(name, help=summary, epilog=f"example: {_PREPARE} {name} {example}")
    add_corpus_arguments(parser, holds, pipes=name != "libritts")
    parser.add_argument("--out", type=Path, required=True, help="the data folder to write")
    add_override_argument(parser)
    return parser.add_argument


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    sources = parser.add_subparsers(title="sources", dest="kind", metavar="KIND", required=True)
    add = _add_source(
        sources,
        "libritts",
        "one split from LibriTTS's book tables and whole chapters",
        "a folder with READER/CHAPTER/READER_CHAPTER.book.tsv",
        "LibriTTS/test-clean --chapters mp3 --out data --split valid",
    )
    add("--chapters", type=Path, required=True, help="folder with READER/CHAPTER/CHAPTER.mp3")
    add("--split", default="train", help="the split to write" + SHOW_DEFAULT)

    add = _add_source(
        sources,
        "segments",
        "one split from Kaldi's segments or lhotse's supervisions",
        "a folder with wav.scp and segments, or lhotse's manifests",
        "kaldi/train --out data",
    )
    add("--split", default="train", help="the split to write" + SHOW_DEFAULT)

    add = _add_source(
        sources,
        "sentences",
        "all splits, by joining recordings of single sentences",
        "a corpus with one recording for each sentence",
        "corpus --out data --valid-speakers anna,ben",
    )
    usual, names = JoinOptions(), {"type": list_of(str), "default": []}
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth file" + SHOW_DEFAULT
    )
    add("--valid-speakers", **names, help="hold out these instead, comma-separated")
    add("--test-speakers", **names, help="write a split named test from these")
    add("--min-pause", type=float, default=usual.min_pause, help="in seconds" + SHOW_DEFAULT)
    add("--max-pause", type=float, default=usual.max_pause, help="in seconds" + SHOW_DEFAULT)
    add(
        "--repeats", type=positive_int, default=1, help="uses of a sentence in train" + SHOW_DEFAULT
    )
    add("--held-out-repeats", type=positive_int, default=1, help="in valid and test" + SHOW_DEFAULT)
    add("--perturb", action="store_true", help="vary speed, tilt, noise and level in train")


def _prepare(args: Namespace) -> None:
    overrides = parse_overrides(args.overrides)
    for key in sorted(overrides.keys() & StopPredictionTaskConfig.RUN_KEYS):
        raise ConfigError(f"{key} has no effect on `prepare`", fix="Give it to training.")
    config = StopPredictionTaskConfig.resolve({**overrides, "data": args.out})
    if args.kind != "sentences" and not stays_inside(args.split):
        raise ConfigError(f"--split {args.split!r} is not a folder name", fix="Use one like test.")
    if args.kind == "libritts":
        with open_corpus(
            args.source, find=find_books, with_lists=False, subsets=args.subsets
        ) as corpus:
            corpus.as_split(args.split)
            write_libritts_split(corpus, args.chapters, args.out / args.split, config)
    elif args.kind == "segments":
        with open_corpus(args.source, find=None, **corpus_options(args)) as corpus:
            corpus.as_split(args.split)
            write_segments_split(corpus, args.out / args.split, config)
    else:
        options = JoinOptions(*(getattr(args, name) for name in JoinOptions._fields))
        names = "valid_every", "valid_speakers", "test_speakers"
        with open_corpus(args.source, **corpus_options(args)) as corpus:
            held_out = {name: getattr(args, name) for name in names}
            write_joined_corpus(corpus, args.out, config, options, **held_out)


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add, usual = parser.add_argument, CutOptions()
    add("recording", type=Path, help="an audio file of any length, or a folder of them")
    add("--checkpoint", type=Path, required=True, help="a trained model")
    add("--out", type=Path, required=True, help="a new folder for the wavs and Kaldi's lists")
    add("--threshold", type=float, help="for a boundary (default: the model's boundary_threshold)")
    add("--margin", type=float, default=usual.margin, help="seconds around a clip" + SHOW_DEFAULT)
    add(
        "--max-pause",
        type=float,
        default=usual.max_pause,
        help="always cut at a pause of more seconds" + SHOW_DEFAULT,
    )
    add(
        "--target-seconds",
        type=float,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="merge and split sentences to reach these lengths; nothing is left out",
    )
    add("--min-seconds", type=float, default=usual.min_seconds, help="leave out shorter clips")
    add("--max-seconds", type=float, default=usual.max_seconds, help="leave out longer clips")
    add("--speaker", help="of all clips (default: as the corpus says, or the first folder)")
    add_device_argument(parser)


def _infer(args: Namespace) -> None:
    options = CutOptions(**{field.name: getattr(args, field.name) for field in fields(CutOptions)})
    account = cut_recordings(
        args.checkpoint,
        args.recording,
        args.out,
        options,
        threshold=args.threshold,
        speaker=args.speaker,
        device=args.device,
    )
    print(*account.summary(options, args.out), sep="\n")
    if account.failed:
        total = len(account.failed) + len(account.cut)
        raise DataError(f"{len(account.failed)} of {total} recordings could not be cut")


COMMANDS = {
    "prepare": Command(
        "labelled clips from LibriTTS, Kaldi segments or single sentences",
        f"{_PREPARE} sentences corpus --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "cut a recording, or a folder of them, into sentences",
        "fairseq-speech infer stop_prediction chapter.mp3 --checkpoint model.pt --out cut",
        _add_infer_arguments,
        _infer,
    ),
}
